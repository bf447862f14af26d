"""Sites near a survey, and sites far from any."""

from collections import Counter
from typing import Unpack

import numpy as np
import polars as pl

from geolabel.earth import points_of
from geolabel.nearby import runner
from geolabel.nearby.index import Nearest, own_rows
from geolabel.support.errors import require_range
from geolabel.support.options import FilePath, ReadOptions, Source
from geolabel.support.parallel import slices
from geolabel.surveys import Surveys


def partition(
    sites: Source,
    *,
    pa: Source,
    radius_km: float = 10,
    scheduler: str | None = None,
    threads: int | None = None,
    output: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> Surveys:
    """Split sites into near and far, and add `nearest_id`, `distance_km` and `partition`.

    A survey is never its own neighbour. Filters apply to the surveys, never to the sites.

    Args:
        sites: The places to split.
        pa: Presence-absence surveys.
        radius_km: A site is near if a survey lies this close or closer.
        scheduler: A Dask scheduler's address, or "local", for a folder of Parquet files too large for memory.
        threads: By default, every core.
        output: Where to write the result. Parquet is streamed.

    >>> import geolabel, polars as pl
    >>> sites = pl.DataFrame({"survey_id": [1, 2], "lon": 8.0, "lat": [47.05, 48.0]})
    >>> pa = pl.DataFrame({"survey_id": [9], "lon": [8.0], "lat": [47.0]})
    >>> geolabel.partition(sites, pa=pa).table["partition"].to_list()
    ['near', 'far']
    """
    return runner.run(_Partition(radius_km), sites, pa, options, output, threads, scheduler)


def is_near(sites: pl.DataFrame) -> np.ndarray:
    """A mask of the near sites in `partition`'s output."""
    return (sites["partition"] == "near").to_numpy()


class _Partition:
    command, needs = "partition", "scipy.spatial"
    surveys_are, labels_sites = "pa", False

    def __init__(self, radius_km: float) -> None:
        require_range("radius_km", radius_km, 0)
        self.parameters = {"radius_km": float(radius_km)}

    def prepare(self, surveys: pl.DataFrame) -> None:
        self.surveys, self.nearest = surveys, Nearest(points_of(surveys), 1)

    def cut(self, sites: pl.DataFrame) -> list[slice]:
        return slices(sites.height, 1 << 17)

    def tally(self, chunk: pl.DataFrame) -> dict[str, int]:
        return {"near": int((chunk["partition"] == "near").sum())}

    def describe(self, counts: Counter[str]) -> str:
        return f"{counts['near']:,} near and {counts['sites'] - counts['near']:,} far"

    def __call__(self, sites: pl.DataFrame) -> list[pl.Series]:
        points = points_of(sites)
        rows = self.nearest.query(points, own_rows(sites, self.surveys))
        km = self.nearest.distances_km(points, rows)[:, 0]
        alone = np.flatnonzero(rows < 0)
        return [
            self.surveys["survey_id"].gather(rows[:, 0]).scatter(alone, None).alias("nearest_id"),
            pl.Series("distance_km", km).scatter(alone, None),
            pl.Series("partition", ["far", "near"]).gather((km <= self.parameters["radius_km"]).view(np.uint8)),
        ]
