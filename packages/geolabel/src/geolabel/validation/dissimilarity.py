"""How unlike the training surveys a place is, by the dissimilarity index of Meyer and Pebesma (2021)."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from geolabel.support.errors import InputError, listing
from geolabel.support.limits import check_memory
from geolabel.support.parallel import imap, slices, thread_count

_ALL_PAIRS_UP_TO = 5000
_SAMPLED_PAIRS = 1_000_000
_CHUNK_VALUES = 1 << 22


class Applicability:
    """The area of applicability: where predictors lie as near the training surveys as held-out surveys did.

    Predictors are standardised and weighted, and a class becomes a standardised 0/1 column. The dissimilarity is
    the distance to the nearest survey, over the mean distance between surveys. A gap counts as the training mean.

    Args:
        training: An array (surveys, predictors) with NaN for gaps, or a frame whose every column is a predictor.
        weights: Each predictor's importance, in order or by name. One of 0 or less plays no part.
        folds: Each survey's fold. A survey is then compared with those of other folds, and otherwise with all
            that differ from it.
        categorical: The positions or names of class codes. Text always is one.
        threads: By default, every core.

    Attributes:
        threshold: The greatest applicable dissimilarity: the surveys' own upper quartile plus 1.5 interquartile
            ranges, or their maximum if that is less.

    >>> import geolabel
    >>> area = geolabel.Applicability([[0.0], [1.0], [2.0]])
    >>> round(area.threshold, 2), area.dissimilarity([[2.0], [6.0]]).round(2).tolist()
    (0.75, [0.0, 3.0])
    """

    def __init__(
        self,
        training: Any,
        *,
        weights: Sequence[float] | np.ndarray | Mapping[str, float] | None = None,
        folds: Any = None,
        categorical: Collection[int | str] = (),
        threads: int | None = None,
    ) -> None:
        self.threads = threads
        self._named = hasattr(training, "columns")
        table = _frame(training)
        self._space = _Space(table, weights, categorical)
        known = _has_any(table)
        points = self._space.place(table.filter(known))
        distinct, twin = _distinct(table.filter(known).select(self._space.used))
        self._tree = _tree(points[distinct])
        self._unit = _mean_distance(points)
        if folds is None:
            own = self._nearest(self._tree, points[distinct], rank=2)[twin]
        else:
            if np.shape(folds) != (table.height,):
                raise InputError(f"folds must hold one value for each of the {table.height:,} surveys")
            own = self._nearest_in_other_folds(points[distinct], twin, np.asarray(folds)[known])
        lower, upper = np.quantile(own, [0.25, 0.75])
        self.threshold = float(min(upper + 1.5 * (upper - lower), own.max()) / self._unit)

    def dissimilarity(self, values: Any) -> np.ndarray:
        """The index for each row of `values`, laid out like the training data. NaN for a row of gaps alone."""
        return self._each_row(values, lambda points: _distances(self._tree, points) / self._unit)

    def applicable(self, values: Any) -> np.ndarray:
        """A mask of the rows whose dissimilarity is at most the threshold. It is quicker than `dissimilarity`."""
        reach = self.threshold * self._unit * (1 + 1e-9) + 1e-12

        def nearest_within_reach(points: np.ndarray) -> np.ndarray:
            # Any survey within reach will do, and a rough search finds one for most places.
            distances = _distances(self._tree, points, eps=4)
            unsure = distances / self._unit > self.threshold
            distances[unsure] = _distances(self._tree, points[unsure], distance_upper_bound=reach)
            return distances / self._unit

        return self._each_row(values, nearest_within_reach) <= self.threshold

    def _each_row(self, values: Any, measure: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        names = self._space.names
        if self._named and hasattr(values, "columns"):
            values = _frame(values)
            if missing := [name for name in names if name not in values.columns]:
                raise InputError(f"the sites lack the predictors {listing(missing)}")
            values = values.select(pl.selectors.by_name(names))
        else:
            values = np.asarray(values)
            if values.ndim != 2 or values.shape[1] != len(names):
                raise InputError(f"expected {len(names)} predictors in each row, not the shape {values.shape}")

        def chunk(rows: slice) -> np.ndarray:
            table = _frame(values[rows])
            table.columns = names
            distinct, twin = _distinct(table.select(self._space.used))  # the cells in a coarse pixel are alike
            return np.where(_has_any(table), measure(self._space.place(table[distinct]))[twin], np.nan)

        chunks = slices(len(values), max(_CHUNK_VALUES // self._tree.m, 1))
        task = "Comparing with the surveys" if len(chunks) > 8 else None
        return np.concatenate(list(imap(chunk, chunks, self.threads, task)))

    def _nearest(self, tree: KDTree, points: np.ndarray, rank: int) -> np.ndarray:
        parts = slices(len(points), len(points) // thread_count(self.threads) + 1)
        found = imap(lambda part: _distances(tree, points[part], rank), parts, self.threads, None)
        return np.concatenate(list(found))

    def _nearest_in_other_folds(self, points: np.ndarray, point_of: np.ndarray, folds: np.ndarray) -> np.ndarray:
        labels, fold_of = np.unique(folds, return_inverse=True)
        if len(labels) < 2:
            raise InputError("the surveys must lie in two or more folds")
        distances = np.empty(len(folds))
        for fold in range(len(labels)):
            held_out = fold_of == fold
            others = _tree(points[np.unique(point_of[~held_out])])
            own, twin = np.unique(point_of[held_out], return_inverse=True)
            distances[held_out] = self._nearest(others, points[own], rank=1)[twin]
        return distances


class _Space:
    """Turns predictors into points whose plain distances are those of the index."""

    def __init__(self, table: pl.DataFrame, weights: Any, categorical: Collection[int | str]) -> None:
        self.names = table.columns
        named = [name if isinstance(name, str) else self.names[name] for name in categorical]
        if unknown := [name for name in named if name not in self.names]:
            raise InputError(f"there is no predictor {listing(unknown)} to be categorical")
        self.numbers: dict[str, tuple[float, float]] = {}
        self.classes: dict[str, tuple[pl.Series, np.ndarray, np.ndarray]] = {}
        known = _has_any(table)
        for column, weight in zip(table.filter(known), _weights(weights, self.names), strict=True):
            if weight <= 0 or column.drop_nulls().n_unique() < 2:
                continue
            if column.name in named or not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
                counts = _codes(column).drop_nulls().alias("class").value_counts().sort("class")
                total = column.count()
                shares = counts["count"].to_numpy() / total
                spreads = np.sqrt(shares * (1 - shares) * total / (total - 1))
                self.classes[column.name] = counts["class"], shares, weight / spreads
            else:
                present = column.drop_nulls().cast(pl.Float64).to_numpy()
                self.numbers[column.name] = present.mean(), weight / present.std(ddof=1)
        self.used = pl.selectors.by_name([*self.numbers, *self.classes])
        if not self.numbers and not self.classes:
            raise InputError("no predictor with a weight above 0 differs among the training surveys")
        width = len(self.numbers) + sum(len(shares) for _, shares, _ in self.classes.values())
        check_memory(table.height * width * 24, "leave out the predictors with many classes")
        # Turning to the principal axes keeps every distance, and lets a tree split correlated predictors well.
        standard = self._standardised(table)
        self.axes = np.linalg.eigh(standard.T @ standard)[1]

    def _standardised(self, table: pl.DataFrame) -> np.ndarray:
        points = np.empty((len(self.numbers), table.height))
        for row, (name, (mean, factor)) in zip(points, self.numbers.items(), strict=True):
            if table[name].dtype == pl.String:
                raise InputError(f"predictor {name!r} holds numbers in the training surveys, but text at the sites")
            row[:] = (table[name].cast(pl.Float64).fill_null(mean).to_numpy() - mean) * factor
        return points.T

    def place(self, table: pl.DataFrame) -> np.ndarray:
        """A point for each row."""
        parts = [self._standardised(table) @ self.axes]
        for name, (classes, shares, factors) in self.classes.items():
            index = _codes(table[name]).replace_strict(classes, range(len(classes)), default=-1).to_numpy()
            flags = ((index[:, None] == np.arange(len(classes))) - shares) * factors
            flags[table[name].is_null().to_numpy()] = 0
            parts.append(flags)
        return np.hstack(parts)


def _frame(values: Any) -> pl.DataFrame:
    """Any table, with nulls for all that is not finite."""
    if not hasattr(values, "columns"):
        if np.ndim(values) != 2:
            raise InputError(f"predictors must have the shape (surveys, predictors), not {np.shape(values)}")
        values = pl.DataFrame(np.asarray(values), orient="row")
    elif not isinstance(values, pl.DataFrame):
        values = pl.from_pandas(values)
    floats = pl.selectors.float()
    return values.with_columns(pl.when(floats.is_finite()).then(floats))


def _codes(column: pl.Series) -> pl.Series:
    """Classes as text, in which 3 and 3.0 are one."""
    return column.cast(pl.String).str.strip_suffix(".0")


def _weights(weights: Any, names: list[str]) -> np.ndarray:
    if isinstance(weights, Mapping):
        if missing := [name for name in names if name not in weights]:
            raise InputError(f"there is no weight for {listing(missing)}")
        weights = [weights[name] for name in names]
    values = np.ones(len(names)) if weights is None else np.asarray(weights, float)
    if values.shape != (len(names),) or not np.isfinite(values).all():
        raise InputError(f"weights must be {len(names)} numbers, one for each predictor")
    return values


def _has_any(table: pl.DataFrame) -> np.ndarray:
    return table.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy()


def _distinct(table: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of equal rows, and which of those each row equals."""
    _, first, twin = np.unique(table.hash_rows().to_numpy(), return_index=True, return_inverse=True)
    return first, twin


def _tree(points: np.ndarray) -> KDTree:
    return KDTree(points, leafsize=32, balanced_tree=False)


def _distances(tree: KDTree, points: np.ndarray, rank: int = 1, **options: float) -> np.ndarray:
    """To each point's nearest of this `rank`. Like points are asked in turn, since they share the tree's branches."""
    order = KDTree(points, leafsize=64, balanced_tree=False, compact_nodes=False).indices
    distances = np.empty(len(points))
    distances[order] = tree.query(points[order], [rank], **options)[0][:, 0]
    return distances


def _mean_distance(points: np.ndarray) -> float:
    """Over all pairs or, among many surveys, over a million pairs in which each survey has an equal part."""
    if len(points) <= _ALL_PAIRS_UP_TO:
        return float(pdist(points).mean())
    rng, means = np.random.default_rng(0), []
    for _ in range(-(-_SAMPLED_PAIRS // len(points))):
        steps = np.diff(points[rng.permutation(len(points))], axis=0)
        means.append(np.sqrt(np.einsum("ij,ij->i", steps, steps)).mean())
    return float(np.mean(means))
