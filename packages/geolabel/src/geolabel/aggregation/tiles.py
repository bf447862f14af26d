"""Aggregation by spatial tiles with a one-patch halo, identical to aggregation on one machine.

A survey's fate depends only on the earlier surveys whose patch holds it. So each tile settles what it can
alone, and the surveys left undecided along the borders are settled in rounds, from their neighbours' news.
The earliest undecided survey is settled in every round, so the rounds end.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from geolabel import shards
from geolabel.aggregation import merging
from geolabel.aggregation.kernels import PRIMARY, UNDECIDED
from geolabel.aggregation.patches import Patch, PatchIndex
from geolabel.io import writers
from geolabel.labels import Labels
from geolabel.reading import Reader, require_species
from geolabel.support.errors import name_of
from geolabel.support.options import ReadOptions, Source, Strategy
from geolabel.surveys import year_span

_UNDECIDED = pl.col("own") & (pl.col("state") == UNDECIDED)
_PRIMARY = pl.col("own") & (pl.col("state") == PRIMARY)


@dataclass(frozen=True)
class Tile:
    """A box on the patches' plane. `reach_y` is a patch's half height; each survey has its own `reach_x`."""

    west: float
    east: float
    south: float
    north: float
    reach_y: float

    def holds(self, margin: int) -> pl.Expr:
        """The surveys in the tile (margin 0), in it or its halo (1), or in no other tile's halo (-1)."""
        x, y, reach_x = pl.col("x"), pl.col("y"), margin * pl.col("reach_x")
        across = [(x + turn).is_between(self.west - reach_x, self.east + reach_x, "left") for turn in (0, -360, 360)]
        along = y.is_between(self.south - margin * self.reach_y, self.north + margin * self.reach_y, "left")
        return along & (pl.any_horizontal(across) if margin > 0 else across[0])


