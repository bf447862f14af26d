"""Smooth response curves, as a member."""

from copy import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tighnari_model.data.features import Features
from tighnari_model.data.tables import thin
from tighnari_model.members.base import Member, Sites
from tighnari_model.nn.curves import MOST_ROWS, Curves, load_curves, save_curves


class Smooth(Member):
    """Curves that are fitted on every survey. Those of the folds are kept for their spread."""

    name, title = "smooth", "smooth curves"

    def fit(self, features: Features, fold: int | None) -> None:
        rows = thin(self.folder.training_rows(self.folder.lead_name, fold), MOST_ROWS)
        present = self.folder.lead_labels.dense(rows, len(self.folder.vocabulary))
        self.curves = Curves.fit(features.table[rows], present, self.folder.schema)

    def score(self, sites: Sites, rows: np.ndarray) -> Tensor:
        logits = self.curves.logits(sites.features.table[rows], torch.from_numpy(self.species))
        return logits.sigmoid_().to(self.hardware.device)

    def save(self, held_out: list[Self]) -> None:
        save_curves(self.folder.path / "smooth.safetensors", [member.curves for member in (self, *held_out)])

    def load(self) -> None:
        self.curves, *self.by_fold = load_curves(self.folder.path / "smooth.safetensors")

    def of_fold(self, fold: int) -> Self:
        member = copy(self)
        member.curves = self.by_fold[fold % len(self.by_fold)]
        return member
