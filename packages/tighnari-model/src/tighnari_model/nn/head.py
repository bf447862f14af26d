"""The output layer."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tighnari_model.config import LossSettings
from tighnari_model.data.labels import Sparse
from tighnari_model.nn.losses import best_constant

_ASSOCIATES = 8
_FIT_PAIRS = 50_000_000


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
            together = _together(labels, rows, species)
            norms = together.diagonal().clamp(min=1).sqrt()
            best = together.div_(norms).div_(norms[:, None]).fill_diagonal_(0).topk(self.associates.shape[1])
            self.associates, self.affinity = best.indices, functional.normalize(best.values, p=1)

    def forward(self, hidden: Tensor) -> Tensor:
        weight: Tensor = self.linear.weight
        if self.strength:
            weight = weight + self.strength * functional.embedding_bag(
                self.associates, weight, mode="sum", per_sample_weights=self.affinity
            )
        return functional.linear(hidden, weight, self.linear.bias)


def _together(labels: Sparse, rows: np.ndarray, species: np.ndarray) -> Tensor:
    """How many of `rows`, or of an even sample of them, hold each pair of their `species`."""
    lengths, together = np.diff(labels.offsets), torch.zeros(len(species), len(species))
    rows, number = rows[:: int(np.square(lengths[rows]).sum()) // _FIT_PAIRS + 1], np.zeros(species.max() + 1, int)
    number[species] = np.arange(len(species))
    for part in np.array_split(rows, 16):
        owner, first, _ = labels.entries(part)
        entry, second, ones = labels.entries(part[owner])
        cells = number[first][entry] * len(species) + number[second]
        together.view(-1).index_add_(0, torch.from_numpy(cells), torch.from_numpy(ones))
    return together
