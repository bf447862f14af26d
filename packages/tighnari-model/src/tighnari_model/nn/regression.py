"""Penalised logistic regressions, one for each species, all fitted at once."""

from typing import Any

import torch
from torch import Tensor

from tighnari_model.hardware import tiles
from tighnari_model.nn.minimising import minimise

_RIDGE = 0.2
_STEPS = 30


def regress(
    x: Tensor, present: Tensor, *, least_presences: int, groups: Tensor | None = None, sparsity: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Weights (term, species) and biases of least penalised log loss. A species that is too rare gets a constant.

    With `sparsity`, each of the terms' `groups` costs the logarithm of its size. That drops weak predictors and hardly
    shrinks strong ones, so a response is not shared out among correlated predictors. It grows with a species'
    sampling noise.
    """
    counts = present.sum(dim=0)
    weights, bias = torch.zeros(x.shape[1], len(counts)), (counts / len(x)).logit(1e-6)
    varied = (counts >= least_presences) & (counts < len(x))
    if varied.any():
        weights[:, varied], bias[varied] = _fit(x, present[:, varied], groups, sparsity)
    return weights, bias


def _fit(x: Tensor, present: Tensor, groups: Tensor | None, sparsity: float) -> tuple[Tensor, Tensor]:
    mean = x.mean(dim=0)
    x = x - mean
    share = present.mean(dim=0)
    information = len(x) * share * (1 - share)
    penalty = sparsity * information.sqrt()
    # L-BFGS needs few steps in coordinates along which every species' loss is about equally curved.
    variances, axes = torch.linalg.eigh(x.T @ x / len(x))
    step_sizes = (variances.clamp(min=0)[:, None] * information + 2 * (penalty + _RIDGE)).rsqrt()
    with_ones = torch.cat([x, torch.ones(len(x), 1)], dim=1)

    def coefficients(parameters: Tensor) -> tuple[Tensor, Tensor]:
        slopes, shifts = parameters[:-1], parameters[-1]
        return axes @ (slopes * step_sizes), share.logit() + shifts * information.rsqrt()

    def loss(parameters: Tensor) -> Tensor:
        weights, bias = coefficients(parameters)
        total = _LogLoss.apply(torch.vstack([weights, bias]), with_ones, present) + _RIDGE * weights.square().sum()
        if groups is None:
            return total
        squares = weights.new_zeros(int(groups.max()) + 1, len(bias)).index_add(0, groups, weights.square())
        return total + (penalty * (1 + (squares + 0.01).sqrt()).log()).sum()

    weights, bias = coefficients(minimise(loss, (x.shape[1] + 1, present.shape[1]), _STEPS))
    return weights, bias - mean @ weights


class _LogLoss(torch.autograd.Function):
    """The log loss of `x @ weights` and its slopes in one sweep, a tile at a time. Autograd takes far longer."""

    @staticmethod
    def forward(context: Any, weights: Tensor, x: Tensor, present: Tensor) -> Tensor:
        total, slopes = torch.zeros((), dtype=torch.float64), torch.zeros_like(weights)
        for rows in tiles(present, least_rows=128):
            signs = 2 * present[rows] - 1
            right = (x[rows] @ weights).mul_(signs).clamp_(min=-80).sigmoid_()  # the chance of what was seen
            total -= right.log().sum()
            slopes.addmm_(x[rows].T, right.sub_(1).mul_(signs))
        context.save_for_backward(slopes)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * context.saved_tensors[0], None, None
