"""Our decoder: a calibrated blend whose weights move with distance, and lists of the best expected F1."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tighnari_model.config import Config
from tighnari_model.data.tables import thin
from tighnari_model.decoders.base import Decoder, HeldOut, Question, VoteRule
from tighnari_model.decoders.calibration import (
    blend,
    calibrate,
    fit_curve,
    fit_weights,
    logits_of,
    recalibrate,
    sample_pairs,
)
from tighnari_model.decoders.lists import expected_f1, f1_of
from tighnari_model.hardware import tiles

_SIZE_SCALES, _LISTS_TUNED = (1.0, 0.8, 0.6, 1.25), 20_000
_LEAST_WEIGHT, _HEAD_START = 0.03, 2.0
_REMOTE_REACH = 3.0  # chosen by holding whole regions out of real plots


@dataclass(frozen=True)
class Blended(Decoder):
    """The members' logits are averaged, so one that is sure of an absence, as neighbours can be, is heard."""

    takes_any_member = True

    weights: dict[str, list[float]]
    """Each member's weight beside a PA survey, and far from any."""
    final: list[float]
    """The calibration of the weighted mean."""
    po_only: list[int]
    """The species on which only the far expert has a say, since the others learnt from PA alone."""
    allow_empty: bool
    size_scale: float = 1.0
    remote_weights: dict[str, float] = field(default_factory=dict)
    """Those of the members that take over at distances that validation never reached, among themselves."""
    remote_km: float | None = None
    """Where half of the weight has passed to them."""
    averages_probabilities: bool = False
    """As in format version 1."""

    @staticmethod
    def vote_rules(config: Config) -> dict[str, VoteRule]:
        rule = VoteRule(config.decoding.soft_vote_k, min_share=0, weighted=True)
        return {"pa": rule, "po": rule} if rule.k else {}

    @staticmethod
    def folds_needed(networks: list[int]) -> int:
        return min(networks)

    @classmethod
    def fit(cls, config: Config, held_out: HeldOut) -> Self:
        held_out = held_out.take(slice(held_out.shared_rows))
        decoder = cls._weighed(config.geography.radius_km, held_out)._with_list_sizes(held_out)
        if "far" in decoder.weights:
            decoder = replace(decoder, po_only=held_out.po_only)
        if not decoder.remote_weights:
            return decoder
        reached_km = float(np.quantile(held_out.distance_km, 0.9, method="lower"))
        return replace(decoder, remote_km=max(_REMOTE_REACH * reached_km, decoder.radius_km))

    @classmethod
    def _weighed(cls, radius_km: float, held_out: HeldOut) -> Self:
        labels, names = held_out.labels, list(held_out.scores)
        pairs, importance = sample_pairs(sum(held_out.scores.values(), torch.tensor(0.0)), labels)
        found, farness = labels.flatten()[pairs], _farness(held_out.distance_km, radius_km)[pairs // labels.shape[1]]
        sampled = {name: own.flatten()[pairs] for name, own in held_out.scores.items()}
        curves = {name: fit_curve(own, found, importance, len(labels)) for name, own in sampled.items()}
        logits = torch.stack([recalibrate(logits_of(own), curves[name]) for name, own in sampled.items()])
        head_starts = torch.tensor([[_HEAD_START if name == held_out.favourite else 0.0] for name in names])
        weights = fit_weights(logits, farness, found, importance, head_starts)

        remote = {}
        if np.isfinite(held_out.distance_km).all():
            rivals = _free_of_the_plots(names)
            shares = fit_weights(logits[[names.index(name) for name in rivals]], farness, found, importance)
            remote = dict(zip(rivals, shares[:, 1].tolist(), strict=True))

        # A member with next to no weight is not worth its time.
        most = [max(*own, remote.get(name, 0)) for name, own in zip(names, weights.tolist(), strict=True)]
        kept = [at for at, name in enumerate(names) if most[at] >= _LEAST_WEIGHT or name == "far"]
        weights = weights[kept] / weights[kept].sum(dim=0)
        mixed = blend(logits[kept], farness, weights).sigmoid()
        return cls(
            radius_km,
            curves,
            weights={names[at]: own for at, own in zip(kept, weights.tolist(), strict=True)},
            final=fit_curve(mixed, found, importance, len(labels)),
            po_only=[],
            allow_empty=bool((labels.sum(dim=1) == 0).any()),
            remote_weights=remote,
        )

    def _with_list_sizes(self, held_out: HeldOut) -> Self:
        sample = held_out.take(thin(np.arange(len(held_out.labels)), _LISTS_TUNED))
        probabilities = self.probabilities(sample.question())

        def mean_f1(size_scale: float) -> float:
            return float(f1_of(expected_f1(probabilities, size_scale, self.allow_empty), sample.labels).mean())

        return replace(self, size_scale=max(_SIZE_SCALES, key=mean_f1))

    def __call__(self, question: Question) -> tuple[Tensor, Tensor]:
        probabilities = self.probabilities(question)
        return probabilities, expected_f1(probabilities, self.size_scale, self.allow_empty)

    @property
    def members(self) -> list[str]:
        return list(self.weights)

    def for_species(self, species: np.ndarray) -> Self:
        return replace(self, po_only=np.flatnonzero(np.isin(species, self.po_only)).tolist())

    def probabilities(self, question: Question) -> Tensor:
        if question.only is not None:
            return calibrate(question.scores(question.only, question.rows), self.curves[question.only])
        scores = [question.scores(name, question.rows) for name in self.members]
        result = torch.empty_like(scores[0])
        curves, final = result.new_tensor([self.curves[name] for name in self.members]), result.new_tensor(self.final)
        weights = self._weights_at(question.distance_km).to(result.device)
        po_only = torch.tensor(self.po_only, device=result.device)
        for rows in tiles(result):
            logits = [recalibrate(logits_of(own[rows]), curve) for own, curve in zip(scores, curves, strict=True)]
            mixed = torch.zeros_like(logits[0])
            for own, weight in zip(logits, weights[:, rows, None], strict=True):
                mixed.addcmul_(own.sigmoid() if self.averages_probabilities else own, weight)
            if self.averages_probabilities:
                mixed = logits_of(mixed)
            if len(po_only):
                mixed[:, po_only] = logits[self.members.index("far")][:, po_only]
            torch.sigmoid(recalibrate(mixed, final), out=result[rows])
        return result

    def _weights_at(self, distance_km: np.ndarray) -> Tensor:
        """(member, site)"""
        near, far = torch.tensor(list(self.weights.values())).T[..., None]
        weights = near.lerp(far, _farness(distance_km, self.radius_km))
        if self.remote_km is None:
            return weights
        remote = torch.tensor([[self.remote_weights.get(name, 0.0)] for name in self.members])
        return weights.lerp(remote / remote.sum(), _farness(distance_km**2, self.remote_km**2))


def _free_of_the_plots(names: list[str]) -> list[str]:
    """The members that learnt from records or, without any, all but the plots' vote."""
    if "far" in names:
        return [name for name in names if name in ("far", "po-kriging", "po-vote")]
    return [name for name in names if name != "pa-vote"]


def _farness(distance_km: np.ndarray, radius_km: float) -> Tensor:
    """0 beside a PA survey, a half at the radius, and towards 1 beyond."""
    return torch.from_numpy(1 - 1 / (1 + distance_km / radius_km)).float()
