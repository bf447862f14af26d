"""Scores into probabilities, and the weights that blend them, fitted out of fold."""

import torch
from torch import Tensor

from tighnari_model.nn.minimising import minimise

_LOW, _PIECES = -12.0, 18  # each piece is one logit wide
_PAIRS, _STEPS = 200_000, 60


def logits_of(scores: Tensor) -> Tensor:
    return scores.logit(1e-7)


def recalibrate(logits: Tensor, curve: list[float] | Tensor) -> Tensor:
    """Better logits, by a rising curve that is piecewise linear. It never changes a ranking."""
    knots = torch.as_tensor(curve, device=logits.device)
    slopes = knots.diff()
    intercepts = knots[:-1] - slopes * torch.arange(_PIECES, device=logits.device)
    position = (logits - _LOW).flatten()
    piece = position.clamp(0, _PIECES - 1).int()
    return intercepts.index_select(0, piece).addcmul(slopes.index_select(0, piece), position).view_as(logits)


def calibrate(scores: Tensor, curve: list[float] | Tensor) -> Tensor:
    """Scores from 0 to 1, as probabilities."""
    return recalibrate(logits_of(scores), curve).sigmoid_()


def sample_pairs(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Flat indices of (survey, species) pairs to fit on, favouring the few that matter, and their weights."""
    share = scores / scores.sum().clamp(min=1e-9)
    share.addcdiv_(labels, labels.sum().clamp(min=1)).add_(0.5 / scores.numel())  # these sum to 2.5
    chance = share.flatten().mul_(_PAIRS / 2.5).clamp_(max=1)
    chosen = (torch.rand(len(chance), generator=torch.Generator().manual_seed(0)) < chance).nonzero()[:, 0]
    return chosen, 1 / chance[chosen]


def fit_curve(scores: Tensor, labels: Tensor, weights: Tensor, surveys: int) -> list[float]:
    """The curve of least log loss. Where pairs or their `surveys` are few, it stays smooth and near identity."""
    # Pairs whose logits agree to a fiftieth are pooled, which makes the fit instant.
    bins, which = (logits_of(scores) * 50).round().unique(return_inverse=True)
    total, found = (torch.zeros(len(bins)).index_add_(0, which, part) for part in (weights, weights * labels))
    positives = found.sum().clamp(min=1)

    def curve(parameters: Tensor) -> Tensor:
        rises = torch.cat([torch.zeros(1), parameters[1:].clamp(-3, 3).exp().cumsum(0)])
        return rises - rises[_PIECES // 2] + _LOW + _PIECES // 2 + parameters[0]

    def loss(parameters: Tensor) -> Tensor:
        p = recalibrate(bins / 50, curve(parameters)).sigmoid().clamp(1e-12, 1 - 1e-6)
        misfit = -(found * p.log() + (total - found) * (1 - p).log()).sum()
        roughness, departure = parameters[1:].diff().square().sum(), parameters.square().sum()
        return (misfit + 10 * roughness) / positives + departure / positives.clamp(max=surveys)

    return curve(minimise(loss, (_PIECES + 1,), _STEPS)).tolist()


def blend(logits: Tensor, farness: Tensor, weights: Tensor) -> Tensor:
    """The mean of `logits` (member, pair). Each member's two `weights` are for a `farness` of 0 and of 1."""
    near, far = weights.T @ logits
    return near.lerp(far, farness)


def fit_weights(logits: Tensor, farness: Tensor, labels: Tensor, weights: Tensor, start: Tensor | float = 0) -> Tensor:
    """The near and far weights of least squared error, which heeds the likely species that make up a list.

    Where the labels say little, the weights' logarithms stay near their `start`.
    """
    positives = (weights * labels).sum().clamp(min=1)

    def shares(parameters: Tensor) -> Tensor:
        return (start + parameters[1:]).softmax(dim=0)

    def loss(parameters: Tensor) -> Tensor:
        stretch, shift = parameters[0]  # these stand in for the calibration that follows
        probabilities = (blend(logits, farness, shares(parameters)) * (1 + stretch) + shift).sigmoid()
        return 100 * ((weights * (probabilities - labels).square()).sum() + parameters.square().sum()) / positives

    return shares(minimise(loss, (1 + len(logits), 2), _STEPS))
