"""The compiled loops over neighbours, and the weighted means of their labels."""

import numpy as np

from geolabel.labels import Labels
from geolabel.support.compiling import kernel, prefetch, trailing_zeros

_AHEAD, _CODES_IN_A_CACHE_LINE = 8, 16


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
    spread(lengths, others, weights, labels.offsets, labels.codes, sums, bits, ends, codes, means, floor)
    means.resize(ends[-1], refcheck=False)
    return Labels(ends, codes[: ends[-1]], labels.vocabulary), means


@kernel
def spread(
    lengths: np.ndarray, others: np.ndarray, weights: np.ndarray, offsets: np.ndarray, codes: np.ndarray,
    sums: np.ndarray, bits: np.ndarray, ends: np.ndarray, out: np.ndarray, means: np.ndarray, floor: float,
) -> None:  # fmt: skip
    """For each site, the weighted mean of its neighbours' label vectors, where it is above `floor`.

    Site i has `lengths[i]` consecutive entries in `others` and `weights`. Its labels end at `ends[i + 1]`.
    """
    pair, size, six, low = 0, 0, np.uint64(6), np.uint64(63)
    for site in range(len(lengths)):
        first, total = pair, 0.0
        for _ in range(lengths[site]):
            total += weights[pair]
            pair += 1
        limit = floor * total
        for at in range(first, pair):
            prefetch(offsets, others[min(at + 2 * _AHEAD, len(others) - 1)])
            soon = offsets[others[min(at + _AHEAD, len(others) - 1)]]
            prefetch(codes, soon)
            prefetch(codes, soon + _CODES_IN_A_CACHE_LINE)
            weight = weights[at]
            for item in range(np.uint64(offsets[others[at]]), np.uint64(offsets[others[at] + 1])):
                code = np.uint64(codes[item])
                sums[code] += weight
                if sums[code] > limit:
                    bits[code >> six] |= np.uint64(1) << (code & low)
        for word in range(len(bits) if lengths[site] else 0):
            found, bits[word] = bits[word], 0
            while found:
                label = word * 64 + np.int64(trailing_zeros(found))
                found &= found - np.uint64(1)
                out[size], means[size] = label, sums[label] / total
                size += 1
                sums[label] = 0.0
        for at in range(first, pair if floor else first):  # clear the sums that fell short
            for item in range(np.uint64(offsets[others[at]]), np.uint64(offsets[others[at] + 1])):
                sums[np.uint64(codes[item])] = 0.0
        ends[site + 1] = size


@kernel
def within(
    sites: np.ndarray, points: np.ndarray, runs: np.ndarray, site_group: np.ndarray, group: np.ndarray, chord2: float,
    lengths: np.ndarray, others: np.ndarray, squares: np.ndarray,
) -> int:  # fmt: skip
    """List the `points` in each site's `runs` that are within a squared chord and not of the site's group."""
    size = 0
    for site in range(len(sites)):
        x, y, z, before = sites[site, 0], sites[site, 1], sites[site, 2], size
        for run in range(runs.shape[1]):
            for other in range(np.uint64(runs[site, run, 0]), np.uint64(runs[site, run, 1])):
                square = (points[other, 0] - x) ** 2 + (points[other, 1] - y) ** 2 + (points[other, 2] - z) ** 2
                others[size], squares[size] = other, square
                size += (square <= chord2) & (group[other] != site_group[site])
        lengths[site] = size - before
    return size
