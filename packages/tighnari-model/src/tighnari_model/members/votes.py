"""The vote of the nearest surveys, as a member."""

import numpy as np
import polars as pl
import torch
from torch import Tensor

from tighnari_model import geography
from tighnari_model.data.features import Features
from tighnari_model.hardware import Hardware
from tighnari_model.members.base import Member, Sites
from tighnari_model.model_folder import ModelFolder
from tighnari_model.plan import Voter


class Vote(Member):
    """Each species' share of the vote. The surveys in the model folder are all that it needs."""

    needs_place = True

    def __init__(self, folder: ModelFolder, hardware: Hardware, species: np.ndarray, voter: Voter) -> None:
        super().__init__(folder, hardware, species)
        self.voter, self.name, self.title = voter, voter.name, voter.title
        self.wanted = pl.Series(folder.vocabulary.take(species))

    def fit(self, features: Features, fold: int | None) -> None:
        self._take(fold)

    def load(self) -> None:
        self._take(None)

    def _take(self, fold: int | None) -> None:
        surveys = geography.usable_surveys(self.folder, self.voter.surveys, fold)
        assert surveys is not None
        self.index = geography.voters(surveys, self.voter.rule)

    def score(self, sites: Sites, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self.index.shares(sites.places[rows], self.wanted)).to(self.hardware.device)
