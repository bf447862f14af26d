"""What every member does, and the sites that it is asked about."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from geolabel import Surveys
from torch import Tensor

from tighnari_model import geography
from tighnari_model.data.features import Features
from tighnari_model.data.labels import Sparse
from tighnari_model.hardware import Hardware
from tighnari_model.model_folder import ModelFolder


@dataclass(frozen=True, eq=False)
class Sites:
    """Places to score, with their features, and the `pa` surveys that may be used around them."""

    places: pl.DataFrame
    features: Features
    pa: Surveys | None
    folder: ModelFolder

    @cached_property
    def distance_km(self) -> np.ndarray:
        return geography.distance_km(self.places, self.pa)

    @cached_property
    def neighbors(self) -> Sparse:
        assert self.pa is not None
        found = geography.neighbors(self.places, self.pa, self.folder.config.geography)
        return Sparse.of(found, self.folder.vocabulary, "weight")


class Member(ABC):
    """One source of scores in a model. `--member` takes its `name`, and pages show its `title`."""

    name: str
    title: str

    def __init__(self, folder: ModelFolder, hardware: Hardware) -> None:
        self.folder, self.hardware = folder, hardware

    @abstractmethod
    def fit(self, features: Features, fold: int | None) -> None:
        """Learn from the training surveys outside `fold`, or from all. `features` has a row for each."""

    @abstractmethod
    def score(self, sites: Sites, rows: np.ndarray) -> Tensor:
        """Scores from 0 to 1 for some rows of `sites`, of shape (rows, vocabulary), on the device."""

    def save(self) -> None:  # noqa: B027
        """Write whatever the folder does not hold already."""

    @abstractmethod
    def load(self) -> None:
        """Take up what was learnt from all the surveys."""

    def can_hold_out(self, fold: int) -> bool:
        """Whether it can be fitted without this fold."""
        return True
