"""What every decoder does."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from tighnari_model.config import Config


@dataclass(frozen=True)
class Question:
    """Some sites to decode. `scores(member, rows)` gives a member's scores (row, species) for some of them."""

    scores: Callable[[str, np.ndarray], Tensor]
    distance_km: np.ndarray
    """To the nearest PA survey. Infinite if there is none."""
    only: str | None = None
    """A member to use alone."""

    @property
    def rows(self) -> np.ndarray:
        return np.arange(len(self.distance_km))


@dataclass(frozen=True)
class HeldOut:
    """The members' scores for surveys that they did not learn from. One with fewer folds has only the first rows."""

    scores: dict[str, Tensor]
    labels: Tensor
    distance_km: np.ndarray
    po_only: list[int]
    """The species that no PA survey holds."""
    favourite: str | None = None
    """The member to lean on, unless the surveys show another to be better."""

    @property
    def shared_rows(self) -> int:
        """How many rows every member has scored."""
        return min(len(own) for own in self.scores.values())

    def take(self, rows: np.ndarray | slice) -> "HeldOut":
        scores = {name: own[rows] for name, own in self.scores.items()}
        return replace(self, scores=scores, labels=self.labels[rows], distance_km=self.distance_km[rows])

    def question(self, only: str | None = None) -> Question:
        """The shared rows, as sites to decode."""
        return Question(lambda name, rows: self.scores[name][rows], self.distance_km[: self.shared_rows], only)


@dataclass(frozen=True)
class VoteRule:
    """The options of `geolabel.vote`."""

    k: int
    min_share: float
    weighted: bool


@dataclass(frozen=True)
class Decoder(ABC):
    """A fitted decoder. Its fields are plain values, which are its JSON."""

    takes_any_member: ClassVar[bool]
    """Whether it can use members beside the experts and the votes."""
    radius_km: float
    curves: dict[str, list[float]]
    """Each member's calibration. These are the members that can be used alone."""

    @staticmethod
    @abstractmethod
    def vote_rules(config: Config) -> dict[str, VoteRule]:
        """How the `pa` and `po` surveys vote, if they do."""

    @staticmethod
    @abstractmethod
    def folds_needed(networks: list[int]) -> int:
        """How many folds it is fitted on, given each expert's number of networks."""

    @classmethod
    @abstractmethod
    def fit(cls, config: Config, held_out: HeldOut) -> Self:
        """The decoder that does best on held-out surveys."""

    @abstractmethod
    def __call__(self, question: Question) -> tuple[Tensor, Tensor]:
        """Calibrated probabilities, and the mask of the species to list. Both are (site, species)."""

    @property
    def members(self) -> list[str]:
        """The members that it asks."""
        return list(self.curves)

    @abstractmethod
    def probabilities(self, question: Question) -> Tensor:
        """The probabilities alone."""

    def for_species(self, species: np.ndarray) -> Self:
        """This decoder, for scores of only these positions in the vocabulary."""
        return self

    def without_hard_votes(self) -> Self:
        """This decoder, for a user who brings their own votes."""
        return self

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(**fields)
