"""The vote of the nearest surveys."""

from typing import Unpack

import numpy as np
import polars as pl

from geolabel.earth import points_of
from geolabel.labels import Labels, list_column
from geolabel.nearby import runner
from geolabel.nearby.index import Nearest, distance_weights, own_rows
from geolabel.support.errors import require_range
from geolabel.support.options import FilePath, ReadOptions, Source
from geolabel.support.parallel import slices
from geolabel.surveys import Surveys
lazy from geolabel.nearby.kernels import weighted_means


def vote(
    sites: Source,
    *,
    surveys: Source,
    k: int = 5,
    min_share: float = 0.8,
    weighted: bool = False,
    scheduler: str | None = None,
    threads: int | None = None,
    output: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> Surveys:
    """Give each site the `species` that its nearest surveys agree on, with a parallel list `share`.

    Args:
        sites: The places to label.
        surveys: The surveys that vote.
        k: How many of the nearest vote. Ties go to the lower id.
        min_share: A species needs strictly more than this share of the votes. 0 gives every share.
        weighted: Weigh each vote by 1 / (km + 5).
        scheduler: A Dask scheduler's address, or "local", for a folder of Parquet files too large for memory.
        threads: By default, every core.
        output: Where to write the result. Parquet is streamed.

    >>> import geolabel, polars as pl
    >>> pa = pl.DataFrame({"survey_id": [1, 2], "lon": 8.0, "lat": 47.0, "species": [[3, 5], [5]]})
    >>> site = pl.DataFrame({"lon": [8.1], "lat": [47.0]})
    >>> geolabel.vote(site, surveys=pa, min_share=0).table.select("species", "share").rows()
    [([3, 5], [0.5, 1.0])]
    """
    return runner.run(_Vote(k, min_share, weighted), sites, surveys, options, output, threads, scheduler)


class Ballot:
    """The vote on bare arrays, for `vote` and `VoteClassifier`."""

    def __init__(self, k: int, min_share: float, weighted: bool) -> None:
        require_range("k", k, 1, 10000)
        require_range("min_share", min_share, 0, 1)
        self.k, self.min_share, self.weighted = k, min_share, weighted

    def fit(self, points: np.ndarray, labels: Labels) -> None:
        self.nearest, self.labels = Nearest(points, self.k), labels

    def count(self, points: np.ndarray, own: np.ndarray | None, min_share: float) -> tuple[Labels, np.ndarray]:
        """The species above `min_share` at each point, and their shares."""
        rows = self.nearest.query(points, own)
        voters = rows >= 0
        weights = distance_weights(self.nearest.distances_km(points, rows, exact=False)) if self.weighted else voters
        # A share that only rounding lifts above the limit is not above it.
        floor = min_share + 1e-12 if min_share > 0 else 0.0
        return weighted_means(voters.sum(axis=1), rows[voters], weights[voters].astype(float), self.labels, floor)


class _Vote(Ballot, runner.Labelling):
    command = "vote"

    def prepare(self, surveys: pl.DataFrame) -> None:
        self.parameters = {"k": self.k, "min_share": float(self.min_share), "weighted": self.weighted}
        self.surveys = surveys
        self.fit(points_of(surveys), Labels.of(surveys))

    def cut(self, sites: pl.DataFrame) -> list[slice]:
        per_site = self.k * max(len(self.labels.codes) // self.surveys.height, 1)
        return slices(sites.height, min(max((1 << 23) // per_site, 1), 1 << 17))

    def __call__(self, sites: pl.DataFrame) -> list[pl.Series]:
        elected, shares = self.count(points_of(sites), own_rows(sites, self.surveys), self.min_share)
        return [elected.column(), list_column("share", elected.offsets, shares)]
