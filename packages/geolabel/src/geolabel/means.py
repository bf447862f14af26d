"""Weighted means of neighbours' label vectors."""

import numpy as np

from geolabel import kernels
from geolabel.labels import Labels


def weighted_means(
    lengths: np.ndarray, others: np.ndarray, weights: np.ndarray, labels: Labels, floor: float = 0.0
) -> tuple[Labels, np.ndarray]:
    """The species whose mean is above `floor`, and those means. Site i has `lengths[i]` of the `others`."""
    species = len(labels.vocabulary)
    room = len(lengths) * species
    if len(others) < room // 16:
        room = min(room, int((labels.offsets[others + 1] - labels.offsets[others]).sum()))
    ends, codes, means = (np.zeros(len(lengths) + 1, np.int64), np.empty(room + 1, np.int32), np.empty(room + 1))
    sums, bits = np.zeros(species), np.zeros(species // 64 + 1, np.uint64)
    kernels.spread(lengths, others, weights, labels.offsets, labels.codes, sums, bits, ends, codes, means, floor)
    means.resize(ends[-1], refcheck=False)
    return Labels(ends, codes[: ends[-1]], labels.vocabulary), means
