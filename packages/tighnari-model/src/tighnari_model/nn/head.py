"""The output layer."""

import numpy as np
import torch
from geolabel.support.parallel import slices
from torch import Tensor, nn
from torch.nn import functional

from tighnari_model.config import LossSettings
from tighnari_model.data.labels import Sparse
from tighnari_model.nn.losses import best_constant

_ASSOCIATES = 8
_FIT_PAIRS = 50_000_000
_BLOCK_CELLS = 1 << 24


class Head(nn.Module):
    """(..., width) -> (..., species)

    With a `loss.cooccurrence` strength, each species' weights are joined by that much of the mean weights of the
    species that it most often grows with, so that a rare species starts from what its associates have learnt.
    """

    associates: Tensor
    affinity: Tensor

    def __init__(self, width: int, species: int, loss: LossSettings) -> None:
        super().__init__()
        self.linear, self.loss, self.strength = nn.Linear(width, species), loss, loss.cooccurrence
        count = min(_ASSOCIATES, species) if self.strength else 0
        self.register_buffer("associates", torch.zeros(species, count, dtype=torch.long))
        self.register_buffer("affinity", torch.zeros(species, count))

    @torch.no_grad()
    def fit(self, labels: Sparse, rows: np.ndarray, species: np.ndarray, surveys: float) -> None:
        """Start from each species' frequency in `rows`, which are worth so many full `surveys`, and find associates."""
        counts = np.bincount(labels.entries(rows)[1])[species]
        frequencies = torch.from_numpy((counts + 0.5) / (surveys + 1)).clamp(max=0.9)
        self.linear.bias.copy_(best_constant(frequencies, self.loss))
        if self.strength:
            self.associates, cosines = _most_alike(labels, rows, species, self.associates.shape[1])
            self.affinity = functional.normalize(cosines, p=1)

    def _weight(self) -> Tensor:
        weight: Tensor = self.linear.weight
        if not self.strength:
            return weight
        borrowed = functional.embedding_bag(self.associates, weight, mode="sum", per_sample_weights=self.affinity)
        return weight + self.strength * borrowed

    def forward(self, hidden: Tensor) -> Tensor:
        return functional.linear(hidden, self._weight(), self.linear.bias)

    @torch.no_grad()
    def narrow(self, kept: Tensor) -> None:
        """Keep only some outputs, with their associates' weights folded in."""
        self.linear.weight = nn.Parameter(self._weight()[kept])
        self.linear.bias = nn.Parameter(self.linear.bias[kept])
        self.strength = 0.0


def _most_alike(labels: Sparse, rows: np.ndarray, species: np.ndarray, count: int) -> tuple[Tensor, Tensor]:
    """For each of the `species` in `rows`, or in an even sample of them, the others most often found with it.

    Returns their numbers and cosines. Species are taken a block at a time, so memory does not grow with their square.
    """
    pairs = int(np.square(np.diff(labels.offsets)[rows]).sum())
    rows = rows[:: pairs // _FIT_PAIRS + 1]
    number = np.zeros(species.max() + 1, int)
    number[species] = np.arange(len(species))
    owner, found, _ = labels.entries(rows)
    found = number[found]
    norms = torch.from_numpy(np.bincount(found, minlength=len(species))).clamp(min=1).sqrt()
    best = []
    for block in slices(len(species), _BLOCK_CELLS // len(species) + 1):
        together = torch.zeros(block.stop - block.start, len(species))
        for entries in np.array_split(np.flatnonzero((found >= block.start) & (found < block.stop)), 16):
            entry, other, ones = labels.entries(rows[owner[entries]])
            cells = (found[entries][entry] - block.start) * len(species) + number[other]
            together.view(-1).index_add_(0, torch.from_numpy(cells), torch.from_numpy(ones))
        together.div_(norms).div_(norms[block, None]).diagonal(block.start).zero_()
        best.append(together.topk(count))
    return torch.cat([own.indices for own in best]), torch.cat([own.values for own in best])
