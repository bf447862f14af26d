"""The vote of the nearest surveys, as a member."""

import numpy as np
import torch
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

    def __init__(self, folder: ModelFolder, hardware: Hardware, voter: Voter) -> None:
        super().__init__(folder, hardware)
        self.voter, self.name, self.title = voter, voter.name, voter.title
        self.counted: tuple[Sites, Sparse] | None = None
        """The last sites and their vote, which is asked for a few rows at a time."""

    def fit(self, features: Features, fold: int | None) -> None:
        self.surveys = geography.usable_surveys(self.folder, self.voter.surveys, fold)

    def load(self) -> None:
        self.surveys = geography.usable_surveys(self.folder, self.voter.surveys, None)

    def score(self, sites: Sites, rows: np.ndarray) -> Tensor:
        vocabulary = self.folder.vocabulary
        if self.counted is None or self.counted[0] is not sites:
            assert self.surveys is not None
            vote = geography.vote(sites.places, self.surveys, self.voter.rule)
            self.counted = sites, Sparse.of(vote, vocabulary, "share")
        return torch.from_numpy(self.counted[1].dense(rows, len(vocabulary))).to(self.hardware.device)
