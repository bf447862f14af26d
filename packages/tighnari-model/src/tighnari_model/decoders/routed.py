"""The paper's decoder: one expert for near sites and one for far, Threshold Top-K, and hard votes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tighnari_model.config import Config
from tighnari_model.decoders.base import Decoder, HeldOut, Question, VoteRule
from tighnari_model.decoders.calibration import calibrate, fit_curve, sample_pairs
from tighnari_model.decoders.lists import TopK

_VOTES = {"near": "pa-vote", "far": "po-vote"}
_ANY_THRESHOLD = (0.05, 0.9)
_LEAST_SURVEYS = 30  # a grid search on fewer is noise


@dataclass(frozen=True)
class Route:
    """How the sites of one side get their lists, as tuned on `tuned_on` surveys."""

    expert: str
    top_k: TopK
    vote: str | None
    tuned_on: int


@dataclass(frozen=True)
class Routed(Decoder):
    takes_any_member = False
    routes: dict[str, Route]

    @staticmethod
    def vote_rules(config: Config) -> dict[str, VoteRule]:
        return {
            "pa": VoteRule(config.near.vote_k, config.near.vote_share, weighted=False),
            "po": VoteRule(config.far.vote_k, config.far.vote_share, weighted=False),
        }

    @staticmethod
    def folds_needed(networks: list[int]) -> int:
        return max(networks)

    @classmethod
    def fit(cls, config: Config, held_out: HeldOut) -> Self:
        experts = {name: scores for name, scores in held_out.scores.items() if name in _VOTES}
        curves = {}
        for name, scores in experts.items():
            labels = held_out.labels[: len(scores)]
            pairs, weights = sample_pairs(scores, labels)
            curves[name] = fit_curve(scores.flatten()[pairs], labels.flatten()[pairs], weights, len(labels))

        routes = {}
        for side, rows in _sides(held_out.distance_km, config.geography.radius_km).items():
            expert = side if side in experts else next(iter(experts))
            scores = experts[expert]
            rows = rows[rows < len(scores)]
            if len(rows) < _LEAST_SURVEYS:
                rows = np.arange(len(scores))
            thresholds = config.decoding.far_thresholds if side == "far" and len(experts) == 2 else _ANY_THRESHOLD
            top_k = TopK.fit(scores[rows], held_out.labels[rows], *thresholds)
            vote = _VOTES[side] if _VOTES[side] in held_out.scores else None
            routes[side] = Route(expert, top_k, vote, len(rows))
        return cls(config.geography.radius_km, curves, routes)

    def __call__(self, question: Question) -> tuple[Tensor, Tensor]:
        sides = _sides(question.distance_km, self.radius_km)
        probabilities, lists = [], []
        for side, rows in sides.items():
            route = self._route(side, question.only)
            scores = question.scores(route.expert, rows)
            chosen = route.top_k(scores)
            if route.vote is not None:
                chosen |= question.scores(route.vote, rows) > 0
            probabilities.append(calibrate(scores, self.curves[route.expert]))
            lists.append(chosen)
        order = torch.from_numpy(np.argsort(np.concatenate(list(sides.values()))))
        return torch.cat(probabilities)[order], torch.cat(lists)[order]

    def probabilities(self, question: Question) -> Tensor:
        return self.without_hard_votes()(question)[0]

    @property
    def members(self) -> list[str]:
        return [*self.curves, *(route.vote for route in self.routes.values() if route.vote)]

    def _route(self, side: str, only: str | None) -> Route:
        """An expert that is used alone takes the route that was tuned for it, without the vote."""
        if only is None:
            return self.routes[side]
        route = self.routes[side] if self.routes[side].expert == only else self.routes[only]
        return replace(route, vote=None)

    def without_hard_votes(self) -> Self:
        return replace(self, routes={side: replace(route, vote=None) for side, route in self.routes.items()})

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        routes = {side: Route(**route | {"top_k": TopK(**route["top_k"])}) for side, route in fields["routes"].items()}
        return cls(fields["radius_km"], fields["curves"], routes)


def _sides(distance_km: np.ndarray, radius_km: float) -> dict[str, np.ndarray]:
    near = distance_km <= radius_km
    return {"near": np.flatnonzero(near), "far": np.flatnonzero(~near)}