class Tiled:
    """The steps of `merging.Merger`, on Dask."""

    def __init__(self, records: Source, options: ReadOptions, patch: Patch, scheduler: str, threads: int | None):
        self.patch, self.reader = patch, Reader(options)
        self.shards = shards.Shards(records, "mergeable", self.reader, scheduler, threads)

    def __enter__(self) -> Tiled:
        with ExitStack() as stack:
            stack.enter_context(self.shards)
            self.reader.check_columns()
            require_species(name_of(self.shards.source), self.shards.sample.columns)
            merging.check_records(self.shards.sample.columns, self.patch)
            self._stack = stack.pop_all()
        self.summary, self.digest = self.shards.summary, self.shards.digest
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _tiles(self) -> list[Tile]:
        x, y = self.patch.plane(self.shards.sample)
        side = int(np.ceil(np.sqrt(max(sum(self.shards.sizes) / shards.TASK_ROWS * 1.5, shards.LEAST_TASKS))))

        def cuts(values: np.ndarray, end: float) -> Iterator[tuple[float, float]]:
            inner = np.quantile(values, np.arange(1, side) / side, method="lower") if len(values) else []
            return pairwise(np.unique([-end, *inner, end]).tolist())

        return [
            Tile(west, east, south, north, _reach_y(self.patch))
            for south, north in cuts(y, 1000)
            for west, east in cuts(x[(y >= south) & (y < north)], 180)
        ]

    def choose(self, strategy: Strategy, rare_below: int) -> int:
        cluster, patch = self.shards, self.patch
        counts, spans = zip(*cluster.map("Counting", _count, [(file,) for file in cluster.files]), strict=True)
        totals = pl.concat(counts).group_by("species").sum()
        common = totals.filter(pl.col("count") >= rare_below)["species"]
        self.years = year_span(pl.DataFrame({"year": [year for span in spans if span for year in span]}))
        placed = cluster.paths("placed", len(cluster.files))
        calls: list[tuple[Any, ...]] = [
            (source, patch, strategy, common, target) for source, target in zip(cluster.files, placed, strict=True)
        ]
        cluster.map("Placing", _place, calls)
        tiles = self._tiles()
        self.files = cluster.paths("tile", len(tiles))
        calls = [(placed, tile, patch, file) for tile, file in zip(tiles, self.files, strict=True)]
        settled_tiles = list(cluster.map("Settling tiles", _settle_tile, calls))
        inner_primaries = sum(count for count, _ in settled_tiles)
        borders = [border for _, border in settled_tiles]
        while True:
            news = pl.concat(border.filter("own") for border in borders).select("survey_id", "state")
            borders = [border.update(news, on="survey_id") for border in borders]
            waiting = [index for index, border in enumerate(borders) if border.filter(_UNDECIDED).height]
            if not waiting:
                break
            settled = cluster.map("Settling borders", _settle_border, [(borders[index], patch) for index in waiting])
            for index, border in zip(waiting, settled, strict=True):
                borders[index] = border
        self.borders = borders
        return inner_primaries + sum(border.filter(_PRIMARY).height for border in borders)

    def unions(self) -> Iterator[pl.DataFrame]:
        return self._results("survey_id")

    def members(self) -> Iterator[pl.DataFrame]:
        return self._results("primary_id")

    def _results(self, key: str) -> Iterator[pl.DataFrame]:
        """Have the tiles write their rows, and merge those in the order of `key`."""
        outputs = self.shards.paths(key, len(self.files))
        calls = [
            (file, border.select("survey_id", "state"), self.patch, key, output)
            for file, border, output in zip(self.files, self.borders, outputs, strict=True)
        ]
        sizes, samples = zip(*self.shards.map("Merging patches", _finish, calls), strict=True)
        scan = pl.scan_parquet([output for output, size in zip(outputs, sizes, strict=True) if size])
        for low, high in shards.id_ranges(pl.concat(samples), sum(sizes) // (4 * shards.TASK_ROWS) + 1):
            yield scan.filter(shards.between(key, low, high)).collect().sort(key, maintain_order=True)


def _reach_y(patch: Patch) -> float:
    return float(patch.halves(np.zeros(1))[1][0]) * 1.001 + 1e-9


def _count(file: Path) -> tuple[pl.DataFrame, tuple[int, int] | None]:
    table = pl.read_parquet(file)
    labels = Labels.of(table)
    return pl.DataFrame({"species": labels.vocabulary, "count": labels.frequencies()}), year_span(table)


def _place(source: Path, patch: Patch, strategy: Strategy, common: pl.Series, target: Path) -> None:
    table = pl.read_parquet(source)
    labels, (x, y) = Labels.of(table), patch.plane(table, 1)
    always = merging.reserved(labels, strategy, ~labels.vocabulary.is_in(common.implode()).to_numpy())
    # A patch that holds a survey may be centred nearer the pole, and so be wider in degrees.
    reach_x = patch.halves(np.minimum(np.abs(y) + _reach_y(patch), 90))[0] * 1.001 + 1e-9
    state = np.where(always, PRIMARY, UNDECIDED).astype(np.uint8)
    shards.save(table.with_columns(x=np.where(x == 180, -180, x), y=y, reach_x=reach_x, state=state).sort("y"), target)


def _settle(table: pl.DataFrame, patch: Patch) -> tuple[pl.DataFrame, PatchIndex]:
    index = PatchIndex(table, table["x"].to_numpy(), table["y"].to_numpy(), patch, 1)
    state = table["state"].to_numpy(writable=True)
    index.choose(state, table.select(~_UNDECIDED).to_series().to_numpy(writable=True))
    return table.with_columns(state=state), index


def _settle_tile(placed: list[Path], tile: Tile, patch: Patch, file: Path) -> tuple[int, pl.DataFrame]:
    """Save the tile. Return its count of settled inner primaries, and the rows that the rounds need."""
    table = pl.scan_parquet(placed).filter(tile.holds(1)).with_columns(own=tile.holds(0)).collect()
    table, _ = _settle(table.sort("survey_id"), patch)
    shards.save(table, file)
    border = ~tile.holds(-1) | _UNDECIDED
    return table.filter(_PRIMARY & ~border).height, table.drop("species").filter(border)


def _settle_border(border: pl.DataFrame, patch: Patch) -> pl.DataFrame:
    return _settle(border, patch)[0]


def _finish(file: Path, states: pl.DataFrame, patch: Patch, key: str, output: Path) -> tuple[int, pl.Series]:
    """Write a tile's rows. Return their size in values, and ids that sample them evenly by size."""
    table, index = _settle(pl.read_parquet(file).update(states, on="survey_id"), patch)
    primaries = table.select(_PRIMARY).to_series().arg_true().to_numpy().astype(np.int64)
    size, sample = 0, [table["survey_id"].clear()]

    def small_row_groups() -> Iterator[pl.DataFrame]:
        nonlocal size
        if key == "primary_id":
            chunks = merging.member_rows(table, index, primaries)
        else:
            index.gather(Labels.of(table))
            chunks = merging.merged_rows(table, index, primaries)
        for chunk in filter(len, chunks):
            values = chunk["species"].list.len().to_numpy() + 4 if key == "survey_id" else np.full(chunk.height, 2)
            ends = np.cumsum(values, dtype=np.int64)
            sample.append(chunk[key].gather(np.searchsorted(ends, np.arange(0, ends[-1], 1 << 14))))
            size += int(ends[-1])
            yield from chunk.iter_slices(chunk.height // 16 + 1024)

    if len(primaries):
        writers.write(small_row_groups(), output, {})
    return size, pl.concat(sample, how="vertical")
