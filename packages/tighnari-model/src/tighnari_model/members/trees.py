"""Extra trees, as a member."""

import math
from dataclasses import fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tighnari_model.data.features import Features
from tighnari_model.members.base import Member, Sites
from tighnari_model.members.forest import Forest
from tighnari_model.nn.scaling import TableScaler
from tighnari_model.tensor_files import load_tensors, save_tensors


class Trees(Member):
    name = title = "trees"

    @property
    def needs_place(self) -> bool:  # type: ignore[override]
        return self.folder.schema.directions > 0

    def fit(self, features: Features, fold: int | None) -> None:
        folder = self.folder
        rows, trees = folder.training_rows(folder.lead_name, fold), folder.config.decoding.trees
        if fold is not None:  # half as many serve to weigh the member
            trees = math.ceil(trees / 2)
        self.scaler = TableScaler.fitted(features, rows)
        labels = folder.lead_labels.matrix(len(folder.vocabulary))[rows]
        self.forest = Forest.grow(self._scaled(features, rows), labels, trees, folder.seed)

    def _scaled(self, features: Features, rows: np.ndarray) -> np.ndarray:
        return self.scaler(torch.from_numpy(features.table[rows])).numpy()

    def score(self, sites: Sites, rows: np.ndarray) -> Tensor:
        scores = self.forest.scores(self._scaled(sites.features, rows), len(self.species))
        return torch.from_numpy(scores).to(self.hardware.device)

    def save(self, held_out: list[Self]) -> None:
        arrays = {field.name: torch.from_numpy(getattr(self.forest, field.name)) for field in fields(Forest)}
        save_tensors(self.folder.path / "trees.safetensors", arrays | self.scaler.state_dict(prefix="scaler/"))

    def load(self) -> None:
        saved, _ = load_tensors(self.folder.path / "trees.safetensors")
        forest = Forest(**{field.name: saved[field.name].numpy() for field in fields(Forest)})
        self.forest = forest.for_species(self.species, len(self.folder.vocabulary))
        self.scaler = TableScaler.restored(self.folder.schema, saved, prefix="scaler/")
