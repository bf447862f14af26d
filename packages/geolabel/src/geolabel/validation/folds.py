"""Buffered spatial block folds."""

import heapq
from functools import partial
from typing import Unpack

import numpy as np
import polars as pl
lazy from scipy.spatial import KDTree

from geolabel import earth
from geolabel.earth import block_of, points_of
from geolabel.io.grouping import in_order
from geolabel.labels import Labels
from geolabel.rasters.layers import are_rasters
from geolabel.reading import Reader, given
from geolabel.support.errors import InputError, listing, require_range
from geolabel.support.files import check_output
from geolabel.support.options import FilePath, ReadOptions, Source
from geolabel.support.parallel import imap, thread_count
from geolabel.surveys import Surveys, deliver, provenance
from geolabel.validation.matching import Dealt, Distances
lazy from geolabel.rasters.background import background
lazy from geolabel.rasters.stack import Stack

_MOST_FOLDS = 100


def folds(
    surveys: Source,
    *,
    folds: int = 5,
    block_km: float | None = None,
    like: Source | None = None,
    min_block_km: float | None = None,
    buffer_km: float = 1,
    seed: int = 0,
    threads: int | None = None,
    output: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> Surveys:
    """Deal whole spatial blocks into folds of similar size, and add `fold` and `buffer_of`.

    To validate on fold f, train on the surveys whose `fold` is not f and whose `buffer_of` lacks f.
    A table with a `fold` column of its own keeps it, and gets only the buffers.

    Args:
        surveys: The surveys to split. Their species play no part.
        folds: How many folds. None is empty.
        block_km: The side of a block. By default 10, unless `like` settles it.
        like: The sites to predict at, or rasters to map. Blocks are sized so that held-out surveys lie as far
            from the training ones as those do. The result's provenance has the `block_km`, and the quartiles of
            both distances as `held_out_km` and `sites_km`.
        min_block_km: The smallest side that `like` may choose, such as a few raster cells. By default 1.
        buffer_km: `buffer_of` lists the other folds that have a survey this close or closer.
        seed: Another seed deals the blocks differently.
        threads: By default, every core.
        output: Where to write the result.

    >>> import geolabel, polars as pl
    >>> plots = pl.DataFrame({"survey_id": [1, 2, 3, 4], "lon": [8.0, 8.0, 9.0, 9.0], "lat": 47.0})
    >>> geolabel.folds(plots, folds=2).table["fold"].to_list()
    [0, 0, 1, 1]
    """
    check_output(output, surveys, like)
    if like is not None and block_km is not None:
        raise InputError("--like chooses the size of the blocks: leave out --block-km, or pass --min-block-km")
    if like is None and min_block_km is not None:
        raise InputError("--min-block-km needs --like")
    require_range("min_block_km", min_block_km, 0.001)
    with Reader(options) as reader:
        known = reader.read(surveys, need_species=False)
        sites = None if like is None else _sites(like, reader, output)
    table, summary = known.table, [*known.summary, *(sites.summary if sites else [])]
    distances = None if sites is None else Distances(points_of(table), points_of(sites.table))
    if "fold" in table.columns and "buffer_of" not in table.columns:
        fold, buffered = _own_folds(table, buffer_km, threads)
        block_km, how = None, "from the table's own fold column"
    else:
        if distances is not None:
            dealer = partial(_deal_if_possible, table, folds, buffer_km, seed, threads)
            block_km = distances.best_block_km(dealer, min_block_km or 1.0)
        block_km = 10.0 if block_km is None else float(block_km)
        fold, buffered = deal(table, folds, block_km, buffer_km, seed, threads)
        how = f"in blocks of {block_km:g} km"
    folds = buffered.shape[1]
    buffer_of = Labels.from_mask(buffered, pl.Series(np.arange(folds))).column().alias("buffer_of")
    parameters: dict[str, object] = {"folds": folds, "block_km": block_km, "buffer_km": float(buffer_km), "seed": seed}
    sizes = ", ".join(f"{size:,}" for size in np.bincount(fold))
    summary.append(f"{folds} folds of {sizes} surveys, {how}; {buffered.any(axis=1).sum():,} lie in a buffer")
    if distances is not None and (held_out_km := distances.held_out_km(fold, buffered)) is not None:
        held_out, wanted = (np.quantile(km, [0.25, 0.5, 0.75]).tolist() for km in (held_out_km, distances.sites_km))
        parameters |= {"held_out_km": held_out, "sites_km": wanted}
        summary += _distance_lines(held_out, wanted)
    origin = provenance("folds", parameters | given(options), surveys=known.digest)
    return deliver([in_order(table.with_columns(buffer_of, fold=fold))], origin, summary, output)


def _sites(like: Source, reader: Reader, output: FilePath | None) -> Surveys:
    if not are_rasters(like):
        return reader.read(like, "sites")
    stack = Stack.open(like, crs=reader.options.get("crs"))
    check_output(output, stack)
    return background(stack, n=5000)


def _distance_lines(held_out: list[float], sites: list[float]) -> list[str]:
    lines = [
        f"{who} lie a median of {median:,.1f} km from a training survey (quartiles {low:,.1f} and {high:,.1f})"
        for who, (low, median, high) in (("Held-out surveys", held_out), ("The sites", sites))
    ]
    if sites[1] > 2 * held_out[1]:
        lines.append("Warning: the sites lie much farther than held-out surveys do, so validation will flatter a model")
    return lines


def _own_folds(table: pl.DataFrame, buffer_km: float, threads: int | None) -> Dealt:
    require_range("buffer_km", buffer_km, 0)
    if table["fold"].has_nulls():
        lacking = table.filter(pl.col("fold").is_null())["survey_id"].to_list()
        raise InputError(f"the fold column is blank for survey {listing(lacking, 5)}: fill it in, or remove it")
    labels, fold = np.unique(table["fold"].to_numpy(), return_inverse=True)
    if not 2 <= len(labels) <= _MOST_FOLDS:
        raise InputError(f"the fold column has {len(labels):,} values, not 2 to {_MOST_FOLDS}: rename or remove it")
    return fold, _buffers(table.select("lon", "lat").with_columns(fold=fold), len(labels), buffer_km, threads)


class _TooFewBlocks(InputError):
    pass


def _deal_if_possible(
    table: pl.DataFrame, folds: int, buffer_km: float, seed: int, threads: int | None, block_km: float
) -> Dealt | None:
    try:
        return deal(table, folds, block_km, buffer_km, seed, threads)
    except _TooFewBlocks:
        return None


def deal(
    table: pl.DataFrame, folds: int, block_km: float, buffer_km: float, seed: int, threads: int | None = None
) -> Dealt:
    """Each survey's fold, and a mask (survey, fold) of the other folds in whose buffer it lies."""
    require_range("folds", folds, 2, _MOST_FOLDS)
    require_range("block_km", block_km, 0.001)
    require_range("buffer_km", buffer_km, 0)
    require_range("seed", seed, 0)
    _, block, sizes = np.unique(block_of(table, block_km), return_inverse=True, return_counts=True)
    if len(sizes) < folds:
        raise _TooFewBlocks(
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
    places = table.unique(maintain_order=True)  # a stack would make one huge leaf
    points, fold = points_of(places), places["fold"].to_numpy()
    buffered = np.zeros((len(points), folds), bool)

    threads_each = max(thread_count(threads) // folds, 1)

    def mark(held_out: int) -> None:
        inside, rest = points[fold == held_out], np.flatnonzero(fold != held_out)
        tree = KDTree(inside, leafsize=32, balanced_tree=False)
        chord, found = tree.query(points[rest], distance_upper_bound=buffer_km * 1000 + 1, workers=threads_each)
        rest, found = rest[np.isfinite(chord)], found[np.isfinite(chord)]
        buffered[rest, held_out] = earth.distance_km(points[rest], inside[found]) <= buffer_km

    list(imap(mark, np.unique(fold).tolist(), threads, None))
    return buffered[table.join(places.with_row_index(), table.columns, maintain_order="left")["index"].to_numpy()]
