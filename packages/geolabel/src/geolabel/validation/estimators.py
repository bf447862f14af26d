"""The vote, the folds and the score, for scikit-learn."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import make_scorer
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils.validation import check_is_fitted

from geolabel.earth import points_of
from geolabel.io.columns import named_roles
from geolabel.labels import Labels
from geolabel.nearby.vote import Ballot
from geolabel.support.errors import InputError
from geolabel.support.parallel import slices
from geolabel.surveys import Surveys
from geolabel.validation.folds import deal
from geolabel.validation.scores import f1


def _places(X: Any) -> pl.DataFrame:
    """Longitude and latitude: from point geometry, from columns so named, or else from the first two."""
    if isinstance(X, Surveys):
        X = X.table
    if getattr(X, "active_geometry_name", None):
        X = X.to_crs(4326).get_coordinates().to_numpy()
    elif hasattr(X, "columns"):
        roles = named_roles([str(name) for name in X.columns], {})
        X = X[[roles["lon"], roles["lat"]]] if "lon" in roles and "lat" in roles else X
    values = np.asarray(X)
    if values.ndim != 2 or values.shape[1] < 2 or not (np.abs(values[:, :2].astype(float)) <= [180, 90]).all():
        raise InputError("X must start with longitude and latitude in degrees, or have columns named so")
    return pl.DataFrame(values[:, :2].astype(float), ["lon", "lat"], orient="row")


def _binary(y: Any) -> sparse.csr_array:
    return sparse.csr_array(y if sparse.issparse(y) else np.asarray(y).reshape(len(y), -1)) != 0


def mean_f1(y_true: Any, y_pred: Any) -> float:
    """F1 per row of two dense or sparse 0/1 matrices, averaged. Empty against empty scores 1."""
    actual, predicted = _binary(y_true), _binary(y_pred)
    return float(f1(actual.multiply(predicted).sum(axis=1), actual.sum(axis=1) + predicted.sum(axis=1)).mean())


f1_scorer = make_scorer(mean_f1)
"""Per-survey F1, for `scoring=`."""


class VoteClassifier(ClassifierMixin, BaseEstimator):
    """`geolabel.vote` as a multi-label estimator. `X` holds longitude and latitude; ties go to the earlier row.

    >>> import geolabel
    >>> model = geolabel.VoteClassifier(k=2, min_share=0.5).fit([[8, 47], [8, 48]], [[1, 1], [0, 1]])
    >>> model.predict([[8, 47.5]]).tolist(), model.predict_proba([[8, 47.5]]).tolist()
    ([[0, 1]], [[0.5, 1.0]])
    """

    def __init__(self, *, k: int = 5, min_share: float = 0.8, weighted: bool = False) -> None:
        self.k, self.min_share, self.weighted = k, min_share, weighted

    def fit(self, X: Any, y: Any) -> "VoteClassifier":
        """Remember the surveys. `y` is a dense or sparse 0/1 matrix, and predictions take the same form."""
        points, matrix = points_of(_places(X)), _binary(y)
        if matrix.shape[0] != len(points):
            raise InputError(f"X has {len(points)} rows, but y has {matrix.shape[0]}")
        self.classes_, self.sparse_output_ = np.arange(matrix.shape[1]), sparse.issparse(y)
        self.ballot_ = Ballot(self.k, self.min_share, self.weighted)
        self.ballot_.fit(
            points, Labels(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), pl.Series(self.classes_))
        )
        return self

    def _shares(self, X: Any, min_share: float) -> sparse.csr_array:
        check_is_fitted(self)
        points, parts = points_of(_places(X)), []
        for part in slices(len(points), max((1 << 18) // self.k, 1)):
            elected, shares = self.ballot_.count(points[part], None, min_share)
            parts.append(
                sparse.csr_array((shares, elected.codes, elected.offsets), (len(points[part]), len(self.classes_)))
            )
        return sparse.vstack(parts, format="csr")

    def predict(self, X: Any) -> Any:
        """The species above `min_share`, as a 0/1 matrix."""
        elected = (self._shares(X, self.min_share) > 0).astype(np.int32)
        return elected if self.sparse_output_ else elected.toarray()

    def predict_proba(self, X: Any) -> np.ndarray:
        """Every species' share of the vote."""
        return self._shares(X, 0).toarray()

    def score(self, X: Any, y: Any) -> float:
        """Per-survey F1."""
        return mean_f1(y, self.predict(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        return tags


class BlockKFold(BaseCrossValidator):
    """`geolabel.folds` as a splitter. Training rows within `buffer_km` of a test row are left out.

    Coordinates come from `groups` if it is given, so that `X` may hold other predictors, and else from `X`.

    >>> import geolabel
    >>> [test.tolist() for _, test in geolabel.BlockKFold(2).split([[8, 47], [8, 47], [9, 47], [9, 47]])]
    [[0, 1], [2, 3]]
    """

    def __init__(self, n_splits: int = 5, *, block_km: float = 10, buffer_km: float = 1, seed: int = 0) -> None:
        self.n_splits, self.block_km, self.buffer_km, self.seed = n_splits, block_km, buffer_km, seed

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training rows and the test rows of each fold."""
        places = _places(X if groups is None else groups)
        fold, buffered = deal(places, self.n_splits, self.block_km, self.buffer_km, self.seed)
        for held_out in range(self.n_splits):
            train = np.flatnonzero((fold != held_out) & ~buffered[:, held_out])
            if not len(train):
                raise InputError(f"a buffer of {self.buffer_km:g} km leaves fold {held_out} nothing to train on")
            yield train, np.flatnonzero(fold == held_out)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of folds."""
        return self.n_splits
