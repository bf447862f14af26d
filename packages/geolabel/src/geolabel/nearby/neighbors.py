"""The distance-weighted labels of all surveys within a radius (Algorithm 2 of the paper)."""

from itertools import product
from typing import Unpack

import numpy as np
import polars as pl

from geolabel import earth
from geolabel.earth import block_of, points_of
from geolabel.labels import Labels, list_column, offsets_of
from geolabel.nearby import kernels, runner
from geolabel.nearby.index import distance_weights, own_rows
from geolabel.nearby.kernels import weighted_means
from geolabel.support.errors import InputError, require_range
from geolabel.support.options import FilePath, ReadOptions, Source
from geolabel.support.parallel import slices, slices_by_load
from geolabel.surveys import Surveys

_CHUNK_PAIRS = 1 << 20


def neighbors(
    sites: Source,
    *,
    surveys: Source,
    radius_km: float = 10,
    same_year: bool = False,
    leave_out_block_km: float | None = None,
    threads: int | None = None,
    output: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> Surveys:
    """Give each site the `species` of the surveys around it, with a parallel list `weight`.

    A weight is the mean of the species' presence over those surveys, each weighted by 1 / (km + 5).

    Args:
        sites: The places to describe.
        surveys: Presence-absence surveys.
        radius_km: How far to look, up to 500.
        same_year: Count only surveys of the site's year.
        leave_out_block_km: Ignore surveys in the site's own block, as `folds` draws blocks of this size.
            Use it for training features, which are otherwise closer than any at prediction.
        threads: By default, every core.
        output: Where to write the result. Parquet is streamed.

    >>> import geolabel, polars as pl
    >>> pa = pl.DataFrame({"survey_id": [1, 2], "lon": 8.0, "lat": 47.0, "species": [[3, 5], [5]]})
    >>> sites = pl.DataFrame({"survey_id": [7, 8], "lon": [8.1, 9.0], "lat": 47.0})
    >>> geolabel.neighbors(sites, surveys=pa).table.select("species", "weight").rows()
    [([3, 5], [0.5, 1.0]), ([], [])]
    """
    job = _Neighbors(radius_km, same_year, leave_out_block_km)
    return runner.run(job, sites, surveys, options, output, threads)


class _Neighbors(runner.Labelling):
    """Surveys sorted into Earth-centred cubes a radius wide, so that a site's candidates lie in nine runs."""

    command = "neighbors"

    def __init__(self, radius_km: float, same_year: bool, block_km: float | None) -> None:
        require_range("radius_km", radius_km, 0, earth.SHORT_CHORD_M / 1000)
        require_range("leave_out_block_km", block_km, 0.001)
        self.radius_m, self.same_year, self.block_km = radius_km * 1000.0, same_year, block_km
        self.parameters = {"radius_km": float(radius_km), "same_year": same_year, "leave_out_block_km": block_km}

    def _cubes(self, points: np.ndarray) -> np.ndarray:
        x, y, z = np.floor(points / max(self.radius_m, 100)).astype(np.int64).T
        return (x << 40) + (y << 20) + z

    def _years(self, table: pl.DataFrame) -> np.ndarray:
        if "year" not in table.columns:
            raise InputError("same_year needs a year or date column in both tables")
        return table["year"].cast(pl.Float64).to_numpy()

    def prepare(self, surveys: pl.DataFrame) -> None:
        points = points_of(surveys)
        order = np.argsort(self._cubes(points), kind="stable")
        self.surveys, self.points = surveys, points[order]
        self.keys, self.labels = self._cubes(self.points), Labels.of(surveys[order])
        self.heights = self.points[:, 2].copy()
        self.group = block_of(surveys, self.block_km)[order] if self.block_km else order
        self.years = self._years(surveys)[order] if self.same_year else None

    def _runs(self, points: np.ndarray) -> np.ndarray:
        cubes, which = np.unique(self._cubes(points), return_inverse=True)
        beside = np.array([(x << 40) + (y << 20) for x, y in product((-1, 0, 1), repeat=2)])
        return np.searchsorted(self.keys, cubes[:, None, None] + beside[:, None] + [-1, 2])[which]

    def cut(self, sites: pl.DataFrame) -> list[slice]:
        parts = slices(sites.height, 1 << 18)
        pairs = np.concatenate([np.diff(self._runs(points_of(sites[part]))).sum(axis=(1, 2)) for part in parts])
        labels = np.minimum(pairs * (len(self.labels.codes) / len(self.keys)), len(self.labels.vocabulary))
        return slices_by_load(offsets_of(pairs + labels.astype(np.int64) // 4 + 16), _CHUNK_PAIRS)

    def __call__(self, sites: pl.DataFrame) -> list[pl.Series]:
        points = points_of(sites)
        runs = self._runs(points)
        group = block_of(sites, self.block_km) if self.block_km else own_rows(sites, self.surveys)
        room = np.diff(runs).sum() + 1
        lengths, others, squares = np.empty(len(points), np.int64), np.empty(room, np.int64), np.empty(room)
        size = kernels.within(points, self.points, runs, group, self.group, self.radius_m**2, lengths, others, squares)
        others = others[:size]
        metres = earth.arc_m(squares[:size], np.repeat(points[:, 2], lengths), self.heights[others])
        keep = metres <= self.radius_m  # an arc is a little longer than its chord
        if self.years is not None:
            keep &= self.years[others] == np.repeat(self._years(sites), lengths)
        if not keep.all():
            kept_before = offsets_of(keep)
            lengths = np.diff(kept_before[offsets_of(lengths)])
            others, metres = others[keep], metres[keep]
        found, weights = weighted_means(lengths, others, distance_weights(metres / 1000), self.labels)
        return [found.column(), list_column("weight", found.offsets, weights)]
