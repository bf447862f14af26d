"""The vote of the nearest surveys, as a member."""

import numpy as np
import polars as pl
import torch
from geolabel import Surveys
from torch import Tensor

from tighnari_model import geography
from tighnari_model.data.features import Features
from tighnari_model.data.labels import Sparse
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
        self.wanted = folder.vocabulary.take(species)
        self.counted: tuple[Sites, Sparse] | None = None
        """The last sites and their vote, which is asked for a few rows at a time."""

    def fit(self, features: Features, fold: int | None) -> None:
        self._take(fold)

    def load(self) -> None:
        self._take(None)

    def _take(self, fold: int | None) -> None:
        surveys = geography.usable_surveys(self.folder, self.voter.surveys, fold)
        assert surveys is not None
        if len(self.species) < len(self.folder.vocabulary):
            is_wanted = pl.element().cast(pl.String).is_in(pl.Series(self.wanted).cast(pl.String).implode())
            surveys = Surveys(surveys.table.with_columns(pl.col("species").list.filter(is_wanted)))
        self.surveys = surveys

    def score(self, sites: Sites, rows: np.ndarray) -> Tensor:
        if self.counted is None or self.counted[0] is not sites:
            vote = geography.vote(sites.places, self.surveys, self.voter.rule)
            self.counted = sites, Sparse.of(vote, self.wanted, "share")
        return torch.from_numpy(self.counted[1].dense(rows, len(self.species))).to(self.hardware.device)
