"""Buffered spatial block folds."""

import heapq
from typing import Unpack

import numpy as np
import polars as pl

from geolabel import earth
from geolabel.earth import block_of, points_of
from geolabel.io.grouping import in_order
from geolabel.labels import Labels
from geolabel.reading import Reader, given
from geolabel.support.errors import InputError, require_range
from geolabel.support.files import check_output
from geolabel.support.options import FilePath, ReadOptions, Source
from geolabel.support.parallel import thread_count
from geolabel.surveys import Surveys, deliver, provenance


def folds(
    surveys: Source,
    *,
    folds: int = 5,
    block_km: float = 10,
    buffer_km: float = 1,
    seed: int = 0,
    threads: int | None = None,
    output: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> Surveys:
    """Deal whole spatial blocks into folds of similar size, and add `fold` and `buffer_of`.

    To validate on fold f, train on the surveys whose `fold` is not f and whose `buffer_of` lacks f.

    Args:
        surveys: The surveys to split. Their species play no part.
        folds: How many folds. None is empty.
        block_km: The side of a block.
        buffer_km: `buffer_of` lists the other folds that have a survey this close or closer.
        seed: Another seed deals the blocks differently.
        threads: By default, every core.
        output: Where to write the result.

    >>> import geolabel, polars as pl
    >>> plots = pl.DataFrame({"survey_id": [1, 2, 3, 4], "lon": [8.0, 8.0, 9.0, 9.0], "lat": 47.0})
    >>> geolabel.folds(plots, folds=2).table["fold"].to_list()
    [0, 0, 1, 1]
    """
    check_output(output, surveys)
    with Reader(options) as reader:
        known = reader.read(surveys, need_species=False)
    fold, buffered = deal(known.table, folds, block_km, buffer_km, seed, threads)
    buffer_of = Labels.from_mask(buffered, pl.Series(np.arange(folds))).column().alias("buffer_of")
    table = in_order(known.table.with_columns(buffer_of, fold=fold))
    parameters = {"folds": folds, "block_km": float(block_km), "buffer_km": float(buffer_km), "seed": seed}
    sizes = ", ".join(f"{size:,}" for size in np.bincount(fold))
    summary = [*known.summary, f"{folds} folds of {sizes} surveys; {buffered.any(axis=1).sum():,} lie in a buffer"]
    return deliver([table], provenance("folds", parameters | given(options), surveys=known.digest), summary, output)


def deal(
    table: pl.DataFrame, folds: int, block_km: float, buffer_km: float, seed: int, threads: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each survey's fold, and a mask (survey, fold) of the other folds in whose buffer it lies."""
    require_range("folds", folds, 2, 100)
    require_range("block_km", block_km, 0.001)
    require_range("buffer_km", buffer_km, 0)
    require_range("seed", seed, 0)
    _, block, sizes = np.unique(block_of(table, block_km), return_inverse=True, return_counts=True)
    if len(sizes) < folds:
        raise InputError(
            f"the surveys lie in {len(sizes)} blocks of {block_km:g} km, too few for {folds} folds: "
            "use smaller blocks or fewer folds"
        )
    # Large blocks go first, each to the smallest fold. The jitter lets the seed matter when sizes differ.
    order = np.argsort(-sizes * np.random.default_rng(seed).uniform(0.5, 1, len(sizes)))
    loads, fold_of = [(0, fold) for fold in range(folds)], np.empty(len(sizes), np.int64)
    for index, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        load, fold_of[index] = loads[0]
        heapq.heapreplace(loads, (load + size, loads[0][1]))
    fold, buffered = fold_of[block], np.zeros((len(block), folds), bool)
    rim = np.flatnonzero(_near_an_edge(table, block_km, buffer_km))
    rim = rim[np.argsort(block[rim])]  # queries are faster in spatial order
    buffered[rim] = _buffers(table.select("lon", "lat")[rim].with_columns(fold=fold[rim]), folds, buffer_km, threads)
    return fold, buffered


def _near_an_edge(table: pl.DataFrame, block_km: float, buffer_km: float) -> np.ndarray:
    """A mask that holds every survey within the buffer of another block."""
    lon, lat = table["lon"].to_numpy(), table["lat"].to_numpy()
    north = 1.02 * buffer_km / earth.KM_PER_DEGREE + 1e-9
    east = north / np.cos(np.radians(np.minimum(np.abs(lat) + north, 90)))
    low, high = (
        block_of(pl.DataFrame({"lon": lon + way * east, "lat": lat + way * north}), block_km) for way in (-1, 1)
    )
    return (low != high) | (east > 10)


def _buffers(table: pl.DataFrame, folds: int, buffer_km: float, threads: int | None) -> np.ndarray:
    from scipy.spatial import KDTree

    places = table.unique(maintain_order=True)  # a stack would make one huge leaf
    points, fold = points_of(places), places["fold"].to_numpy()
    buffered = np.zeros((len(points), folds), bool)
    for held_out in np.unique(fold):
        inside, rest = points[fold == held_out], np.flatnonzero(fold != held_out)
        chord, found = KDTree(inside, balanced_tree=False).query(
            points[rest], distance_upper_bound=buffer_km * 1000 + 1, workers=thread_count(threads)
        )
        rest, found = rest[np.isfinite(chord)], found[np.isfinite(chord)]
        buffered[rest, held_out] = earth.distance_km(points[rest], inside[found]) <= buffer_km
    return buffered[table.join(places.with_row_index(), table.columns, maintain_order="left")["index"].to_numpy()]
