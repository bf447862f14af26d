"""Our decoder: a calibrated blend whose weights move with distance, and lists of the best expected F1."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tighnari_model.config import Config
from tighnari_model.decoders.base import Decoder, HeldOut, Question, VoteRule
from tighnari_model.decoders.calibration import blend, calibrate, fit_curve, fit_weights, sample_pairs
from tighnari_model.decoders.lists import expected_f1, f1_of
from tighnari_model.hardware import tiles

_SIZE_SCALES = (1.0, 0.8, 0.6, 1.25)


@dataclass(frozen=True)
class Blended(Decoder):
    takes_any_member = True
    weights: dict[str, list[float]]
    """Each member's weight beside a PA survey, and far from any."""
    final: list[float]
    """The calibration of the weighted mean."""
    po_only: list[int]
    """The species on which only the far expert has a say, since the others learnt from PA alone."""
    allow_empty: bool
    size_scale: float = 1.0

    @staticmethod
    def vote_rules(config: Config) -> dict[str, VoteRule]:
        rule = VoteRule(config.decoding.soft_vote_k, min_share=0, weighted=True)
        return {"pa": rule, "po": rule} if rule.k else {}

    @staticmethod
    def folds_needed(networks: list[int]) -> int:
        return min(networks)

    @classmethod
    def fit(cls, config: Config, held_out: HeldOut) -> Self:
        question, radius_km = held_out.question(), config.geography.radius_km
        labels = held_out.labels[: held_out.shared_rows]
        mean_score = torch.stack([own[: len(labels)] for own in held_out.scores.values()]).mean(dim=0)
        pairs, importance = sample_pairs(mean_score, labels)
        found = labels.flatten()[pairs]
        sampled = {name: own.flatten()[pairs] for name, own in held_out.scores.items()}

        curves = {name: fit_curve(own, found, importance, len(labels)) for name, own in sampled.items()}
        calibrated = torch.stack([calibrate(own, curves[name]) for name, own in sampled.items()])
        farness = _farness(question.distance_km, radius_km)[pairs // labels.shape[1]]
        weights = fit_weights(calibrated, farness, found, importance)
        decoder = cls(
            radius_km,
            curves,
            weights=dict(zip(sampled, weights.tolist(), strict=True)),
            final=fit_curve(blend(calibrated, farness, weights), found, importance, len(labels)),
            po_only=[],
            allow_empty=bool((labels.sum(dim=1) == 0).any()),
        )

        probabilities = decoder.probabilities(question)

        def mean_f1(size_scale: float) -> float:
            return float(f1_of(expected_f1(probabilities, size_scale, decoder.allow_empty), labels).mean())

        po_only = held_out.po_only if "far" in curves else []
        return replace(decoder, size_scale=max(_SIZE_SCALES, key=mean_f1), po_only=po_only)

    def __call__(self, question: Question) -> tuple[Tensor, Tensor]:
        probabilities = self.probabilities(question)
        return probabilities, expected_f1(probabilities, self.size_scale, self.allow_empty)

    def for_species(self, species: np.ndarray) -> Self:
        return replace(self, po_only=np.flatnonzero(np.isin(species, self.po_only)).tolist())

    def probabilities(self, question: Question) -> Tensor:
        if question.only is not None:
            return calibrate(question.scores(question.only, question.rows), self.curves[question.only])
        names = list(self.weights)
        scores = [question.scores(name, question.rows) for name in names]
        result = torch.empty_like(scores[0])
        curves = result.new_tensor([self.curves[name] for name in names])
        weights = result.new_tensor([self.weights[name] for name in names])
        final = result.new_tensor(self.final)
        po_only = torch.tensor(self.po_only, device=result.device)
        farness = _farness(question.distance_km, self.radius_km).to(result.device)
        for rows in tiles(result):
            members = torch.stack([calibrate(own[rows], curve) for own, curve in zip(scores, curves, strict=True)])
            mixed = blend(members, farness[rows, None], weights)
            if len(po_only):
                mixed[:, po_only] = members[names.index("far")][:, po_only]
            result[rows] = calibrate(mixed, final)
        return result


def _farness(distance_km: np.ndarray, radius_km: float) -> Tensor:
    """0 beside a PA survey, a half at the radius, and towards 1 beyond."""
    return torch.from_numpy(1 - 1 / (1 + distance_km / radius_km)).float()
