"""What every member does, and the sites that it is asked about."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from geolabel import SurveyIndex
from torch import Tensor

from tighnari_model import geography
from tighnari_model.data.features import Features
from tighnari_model.data.labels import Sparse
from tighnari_model.hardware import Hardware
from tighnari_model.model_folder import ModelFolder


@dataclass(frozen=True, eq=False)
class Sites:
    """Places to score, sorted by id, with their features and the `pa` surveys that may be used around them."""

    places: pl.DataFrame
    features: Features
    pa: SurveyIndex | None
    folder: ModelFolder

    def unplaced(self) -> Sites:
        """The same environments, with nothing to tell where they are."""
        return replace(self, features=self.features.without_position(), pa=None)

    @cached_property
    def distance_km(self) -> np.ndarray:
        """To the nearest PA survey. Without any, every site is infinitely far."""
        if self.pa is None:
            return np.full(len(self), np.inf, np.float32)
        if "distance_km" in self.places.columns:
            return self.places["distance_km"].fill_null(np.inf).to_numpy()
        return self.pa.distance_km(self.places)

    @cached_property
    def neighbors(self) -> Sparse:
        if self.pa is None:
            return Sparse.empty(len(self))
        found = geography.neighbors(self.places, self.pa.surveys, self.folder.config.geography)
        return Sparse.of(found, self.folder.vocabulary, "weight")

    def __len__(self) -> int:
        return len(self.features)


class Member(ABC):
    """One source of scores in a model. `--member` takes its `name`, and pages show its `title`.

    It scores only `species`, which are positions in the model's vocabulary.
    """

    name: str
    title: str
    needs_place = False
    """Whether it is of no use to an answer from the environment alone."""

    def __init__(self, folder: ModelFolder, hardware: Hardware, species: np.ndarray) -> None:
        self.folder, self.hardware, self.species = folder, hardware, species

    def prepare(self, features: Features) -> None:  # noqa: B027
        """Do whatever is the same for every fold. Each fold then fits a shallow copy."""

    @abstractmethod
    def fit(self, features: Features, fold: int | None) -> None:
        """Learn from the training surveys outside `fold`, or from all. `features` has a row for each."""

    @abstractmethod
    def score(self, sites: Sites, rows: np.ndarray) -> Tensor:
        """Scores from 0 to 1 for some rows of `sites`, of shape (rows, species), on the device."""

    def save(self, held_out: list[Self]) -> None:  # noqa: B027
        """Write whatever the folder does not hold already. `held_out` has this member as fitted for each fold."""

    @abstractmethod
    def load(self) -> None:
        """Take up what was saved."""

    def can_hold_out(self, fold: int) -> bool:
        """Whether it can be fitted without this fold."""
        return True

    def of_fold(self, fold: int) -> Self:
        """A loaded member as it was with a fold held out, if it keeps that. The spread of these is uncertainty."""
        return self
