"""An expert's networks, as a member."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from tighnari_model.data.batches import Loader
from tighnari_model.data.features import Features
from tighnari_model.hardware import Hardware
from tighnari_model.members.base import Member, Sites
from tighnari_model.model_folder import ModelFolder
from tighnari_model.nn.network import Network
from tighnari_model.nn.scoring import mean_scores
from tighnari_model.plan import Expert


class Networks(Member):
    """The mean of one network for each fold. `training` has trained and saved them, on every process."""

    def __init__(self, folder: ModelFolder, hardware: Hardware, expert: Expert) -> None:
        super().__init__(folder, hardware)
        self.expert, self.name, self.title = expert, expert.name, f"{expert.name} expert"

    def can_hold_out(self, fold: int) -> bool:
        return fold < self.expert.networks

    def fit(self, features: Features, fold: int | None) -> None:
        self._take([] if fold is None else [fold])  # the finished member is only ever loaded

    def load(self) -> None:
        self._take(range(self.expert.networks))

    def _take(self, folds: Iterable[int]) -> None:
        folder = self.folder
        self.networks = [
            Network.load(folder.network(self.name, fold), folder.config, folder.schema).to(self.hardware.device)
            for fold in folds
        ]

    def score(self, sites: Sites, rows: np.ndarray) -> Tensor:
        neighbors = sites.neighbors if self.expert.neighbors else None
        loader = Loader(sites.features, self.hardware, len(self.folder.vocabulary), neighbors=neighbors)
        return mean_scores(self.networks, loader, rows)
