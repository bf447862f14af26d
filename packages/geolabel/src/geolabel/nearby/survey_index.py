"""Surveys that are indexed once, and then asked about many lots of sites."""

from functools import cached_property

import numpy as np
import polars as pl

from geolabel.earth import points_of
from geolabel.labels import Labels, positions
from geolabel.nearby.index import Nearest, own_rows
from geolabel.nearby.vote import Ballot
from geolabel.support.parallel import imap, slices
from geolabel.surveys import Surveys

_SITES_AT_ONCE = 8192


class SurveyIndex:
    """What `partition` and `vote` give, as arrays. Sites are frames of `survey_id`, `lon` and `lat`.

    >>> import geolabel, polars as pl
    >>> pa = pl.DataFrame({"survey_id": [1, 2], "lon": 8.0, "lat": 47.0, "species": [[3, 5], [5]]})
    >>> index = geolabel.SurveyIndex(geolabel.convert(pa), min_share=0)
    >>> site = pl.DataFrame({"survey_id": [9], "lon": [8.0], "lat": [47.1]})
    >>> index.distance_km(site).round(1).tolist(), index.shares(site, pl.Series([5, 4, 3])).tolist()
    ([11.1], [[1.0, 0.0, 0.5]])
    """

    def __init__(self, surveys: Surveys, *, k: int = 5, min_share: float = 0.8, weighted: bool = False) -> None:
        self.surveys, self._unfitted = surveys, Ballot(k, min_share, weighted)

    @cached_property
    def _nearest(self) -> Nearest:
        return Nearest(points_of(self.surveys.table), 1)

    @cached_property
    def _ballot(self) -> Ballot:
        self._unfitted.fit(points_of(self.surveys.table), Labels.of(self.surveys.table))
        return self._unfitted

    def distance_km(self, sites: pl.DataFrame) -> np.ndarray:
        """To the nearest survey but the site itself. Infinite if there is none."""
        points, own, nearest = points_of(sites), own_rows(sites, self.surveys.table), self._nearest

        def measure(part: slice) -> np.ndarray:
            return nearest.distances_km(points[part], nearest.query(points[part], own[part]))[:, 0]

        return np.concatenate(list(imap(measure, slices(len(points), _SITES_AT_ONCE), None, None)))

    def shares(self, sites: pl.DataFrame, species: pl.Series) -> np.ndarray:
        """The share of the vote that each of `species` has, or 0 up to `min_share`. Float32 (site, species)."""
        points, own, ballot = points_of(sites), own_rows(sites, self.surveys.table), self._ballot
        column_of = positions(ballot.labels.vocabulary, species).fill_null(-1).to_numpy()
        shares = np.zeros((len(points), len(species)), np.float32)

        def count(part: slice) -> None:
            elected, values = ballot.count(points[part], own[part], ballot.min_share)
            rows, columns = (
                np.repeat(np.arange(part.start, part.stop), np.diff(elected.offsets)),
                column_of[elected.codes],
            )
            wanted = columns >= 0
            shares[rows[wanted], columns[wanted]] = values[wanted]

        list(imap(count, slices(len(points), _SITES_AT_ONCE // 4), None, None))
        return shares
