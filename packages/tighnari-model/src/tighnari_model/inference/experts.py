"""From the members' scores to probabilities and lists: by the paper's routing, or by a soft blend."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tighnari_model.config import Config
from tighnari_model.hardware import tiles
from tighnari_model.inference import decode
from tighnari_model.inference.calibrate import blend, calibrate, fit_curve, fit_weights, sample_pairs

Scores = Callable[[str, np.ndarray], Tensor]
"""A member's scores (site, species) for the sites at the given positions."""
Decoder = dict[str, Any]
_LEAST_SURVEYS = 30


def _farness(distance_km: np.ndarray, config: Config) -> Tensor:
    """0 beside a PA survey, a half at the radius, and towards 1 beyond."""
    return torch.from_numpy(1 - 1 / (1 + distance_km / config.geography.radius_km)).float()


def _sides(distance_km: np.ndarray, config: Config) -> dict[str, np.ndarray]:
    near = distance_km <= config.geography.radius_km
    return {"near": np.flatnonzero(near), "far": np.flatnonzero(~near)}


def apply(
    decoder: Decoder, config: Config, scores: Scores, distance_km: np.ndarray, only: str | None = None
) -> tuple[Tensor, Tensor]:
    """Calibrated probabilities and the mask of the species to list, from all members or from `only` one."""
    sites, curves = np.arange(len(distance_km)), decoder["curves"]
    if config.decoding.rule == "blend":
        if only is not None:
            probabilities = calibrate(scores(only, sites), curves[only])
        else:
            probabilities = _mixture(decoder, [scores(name, sites) for name in curves], _farness(distance_km, config))
        return probabilities, decode.expected_f1(probabilities, decoder["size_scale"], decoder["allow_empty"])
    sides, parts = _sides(distance_km, config), []
    for side, rows in sides.items():
        route = decoder["routes"][side if only is None or len(curves) == 1 else only]
        raw = scores(route["expert"], rows)
        chosen = decode.threshold_top_k(raw, **route["top_k"])
        if route["vote"] is not None and only is None:
            chosen |= scores(route["vote"], rows) > 0
        parts.append((calibrate(raw, curves[route["expert"]]), chosen))
    order = torch.from_numpy(np.argsort(np.concatenate(list(sides.values()))))
    return torch.cat([part[0] for part in parts])[order], torch.cat([part[1] for part in parts])[order]


def _mixture(decoder: Decoder, scores: list[Tensor], farness: Tensor) -> Tensor:
    """The blend's probabilities, from each member's scores."""
    result, names = torch.empty_like(scores[0]), list(decoder["curves"])
    curves, weights, final = map(
        result.new_tensor, ([*decoder["curves"].values()], decoder["weights"], decoder["final"])
    )
    unseen, farness = torch.tensor(decoder.get("po_only", []), device=result.device), farness.to(result.device)
    for rows in tiles(result):
        members = torch.stack([calibrate(own[rows], curve) for own, curve in zip(scores, curves, strict=True)])
        mixed = blend(members, farness[rows, None], weights)
        if len(unseen):  # members that learnt from PA alone have no say on these species
            mixed[:, unseen] = members[names.index("far")][:, unseen]
        result[rows] = calibrate(mixed, final)
    return result


def tune(config: Config, scores: dict[str, Tensor], labels: Tensor, distance_km: np.ndarray) -> Decoder:
    """Fit a decoder to out-of-fold `scores`. A member with fewer folds has scores for only the first rows."""
    if config.decoding.rule == "blend":
        return _tune_blend(config, scores, labels, distance_km)
    decoder: Decoder = {"curves": {}, "routes": {}}
    experts = [name for name in ("near", "far") if name in scores]
    for name in experts:
        own = labels[: len(scores[name])]
        pairs, weights = sample_pairs(scores[name], own)
        decoder["curves"][name] = fit_curve(scores[name].flatten()[pairs], own.flatten()[pairs], weights)
    for side, rows in _sides(distance_km, config).items():
        expert = side if side in experts else experts[0]
        rows = rows[rows < len(scores[expert])]
        if len(rows) < _LEAST_SURVEYS:
            rows = np.arange(len(scores[expert]))
        limits = config.decoding.far_thresholds if side == "far" and len(experts) == 2 else (0.05, 0.9)
        vote = "pa-vote" if side == "near" else "po-vote"
        decoder["routes"][side] = {
            "expert": expert,
            "top_k": decode.tune_threshold(scores[expert][rows], labels[rows], *limits),
            "vote": vote if vote in scores else None,
            "tuned_on": len(rows),
        }
    return decoder


def _tune_blend(config: Config, scores: dict[str, Tensor], labels: Tensor, distance_km: np.ndarray) -> Decoder:
    count = min(map(len, scores.values()))
    labels, farness = labels[:count], _farness(distance_km[:count], config)
    pairs, weights = sample_pairs(torch.stack([own[:count] for own in scores.values()]).mean(dim=0), labels)
    found, sampled = labels.flatten()[pairs], {name: own.flatten()[pairs] for name, own in scores.items()}
    curves = {name: fit_curve(own, found, weights) for name, own in sampled.items()}
    members = torch.stack([calibrate(sampled[name], curve) for name, curve in curves.items()])
    farness = farness[pairs // labels.shape[1]]
    shares = fit_weights(members, farness, found, weights)
    final = fit_curve(blend(members, farness, shares), found, weights)
    decoder: Decoder = {"curves": curves, "weights": shares, "final": final, "size_scale": 1.0}
    decoder["allow_empty"] = empty = bool((labels.sum(dim=1) == 0).any())
    probabilities, _ = apply(decoder, config, lambda name, rows: scores[name][rows], distance_km[:count])
    results = {
        scale: decode.f1_of(decode.expected_f1(probabilities, scale, empty), labels).mean()
        for scale in (1.0, 0.8, 0.6, 1.25)
    }
    return decoder | {"size_scale": max(results, key=lambda scale: float(results[scale]))}
