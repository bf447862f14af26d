"""Aggregation's compiled loops."""

import numpy as np
from numpy import ndarray

from geolabel.support.compiling import kernel, prefetch, trailing_zeros

ROW = 1 << 44
"""A place's key is its row times this, plus its column. Columns run once around the Earth."""
NO_YEAR = -(1 << 15)
ENTRY = np.dtype([("y", "f8"), ("label", "i4"), ("weight", "i4"), ("year", "i2")])
ABSORBED, UNDECIDED, PRIMARY = 0, 1, 2
AHEAD = 12
"""How far ahead to prefetch. Ids jump around the map, so a loop in their order mostly waits for memory."""


@kernel
def warm_up() -> None:
    """The first call of any kernel loads Numba's machinery, which this one lets a spare thread do."""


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
    last = len(place_of) - 1
    for survey in range(len(place_of)):
        prefetch(cover, place_of[min(survey + 4 * AHEAD, last)])
        later = place_of[min(survey + 2 * AHEAD, last)]
        later *= (cover[later] < PRIMARY) | fixed[min(survey + 2 * AHEAD, last)]
        prefetch(spans, later)
        prefetch(y, later)
        prefetch(half, later)
        prefetch(painted, later)
        soon = place_of[min(survey + AHEAD, last)]
        soon *= (cover[soon] < PRIMARY) | fixed[min(survey + AHEAD, last)]
        for run in (0, 2):
            prefetch(y, spans[soon, run, 0])
            prefetch(cover, spans[soon, run, 0])
        place = place_of[survey]
        if not fixed[survey]:
            state[survey] = PRIMARY - cover[place]
        level = state[survey]
        if level > painted[place]:
            painted[place] = level
            centre, reach = y[place], half[place]
            for run in range(spans.shape[1]):
                for other in range(np.uint32(spans[place, run, 0]), np.uint32(spans[place, run, 1])):
                    inside = abs(y[other] - centre) <= reach
                    if len(year):
                        inside &= same_time(year[place], year[other], gap)
                    cover[other] = max(cover[other], level if inside else np.uint8(0))


@kernel
def gather_entries(
    order: ndarray, new: ndarray, offsets: ndarray, codes: ndarray, y: ndarray, year: ndarray, last_place: ndarray,
    starts: ndarray, entries: ndarray,
) -> None:  # fmt: skip
    """List each place's distinct labels, from its surveys in `order`.

    A place's first entry weighs its number of surveys. A place with no label gets one past the last species.
    """
    place, size = -1, 0
    for position in range(len(order)):
        prefetch(offsets, order[min(position + 2 * AHEAD, len(order) - 1)])
        prefetch(codes, offsets[order[min(position + AHEAD, len(order) - 1)]])
        if new[position]:
            place += 1
            starts[place] = size
        survey, before = order[position], size
        for item in range(offsets[survey], offsets[survey + 1]):
            if last_place[codes[item]] != place:
                last_place[codes[item]] = place
                entries[size]["label"] = codes[item]
                size += 1
        if size == starts[place]:
            entries[size]["label"] = len(last_place)
            size += 1
        for at in range(before, size):
            entries[at]["y"], entries[at]["year"] = y[place], year[place]
        entries[starts[place]]["weight"] += 1
    starts[place + 1] = size


@kernel
def locate(places: ndarray, spans: ndarray, starts: ndarray, runs: ndarray, counts: ndarray) -> None:
    """Turn the spans of `places` into `runs` of entries, and count those entries."""
    for index in range(len(places)):
        prefetch(spans, places[min(index + 2 * AHEAD, len(places) - 1)])
        for run in range(spans.shape[1]):
            prefetch(starts, spans[places[min(index + AHEAD, len(places) - 1)], run, 0])
            low, high = starts[spans[places[index], run, 0]], starts[spans[places[index], run, 1]]
            runs[index, run, 0], runs[index, run, 1] = low, high
            counts[index] += high - low


@kernel
def unite(
    runs: ndarray, y: ndarray, half: ndarray, year: ndarray, gap: int, entries: ndarray, vocabulary: ndarray,
    bits: ndarray, words: ndarray, merged: ndarray, offsets: ndarray, out: ndarray,
) -> None:  # fmt: skip
    """Write the sorted union of the labels in each patch to `out`, and its number of surveys to `merged`.

    The union is a bit set, so reading it off in order needs no sort, and the loop over entries has no branch to
    mispredict. `words` marks the words of `bits` that are in use.
    """
    size, six, low = 0, np.uint64(6), np.uint64(63)
    for index in range(len(runs)):
        count, centre, reach, candidates = 0, y[index], half[index], 0
        for run in range(runs.shape[1]):
            ahead = runs[min(index + 4, len(runs) - 1), run, 0]
            prefetch(entries, ahead)
            prefetch(entries, ahead + 4)
            candidates += runs[index, run, 1] - runs[index, run, 0]
        few = candidates < len(bits)  # else looking at every word costs less than marking them
        for run in range(runs.shape[1]):
            for at in range(np.uint32(runs[index, run, 0]), np.uint32(runs[index, run, 1])):
                entry = entries[at]
                inside = abs(entry["y"] - centre) <= reach
                if len(year):
                    inside &= same_time(year[index], entry["year"], gap)
                label = np.uint64(entry["label"])
                bits[label >> six] |= np.uint64(inside) << (label & low)
                if few:
                    words[label >> six >> six] |= np.uint64(inside) << ((label >> six) & low)
                count += entry["weight"] * inside
        for word in range(0 if few else len(bits)):
            words[word >> 6] |= np.uint64(bits[word] != 0) << np.uint64(word & 63)
        for group in range(len(words)):
            used, words[group] = words[group], 0
            while used:
                full = group * 64 + np.int64(trailing_zeros(used))
                used &= used - np.uint64(1)
                found, bits[full] = bits[full], 0
                while found:
                    code = full * 64 + np.int64(trailing_zeros(found))
                    found &= found - np.uint64(1)
                    if code < len(vocabulary):
                        out[size] = vocabulary[code]
                        size += 1
        merged[index], offsets[index + 1] = count, size
