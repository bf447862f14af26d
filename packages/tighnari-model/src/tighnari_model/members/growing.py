"""Growing one extra tree on sparse labels.

The splits are those of scikit-learn's `ExtraTreesRegressor` on a 0/1 matrix. But a split costs as much as the
presences on its smaller side, where that costs a step for every survey and species.
"""

import numpy as np
from geolabel.support.compiling import kernel

LEAF = 5


@kernel
def grow_tree(
    x: np.ndarray, offsets: np.ndarray, species: np.ndarray, vocabulary: int, tries: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The `splits`, `thresholds`, `starts` and `members` of a `Forest` of one tree, without the last start.

    `x` is (column, survey). Each node keeps the best of random cuts in so many columns as `tries`.
    """
    np.random.seed(seed)
    surveys = x.shape[1]
    most = 2 * (surveys // LEAF) + 1
    splits, thresholds, starts = np.full((most, 3), -1, np.int32), np.zeros(most), np.zeros(most, np.int64)
    members, columns = np.arange(surveys, dtype=np.int32), np.arange(len(x))
    values, sorted_rows = np.empty(surveys, x.dtype), np.empty(surveys, np.int32)
    in_node, in_side = np.zeros(vocabulary, np.int32), np.zeros(vocabulary, np.int32)
    nodes, waiting = 0, [(0, surveys, -1, 0)]
    while waiting:
        first, last, parent, side = waiting.pop()
        node, nodes, rows = nodes, nodes + 1, members[first:last]
        starts[node] = first
        if parent >= 0:
            splits[parent, side] = node
        if len(rows) < 2 * LEAF:
            continue

        squares, _ = _count(rows, offsets, species, in_node, in_side)
        best, tried = squares / len(rows) * (1 + 1e-12), 0
        for at in range(len(columns)):
            drawn = np.random.randint(at, len(columns))
            columns[at], columns[drawn] = columns[drawn], columns[at]
            low, high = _gather(x[columns[at]], rows, values)
            if low == high:
                continue
            threshold = np.random.uniform(low, high)
            left = _part(rows, values, threshold, sorted_rows)
            smaller = sorted_rows[:left] if 2 * left <= len(rows) else sorted_rows[left : len(rows)]
            if len(smaller) >= LEAF:
                own, shared = _count(smaller, offsets, species, in_side, in_node)
                _forget(smaller, offsets, species, in_side)
                explained = own / len(smaller) + (squares - 2 * shared + own) / (len(rows) - len(smaller))
                if explained > best:
                    best, splits[node, 0], thresholds[node] = explained, columns[at], threshold
            tried += 1
            if tried == tries:
                break
        _forget(rows, offsets, species, in_node)

        if splits[node, 0] >= 0:
            _gather(x[splits[node, 0]], rows, values)
            middle = first + _part(rows, values, thresholds[node], sorted_rows)
            for at in range(len(rows)):
                rows[at] = sorted_rows[at]
            waiting.append((middle, last, node, 2))
            waiting.append((first, middle, node, 1))
    return splits[:nodes], thresholds[:nodes], starts[:nodes], members


@kernel
def _gather(column: np.ndarray, rows: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """Put the rows' values in `values`, and return their least and greatest."""
    low = high = column[rows[0]]
    for at in range(len(rows)):
        values[at] = value = column[np.uint32(rows[at])]
        low, high = min(low, value), max(high, value)
    return low, high


@kernel
def _part(rows: np.ndarray, values: np.ndarray, threshold: float, sorted_rows: np.ndarray) -> int:
    """List the rows up to the threshold and then the others, and count the first."""
    left, right = 0, len(rows) - 1
    for at in range(len(rows)):
        sorted_rows[np.uint32(left)] = sorted_rows[np.uint32(right)] = rows[at]
        left += values[at] <= threshold
        right -= values[at] > threshold
    return left


@kernel
def _count(
    rows: np.ndarray, offsets: np.ndarray, species: np.ndarray, counts: np.ndarray, others: np.ndarray
) -> tuple[int, int]:
    """Count each species in the rows. Return the sums of those counts' squares, and of their products with `others`."""
    squares = products = 0
    for row in rows:
        for at in range(np.uint64(offsets[np.uint32(row)]), np.uint64(offsets[np.uint32(row + 1)])):
            code = np.uint32(species[at])
            squares += 2 * counts[code] + 1
            products += others[code]
            counts[code] += 1
    return squares, products


@kernel
def _forget(rows: np.ndarray, offsets: np.ndarray, species: np.ndarray, counts: np.ndarray) -> None:
    if len(counts) < 64 * len(rows):
        counts[:] = 0
        return
    for row in rows:
        for at in range(offsets[row], offsets[row + 1]):
            counts[species[at]] = 0
