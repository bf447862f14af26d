"""A kriged ordination of the plots, as a member."""

from dataclasses import fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tighnari_model.data.features import Features
from tighnari_model.data.tables import thin
from tighnari_model.members.base import Member, Sites
from tighnari_model.nn.kriging import Kriging
from tighnari_model.nn.scaling import TableScaler
from tighnari_model.tensor_files import load_tensors, save_tensors

_MOST_ROWS = 10_000  # time grows with their cube


class Kriged(Member):
    name = title = "kriging"
    needs_place = True

    def fit(self, features: Features, fold: int | None) -> None:
        folder = self.folder
        rows = thin(folder.training_rows(folder.lead_name, fold), _MOST_ROWS)
        self.scaler = TableScaler.fitted(features, rows)
        present = torch.from_numpy(folder.lead_labels.dense(rows, len(folder.vocabulary)))
        self.kriging = Kriging.fit(*self._inputs(features, rows), present)

    def _inputs(self, features: Features, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """The environment and the place."""
        table, position = torch.from_numpy(features.table[rows]), self.folder.schema.position
        place = table[:, position].clone()
        table[:, position] = torch.nan
        return self.scaler(table), place

    def score(self, sites: Sites, rows: np.ndarray) -> Tensor:
        logits = self.kriging.logits(*self._inputs(sites.features, rows), torch.from_numpy(self.species))
        return logits.sigmoid_().to(self.hardware.device)

    def save(self, held_out: list[Self]) -> None:
        tensors = vars(self.kriging) | self.scaler.state_dict(prefix="scaler/")
        save_tensors(self.folder.path / "kriging.safetensors", tensors)

    def load(self) -> None:
        saved, _ = load_tensors(self.folder.path / "kriging.safetensors")
        self.kriging = Kriging(**{field.name: saved[field.name] for field in fields(Kriging)})
        self.scaler = TableScaler.restored(self.folder.schema, saved, prefix="scaler/")
