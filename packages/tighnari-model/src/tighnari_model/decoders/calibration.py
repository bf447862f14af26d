"""Scores into probabilities, and the weights that blend them, fitted out of fold."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

_LOW, _PIECES = -12.0, 18  # each piece is one logit wide
_PAIRS = 200_000


def calibrate(scores: Tensor, curve: list[float] | Tensor) -> Tensor:
    """Probabilities, by a rising curve that is piecewise linear from logit to logit. It never changes a ranking."""
    knots = torch.as_tensor(curve, device=scores.device)
    slopes = knots.diff()
    intercepts = knots[:-1] - slopes * torch.arange(_PIECES, device=scores.device)
    position = scores.logit(1e-7).sub_(_LOW).flatten()
    piece = position.clamp(0, _PIECES - 1).int()
    return intercepts.index_select(0, piece).addcmul(slopes.index_select(0, piece), position).sigmoid_().view_as(scores)


def sample_pairs(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Flat indices of (survey, species) pairs to fit on, favouring the few that matter, and their weights."""
    likely, present = scores / scores.sum().clamp(min=1e-9), labels / labels.sum().clamp(min=1)
    share = (likely + present + 0.5 / scores.numel()).flatten()  # these sum to 2.5
    chance = (share * (_PAIRS / 2.5)).clamp(max=1)
    chosen = (torch.rand(len(chance), generator=torch.Generator().manual_seed(0)) < chance).nonzero()[:, 0]
    return chosen, 1 / chance[chosen]


def _minimise(parameters: Tensor, loss: Callable[[], Tensor]) -> None:
    optimiser = torch.optim.LBFGS([parameters], max_iter=60, line_search_fn="strong_wolfe", tolerance_change=1e-7)

    def closure() -> Tensor:
        optimiser.zero_grad()
        value = loss()
        value.backward()
        return value

    optimiser.step(closure)


def fit_curve(scores: Tensor, labels: Tensor, weights: Tensor, surveys: int) -> list[float]:
    """The curve of least log loss. Where pairs or their `surveys` are few, it stays smooth and near identity."""
    # Pairs whose logits agree to a fiftieth are pooled, which makes the fit instant.
    bins, which = (scores.logit(1e-7) * 50).round().unique(return_inverse=True)
    total, found = (torch.zeros(len(bins)).index_add_(0, which, part) for part in (weights, weights * labels))
    parameters, positives = torch.zeros(_PIECES + 1, requires_grad=True), found.sum().clamp(min=1)

    def curve() -> Tensor:
        rises = torch.cat([torch.zeros(1), parameters[1:].clamp(-3, 3).exp().cumsum(0)])
        return rises - rises[_PIECES // 2] + _LOW + _PIECES // 2 + parameters[0]

    def loss() -> Tensor:
        p = calibrate((bins / 50).sigmoid(), curve()).clamp(1e-12, 1 - 1e-6)
        misfit = functional.binary_cross_entropy(p, (found / total).clamp(0, 1), total, reduction="sum")
        roughness, departure = parameters[1:].diff().square().sum(), parameters.square().sum()
        return (misfit + 10 * roughness) / positives + departure / positives.clamp(max=surveys)

    _minimise(parameters, loss)
    return curve().tolist()


def blend(probabilities: Tensor, farness: Tensor, weights: Tensor) -> Tensor:
    """The mean of the members along the first axis. Each one's pair of `weights` is for a `farness` of 0 and of 1."""
    near, far = weights.T.reshape(2, -1, *[1] * farness.ndim)
    return (probabilities * torch.lerp(near, far, farness)).sum(dim=0)


def fit_weights(probabilities: Tensor, farness: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The near and far weights of least squared error, which heeds the likely species that make up a list."""
    parameters = torch.zeros(2, len(probabilities), requires_grad=True)
    positives = (weights * labels).sum().clamp(min=1)

    def loss() -> Tensor:
        error = (blend(probabilities, farness, parameters.softmax(dim=1).T) - labels).square()
        return 100 * ((weights * error).sum() + parameters.square().sum()) / positives

    _minimise(parameters, loss)
    return parameters.detach().softmax(dim=1).T
