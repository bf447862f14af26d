"""Periodic embeddings of a table's numbers (Gorishniy et al. 2022): a ReLU over sums of waves, for each column.

Each module takes (batch, columns) and gives (batch, columns * width), in the `dtype` that it is told.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_REACH, _STEPS = 2.5, 512  # `TableScaler` gives no number beyond 2.42


class Embeddings(nn.Module):
    """The weights and the values are those of rtdl's `PeriodicEmbeddings`, whose own pass is slower."""

    def __init__(self, columns: int, width: int) -> None:
        from rtdl_num_embeddings import PeriodicEmbeddings  # slow to import, and some models have no network

        super().__init__()
        layers = PeriodicEmbeddings(columns, width, n_frequencies=16, frequency_init_scale=0.06, lite=False)
        self.periodic, self.linear = layers.periodic, layers.linear

    def sums(self, numbers: Tensor, dtype: torch.dtype) -> Tensor:
        """Before the ReLU. (columns, width, batch)"""
        sums = _SumsOfWaves.apply(numbers.T.contiguous(), 2 * math.pi * self.periodic.weight, self.linear.weight, dtype)
        return sums + self.linear.bias[..., None].to(dtype)

    def forward(self, numbers: Tensor, dtype: torch.dtype) -> Tensor:
        return self.sums(numbers, dtype).relu_().flatten(0, 1).T


class _SumsOfWaves(torch.autograd.Function):
    """`numbers` (column, batch) have a cosine and a sine at each of the `rates` (column, rate), which `weights`
    (column, wave, width) sum.

    A wave's slope is its partner's value, so the way back needs no wave that the way there did not.
    """

    @staticmethod
    def forward(context: Any, numbers: Tensor, rates: Tensor, weights: Tensor, dtype: torch.dtype) -> Tensor:
        phases = rates.new_zeros(2 * rates.shape[1], 1)
        phases[: rates.shape[1]] = math.pi / 2
        waves = _sines((rates.repeat(1, 2)[..., None] * numbers[:, None]).add_(phases)).to(dtype)
        context.save_for_backward(numbers, waves, weights)
        return weights.to(dtype).mT @ waves

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor, None]:
        numbers, waves, weights = context.saved_tensors
        stretched = gradient * numbers[:, None].to(gradient.dtype)
        by_weight, by_angle = (waves @ torch.cat([gradient, stretched], dim=1).mT).float().chunk(2, dim=2)
        (cosines, sines), (cosine_weights, sine_weights) = by_angle.chunk(2, dim=1), weights.chunk(2, dim=1)
        return None, (sine_weights * cosines - cosine_weights * sines).sum(dim=2), by_weight, None


def _sines(angles: Tensor) -> Tensor:
    """In place. On some processors torch's own take four times as long as NumPy's."""
    if not angles.is_cpu or torch.compiler.is_compiling():
        return angles.sin_()
    np.sin(angles.numpy(), out=angles.numpy())
    return angles


class TabulatedEmbeddings(nn.Module):
    """For prediction: the same values, interpolated from a table, which is quicker."""

    table: Tensor

    @torch.no_grad()
    def __init__(self, embeddings: Embeddings, columns: int) -> None:
        super().__init__()
        steps = torch.linspace(-_REACH, _REACH, _STEPS + 1)[:, None].expand(-1, columns)
        self.register_buffer("table", embeddings.sums(steps, torch.float32).mT.flatten(0, 1).contiguous())

    def forward(self, numbers: Tensor, dtype: torch.dtype) -> Tensor:
        position = (numbers + _REACH) * (_STEPS / (2 * _REACH))
        share = position.frac()
        below = position.long() + torch.arange(0, len(self.table), _STEPS + 1, device=numbers.device)
        ends = torch.stack([below, below + 1], dim=2).view(-1, 2)
        shares = torch.stack([1 - share, share], dim=2).view(-1, 2)
        sums = functional.embedding_bag(ends, self.table, mode="sum", per_sample_weights=shares)
        return sums.to(dtype).relu_().view(len(numbers), -1)
