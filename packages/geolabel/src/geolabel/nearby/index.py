"""The k nearest surveys, with ties settled by id."""

import numpy as np
import polars as pl
lazy from scipy.spatial import KDTree

from geolabel import earth
from geolabel.labels import comparable, run_starts

WEIGHT_OFFSET_KM = 5.0


def distance_weights(km: np.ndarray) -> np.ndarray:
    """The weight of a neighbour at each distance."""
    return 1 / (km + WEIGHT_OFFSET_KM)


def own_rows(sites: pl.DataFrame, surveys: pl.DataFrame) -> np.ndarray:
    """For each site, the survey with the same id and coordinates, or -1."""
    rows = np.full(sites.height, -1)
    ids, known = comparable(sites["survey_id"], surveys["survey_id"])
    order = np.arange(len(known)) if known.dtype == surveys["survey_id"].dtype else known.arg_sort().to_numpy()
    if len(known):
        found = order[known.gather(order).search_sorted(ids).to_numpy().clip(max=len(known) - 1)]
        same = ((known.gather(found) == ids) & (surveys["lon"].gather(found) == sites["lon"])).to_numpy()
        same = same & (surveys["lat"].gather(found) == sites["lat"]).to_numpy()
        rows[same] = found[same]
    return rows


class Nearest:
    """A kd-tree over Earth-centred `points`, which are in the order of their ids.

    Of a stack on one point only the first k + 1 can ever be chosen, so the tree holds no more.
    """

    def __init__(self, points: np.ndarray, k: int) -> None:
        self.points, self.k = points, min(k, len(points))
        self.rows = np.arange(len(points))
        xs = np.sort(points[:, 0])
        if (xs[k + 1 :] == xs[: max(len(xs) - k - 1, 0)]).any():
            order = np.lexsort(points.T)
            stack_start = np.maximum.accumulate(np.where(run_starts(*points[order].T), self.rows, 0))
            self.rows = np.sort(order[self.rows - stack_start <= k])
        self.tree = KDTree(points[self.rows], leafsize=32, balanced_tree=False)

    def query(self, sites: np.ndarray, own: np.ndarray | None = None) -> np.ndarray:
        """Each site's k nearest rows, in no set order. A site's `own` row is left out; -1 fills the gap.

        Distances that agree to a micrometre are tied.
        """
        own = np.full(len(sites), -1) if own is None else own
        # Sites that are close in space share the tree's branches, and so the processor's cache.
        cells = (sites * 2.0**-15).astype(np.int64)
        todo = np.argsort((cells[:, 0] << 20) + (cells[:, 1] << 10) + cells[:, 2])
        result = np.empty((len(sites), self.k), np.int64)
        width = self.k + 1
        while len(todo):
            width = min(width, len(self.rows))
            unsettled = []
            for start in range(0, len(todo), step := max((1 << 21) // width, 1)):
                part = todo[start : start + step]
                result[part], settled = self._try(sites[part], own[part], width)
                unsettled.append(part[~settled])
            todo, width = np.concatenate(unsettled), 2 * width
        return result

    def _try(self, sites: np.ndarray, own: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The best k of the nearest `width`, and whether no further survey could tie with them."""
        metres, found = (part.reshape(len(sites), width) for part in self.tree.query(sites, width))
        rows, ranks = self.rows[found], np.rint(metres * 1e6)
        farthest, last = ranks[:, -1].copy(), self.k - 1
        itself = rows == own[:, None]
        doubtful = itself.any(axis=1) | (ranks[:, last] == ranks[:, min(self.k, width - 1)])
        ranks[itself], rows[itself] = np.inf, -1
        order = np.lexsort((rows[doubtful], ranks[doubtful]))
        rows[doubtful] = np.take_along_axis(rows[doubtful], order, axis=1)
        ranks[doubtful] = np.take_along_axis(ranks[doubtful], order, axis=1)
        return rows[:, : self.k], (ranks[:, last] < farthest) | (width == len(self.rows))

    def distances_km(self, sites: np.ndarray, rows: np.ndarray, *, exact: bool = True) -> np.ndarray:
        """`earth.distance_km` to the `rows` that `query` gave. Infinite where there is no row."""
        others = self.points.take(rows, axis=0)
        km = earth.distance_km(np.broadcast_to(sites[:, None], others.shape), others, exact=exact)
        return np.where(rows < 0, np.inf, km)
