"""An expert's networks, as a member."""

from copy import copy
from typing import Self

import numpy as np
import torch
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
    """The mean of one network for each fold, or else a refit. `training` has saved them, from every process."""

    def __init__(self, folder: ModelFolder, hardware: Hardware, species: np.ndarray, expert: Expert) -> None:
        super().__init__(folder, hardware, species)
        self.expert, self.name, self.title = expert, expert.name, f"{expert.name} expert"
        self.by_number: dict[int, Network] = {}

    def can_hold_out(self, fold: int) -> bool:
        return fold < self.expert.networks

    def fit(self, features: Features, fold: int | None) -> None:
        if fold is not None:
            self.networks = [self._loaded(fold)]

    def load(self) -> None:
        self.networks = [self._loaded(number) for number in self.expert.answering]

    def _loaded(self, number: int) -> Network:
        if number not in self.by_number:
            network = Network.load(self.folder.network(self.name, number), self.folder.config, self.folder.schema)
            network.narrow(torch.from_numpy(self.species))
            if network.table is not None:
                network.table.settle(self.hardware.dtype)
            self.by_number[number] = network.to(self.hardware.device)
        return self.by_number[number]

    def of_fold(self, fold: int) -> Self:
        member = copy(self)
        member.networks = [self._loaded(fold % self.expert.networks)]
        return member

    def score(self, sites: Sites, rows: np.ndarray) -> Tensor:
        neighbors = sites.neighbors if self.expert.neighbors else None
        arrays = {name for network in self.networks for name in network.sizes.arrays}
        loader = Loader(
            sites.features.with_arrays(sorted(arrays)), self.hardware, len(self.folder.vocabulary), neighbors=neighbors
        )
        return mean_scores(self.networks, loader, rows, len(self.species))
