"""Species lists from scores, as masks of shape (site, species)."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

_LEAST_LONGEST = 200
_MIN_K = (0, 1, 2, 3, 5, 8, 10, 12, 15, 20)
_MAX_K = (3, 5, 10, 15, 20, 25, 30, 40, 60, 100, 200, 300, 400, 600, 800, 1200, 2000, 4000)


def _ranked(scores: Tensor, most: int) -> tuple[Tensor, Tensor]:
    return scores.topk(min(most, scores.shape[1]), dim=1)


def _prefixes(scores: Tensor, ranking: Tensor, lengths: Tensor) -> Tensor:
    chosen = torch.arange(ranking.shape[1], device=scores.device) < lengths[:, None]
    return torch.zeros_like(scores, dtype=torch.bool).scatter_(1, ranking, chosen)


def f1(hits: Tensor, sizes: Tensor) -> Tensor:
    """F1 from the number of species in both lists, and the lists' combined length."""
    return torch.where(sizes > 0, 2 * hits / sizes.clamp(min=1), 1.0)


def f1_of(chosen: Tensor, labels: Tensor) -> Tensor:
    """Each site's F1."""
    return f1((chosen * labels).sum(dim=1), chosen.sum(dim=1) + labels.sum(dim=1))


@dataclass(frozen=True)
class TopK:
    """The paper's Threshold Top-K: the species above `threshold`, but at least `min_k` and at most `max_k`."""

    threshold: float
    min_k: int
    max_k: int

    def __call__(self, scores: Tensor) -> Tensor:
        best, ranking = _ranked(scores, self.max_k)
        return _prefixes(scores, ranking, (best > self.threshold).sum(dim=1).clamp(self.min_k, self.max_k))

    @classmethod
    def fit(cls, scores: Tensor, labels: Tensor, low: float, high: float) -> "TopK":
        """The settings with the best mean F1, by grid search over thresholds from `low` to `high`."""
        longest = max(2 * int(labels.sum(dim=1).max()), _LEAST_LONGEST)
        best, ranking = _ranked(scores, longest)
        hits = torch.nn.functional.pad(labels.gather(1, ranking).cumsum(dim=1), (1, 0))
        f1_by_length = f1(hits, torch.arange(hits.shape[1]) + labels.sum(dim=1, keepdim=True))
        limits = [(least, most) for least, most in product(_MIN_K, _MAX_K) if least <= most <= longest]
        least, most = torch.tensor(limits).T
        results: dict[TopK, float] = {}
        for threshold in np.linspace(low, high, round(abs(high - low) / 0.01) + 1).round(4).tolist():
            above = (best > threshold).sum(dim=1, keepdim=True)
            lengths = above.clamp(least, most).clamp(max=best.shape[1])
            means = f1_by_length.gather(1, lengths).mean(dim=0).tolist()
            results |= {cls(threshold, *pair): mean for pair, mean in zip(limits, means, strict=True)}
        return max(results, key=lambda top_k: results[top_k])


def expected_f1(probabilities: Tensor, size_scale: float = 1.0, allow_empty: bool = False) -> Tensor:
    """For each site, the most likely species up to the length with the best expected F1.

    The expected size of the true list is the probabilities' sum times `size_scale`. With `allow_empty`, the
    empty list competes too, with the chance that the site has no species.
    """
    size = size_scale * probabilities.sum(dim=1, keepdim=True)
    empty = torch.log1p(-probabilities).sum(dim=1, keepdim=True).exp() if allow_empty else -torch.ones_like(size)
    # The gain has one peak, so a short ranking nearly always shows it.
    most = 2 * int(size.max()) + 8 if len(size) else 1
    while True:
        best, ranking = _ranked(probabilities, most)
        gain = 2 * best.cumsum(dim=1) / (torch.arange(1, best.shape[1] + 1, device=best.device) + size)
        lengths = torch.cat([empty, gain], dim=1).argmax(dim=1)
        if most >= probabilities.shape[1] or not (lengths == most).any():
            return _prefixes(probabilities, ranking, lengths)
        most *= 4


def commonest(frequencies: np.ndarray) -> Tensor:
    """The baseline: one list for every site, of the commonest species. A mask of shape (1, species)."""
    return expected_f1(torch.from_numpy(frequencies)[None])
