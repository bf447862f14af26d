"""A kriged ordination of the plots or of the records, as a member."""

from dataclasses import fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tighnari_model.data.features import Features
from tighnari_model.data.tables import thin
from tighnari_model.hardware import Hardware
from tighnari_model.members.base import Member, Sites
from tighnari_model.model_folder import ModelFolder
from tighnari_model.nn.kriging import Field, Kriging, Ordination, Surveyed
from tighnari_model.nn.scaling import TableScaler
from tighnari_model.tensor_files import load_tensors, save_tensors

_MOST_ROWS = 10_000  # time grows with their cube


class Kriged(Member):
    needs_place = True

    def __init__(self, folder: ModelFolder, hardware: Hardware, species: np.ndarray, set_name: str) -> None:
        super().__init__(folder, hardware, species)
        self.set_name, self.name, self.title = set_name, f"{set_name}-kriging", f"{set_name.upper()} kriging"
        self.path = folder.path / f"{self.name}.safetensors"

    def prepare(self, features: Features) -> None:
        if self.set_name != self.folder.lead_name:  # records beside plots have no folds
            self.ordination = self._ordinate(features, None)

    def fit(self, features: Features, fold: int | None) -> None:
        if self.set_name == self.folder.lead_name:
            self.kriging = Kriging.fit(self._ordinate(features, fold))
        else:
            plots = thin(self.folder.training_rows(self.folder.lead_name, fold), _MOST_ROWS)
            self.kriging = Kriging.fit(self.ordination, self._surveyed(features, plots))
            del self.ordination  # which holds the records' dense labels

    def _ordinate(self, features: Features, fold: int | None) -> Ordination:
        rows = thin(self.folder.training_rows(self.set_name, fold), _MOST_ROWS)
        self.scaler = TableScaler.fitted(features, rows)
        return Ordination.fit(self._surveyed(features, rows))

    def _surveyed(self, features: Features, rows: np.ndarray) -> Surveyed:
        present = self.folder.labels.dense(rows, len(self.folder.vocabulary))
        return Surveyed(*self._inputs(features, rows), torch.from_numpy(present))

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
        tensors = vars(self.kriging.field) | {"weights": self.kriging.weights, "bias": self.kriging.bias}
        save_tensors(self.path, tensors | self.scaler.state_dict(prefix="scaler/"))

    def load(self) -> None:
        saved, _ = load_tensors(self.path)
        field = Field(**{own.name: saved[own.name] for own in fields(Field)})
        self.kriging = Kriging(field, saved["weights"], saved["bias"])
        self.scaler = TableScaler.restored(self.folder.schema, saved, prefix="scaler/")
