"""Every compiled loop. They share one file because Numba's cache misses edits to a function in another.

Each releases the interpreter lock, so that `parallel.imap` runs it on plain threads, which survive a fork.
"""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.cpython.unsafe import numbers
from numpy import ndarray

log = logging.getLogger(__name__)
trailing_zeros: Any = numbers.trailing_zeros

ROW = 1 << 44
"""A place's key is its row times this, plus its column. Columns run once around the Earth."""
NO_YEAR = -(1 << 15)
ABSORBED, UNDECIDED, PRIMARY = 0, 1, 2


@cache
def _announce() -> None:
    log.warning("Compiling for this machine; that takes a few seconds, once.")


class _Notice(event.Listener):
    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith(("geolabel", "tighnari")):
            _announce()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Notice())


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and cache the result wherever Numba may write."""
    try:
        return numba.njit(function, nogil=True, cache=True, error_model="numpy")
    except RuntimeError:  # a read-only installation and no home folder
        return numba.njit(function, nogil=True, error_model="numpy")


@kernel
def _seek(keys: ndarray, key: int, near: int) -> int:
    """The first position whose key is not below `key`. Fast when it is close to `near`."""
    low, high, step = near, near, 1
    while low > 0 and keys[low - 1] >= key:
        high, low, step = low - 1, max(low - step, 0), 2 * step
    while high < len(keys) and keys[high] < key:
        low, high, step = high + 1, min(high + step, len(keys)), 2 * step
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def find_spans(keys: ndarray, reach: ndarray, start: int, stop: int, spans: ndarray) -> None:
    """Fill `spans[place]` with the runs of places within `reach` columns, in its row and the two beside it.

    With six runs per place, the last three hold what lies beyond the antimeridian.
    """
    for run in range(spans.shape[1]):
        low = high = start
        for place in range(start, stop):
            column = keys[place] & (ROW - 1)
            row = keys[place] - column + (run % 3 - 1) * ROW
            west, east = column - reach[place], column + reach[place] + 1
            if east - west >= ROW:
                west, east = 0, ROW
            if run >= 3:
                west, east = (west + ROW, ROW) if west < 0 else (0, max(east - ROW, 0))
            low = _seek(keys, row + max(west, 0), low)
            high = _seek(keys, row + min(east, ROW), high)
            spans[place, run, 0], spans[place, run, 1] = low, high


@kernel
def same_time(year: int, other: int, gap: int) -> bool:
    """Whether two years may merge. An unknown year merges with any."""
    return (abs(year - other) <= gap) | (year == NO_YEAR) | (other == NO_YEAR)


@kernel
def choose(
    place_of: ndarray, fixed: ndarray, state: ndarray, spans: ndarray, y: ndarray, half: ndarray,
    year: ndarray, gap: int, cover: ndarray, painted: ndarray,
) -> None:  # fmt: skip
    """Visit surveys in order and set the `state` of those not `fixed`.

    A survey is absorbed if an earlier primary covers it, and undecided if only an undecided survey does.
    Surveys are undecided only where a tile has yet to hear of the states beyond its border.
    """
    for survey in range(len(place_of)):
        place = place_of[survey]
        if not fixed[survey]:
            state[survey] = PRIMARY - cover[place]
        level = state[survey]
        if level > painted[place]:
            painted[place] = level
            for run in range(spans.shape[1]):
                for other in range(np.uint32(spans[place, run, 0]), np.uint32(spans[place, run, 1])):
                    inside = (abs(y[other] - y[place]) <= half[place]) & same_time(year[place], year[other], gap)
                    cover[other] = max(cover[other], level * inside)


@kernel
def gather_entries(
    order: ndarray, new: ndarray, offsets: ndarray, codes: ndarray, species: int,
    last_place: ndarray, starts: ndarray, labels: ndarray, weights: ndarray,
) -> int:  # fmt: skip
    """List each place's distinct labels, from its surveys in `order`, and return their number.

    A place's first entry weighs its number of surveys. A place with no label gets the label `species`.
    """
    place, size = -1, 0
    for position in range(len(order)):
        if new[position]:
            place += 1
            starts[place] = size
        survey = order[position]
        for item in range(offsets[survey], offsets[survey + 1]):
            if last_place[codes[item]] != place:
                last_place[codes[item]] = place
                labels[size] = codes[item]
                size += 1
        if size == starts[place]:
            labels[size] = species
            size += 1
        weights[starts[place]] += 1
    starts[place + 1] = size
    return size


@kernel
def count_candidates(places: ndarray, spans: ndarray, starts: ndarray, counts: ndarray) -> None:
    """For each of `places`, the number of entries in its spans."""
    for index in range(len(places)):
        for run in range(spans.shape[1]):
            counts[index] += starts[spans[places[index], run, 1]] - starts[spans[places[index], run, 0]]


@kernel
def unite(
    places: ndarray, spans: ndarray, y: ndarray, half: ndarray, year: ndarray, gap: int, starts: ndarray,
    entry_y: ndarray, entry_year: ndarray, labels: ndarray, weights: ndarray, vocabulary: ndarray,
    bits: ndarray, words: ndarray, merged: ndarray, offsets: ndarray, out: ndarray,
) -> None:  # fmt: skip
    """Write the sorted union of the labels in each place's patch to `out`, and its surveys to `merged`.

    The union is a bit set, with a bit in `words` for each word of `bits` in use. Reading it off in order
    needs no sort, and the loop over entries has no branch to mispredict.
    """
    size, six, low = 0, np.uint64(6), np.uint64(63)
    for index in range(len(places)):
        place, count = places[index], 0
        centre, reach, own_year = y[place], half[place], year[place]
        for run in range(spans.shape[1]):
            for entry in range(np.uint32(starts[spans[place, run, 0]]), np.uint32(starts[spans[place, run, 1]])):
                inside = abs(entry_y[entry] - centre) <= reach
                if len(entry_year):
                    inside &= same_time(own_year, entry_year[entry], gap)
                label = np.uint64(labels[entry])
                bits[label >> six] |= np.uint64(inside) << (label & low)
                words[label >> six >> six] |= np.uint64(inside) << ((label >> six) & low)
                count += weights[entry] * inside
        for group in range(len(words)):
            used, words[group] = words[group], 0
            while used:
                word = group * 64 + np.int64(trailing_zeros(used))
                used &= used - np.uint64(1)
                found, bits[word] = bits[word], 0
                while found:
                    code = word * 64 + np.int64(trailing_zeros(found))
                    found &= found - np.uint64(1)
                    if code < len(vocabulary):
                        out[size] = vocabulary[code]
                        size += 1
        merged[index], offsets[index + 1] = count, size


@kernel
def spread(
    lengths: ndarray, others: ndarray, weights: ndarray, offsets: ndarray, codes: ndarray,
    sums: ndarray, bits: ndarray, ends: ndarray, out: ndarray, means: ndarray, floor: float,
) -> None:  # fmt: skip
    """For each site, the weighted mean of its neighbours' label vectors, where it is above `floor`.

    Site i has `lengths[i]` consecutive entries in `others` and `weights`. Its labels end at `ends[i + 1]`.
    """
    pair, size, six, low = 0, 0, np.uint64(6), np.uint64(63)
    for site in range(len(lengths)):
        total = 0.0
        for _ in range(lengths[site]):
            other, weight = others[pair], weights[pair]
            pair += 1
            total += weight
            for item in range(np.uint64(offsets[other]), np.uint64(offsets[other + 1])):
                code = np.uint64(codes[item])
                sums[code] += weight
                bits[code >> six] |= np.uint64(1) << (code & low)
        for word in range(len(bits) if lengths[site] else 0):
            found, bits[word] = bits[word], 0
            while found:
                label = word * 64 + np.int64(trailing_zeros(found))
                found &= found - np.uint64(1)
                out[size], means[size] = label, sums[label] / total
                size += means[size] > floor
                sums[label] = 0.0
        ends[site + 1] = size


@kernel
def within(
    sites: ndarray, points: ndarray, runs: ndarray, site_group: ndarray, group: ndarray, chord2: float,
    lengths: ndarray, others: ndarray, squares: ndarray,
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
