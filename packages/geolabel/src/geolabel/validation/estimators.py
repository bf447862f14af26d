"""The vote, the folds and the score, for scikit-learn."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import make_scorer
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, validate_data

from geolabel.earth import points_of
from geolabel.io.columns import named_roles
from geolabel.labels import Labels
from geolabel.nearby.vote import Ballot
from geolabel.support.errors import InputError, listing
from geolabel.support.parallel import slices
from geolabel.surveys import Surveys
from geolabel.validation.folds import deal
from geolabel.validation.scores import f1

_ADVICE = "name the columns lon and lat or, if X holds predictors, give BlockKFold the coordinates as groups"


def _named_places(X: Any) -> np.ndarray | None:
    """Longitude and latitude, if `X` says where they are: in its geometry, or in columns so named."""
    if isinstance(X, Surveys):
        return X.coordinates
    if hasattr(X, "to_crs"):
        if X.crs is None or not (X.geom_type == "Point").all():
            raise InputError("the geometry must be points, with a CRS")
        return X.to_crs(4326).get_coordinates().to_numpy()
    names = list(getattr(X, "columns", []))
    if not names or not all(isinstance(name, str) for name in names):
        return None
    roles = named_roles(names, {})
    if "lon" not in roles or "lat" not in roles:
        raise InputError(f"found no longitude and latitude among {listing(names)}; {_ADVICE}")
    return check_array(X[[roles["lon"], roles["lat"]]], dtype=float)


def _in_degrees(values: np.ndarray) -> pl.DataFrame:
    if not (np.abs(values) <= [180, 90]).all():
        raise InputError(f"expected longitude and latitude in degrees; {_ADVICE}")
    return pl.DataFrame(values, ["lon", "lat"], orient="row")


def _binary(y: Any) -> sparse.csr_array:
    """The non-zero cells. One value for each row is one species."""
    if not sparse.issparse(y):
        y = np.asarray(y).reshape(len(y), -1)
    return sparse.csr_array(y) != 0


def _are_classes(y: Any) -> bool:
    """Whether `y` names one class for each row, rather than telling which species are present."""
    return not sparse.issparse(y) and np.shape(y)[1:] in ((), (1,)) and not set(np.ravel(y).tolist()) <= {0, 1}


def mean_f1(y_true: Any, y_pred: Any) -> float:
    """F1 per row of two dense or sparse 0/1 matrices, averaged. Empty against empty scores 1.

    With one class for each row, that is the accuracy.
    """
    if _are_classes(y_true) or _are_classes(y_pred):
        return float(np.mean(np.ravel(y_true) == np.ravel(y_pred)))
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

    def _points(self, X: Any, *, reset: bool) -> np.ndarray:
        values = _named_places(X)
        if values is None:
            values = validate_data(self, X, reset=reset, dtype=float, ensure_min_features=2 if reset else 1)[:, :2]
        return points_of(_in_degrees(values))

    def fit(self, X: Any, y: Any) -> VoteClassifier:
        """Remember the surveys. Predictions take the form of `y`.

        `y` is a dense or sparse 0/1 matrix, or 0 and 1 for one species. It may also be a class for each survey:
        the class with the most votes is then predicted, whatever its share.
        """
        if y is None:
            raise InputError("VoteClassifier requires y to be passed, but the target y is None")
        points = self._points(X, reset=True)
        y = check_array(y, accept_sparse=True, ensure_2d=False, dtype=None, input_name="y")
        self.multiclass_, self.flat_ = _are_classes(y), y.ndim == 1
        if y.dtype == object and not self.multiclass_:  # a frame of mixed types
            y = y.astype(float)
        self.sparse_output_, self.output_dtype_ = sparse.issparse(y), y.dtype
        if self.multiclass_:
            check_classification_targets(y)
            self.classes_, codes = np.unique(y.ravel(), return_inverse=True)
            matrix = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
        else:
            matrix = _binary(y)
            self.classes_ = np.array([0, 1], y.dtype) if self.flat_ else np.arange(matrix.shape[1])
        if matrix.shape[0] != len(points):
            raise InputError(f"X has {len(points)} rows, but y has {matrix.shape[0]}")
        vocabulary = pl.Series(np.arange(matrix.shape[1]))
        self.ballot_ = Ballot(self.k, self.min_share, self.weighted)
        self.ballot_.fit(points, Labels(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), vocabulary))
        return self

    def _shares(self, X: Any, min_share: float) -> sparse.csr_array:
        check_is_fitted(self)
        points, parts = self._points(X, reset=False), []
        for part in slices(len(points), max((1 << 18) // self.k, 1)):
            elected, shares = self.ballot_.count(points[part], None, min_share)
            shape = len(points[part]), len(elected.vocabulary)
            parts.append(sparse.csr_array((shares, elected.codes, elected.offsets), shape))
        return sparse.vstack(parts, format="csr")

    def predict(self, X: Any) -> Any:
        """The species above `min_share`, as a 0/1 matrix, or else each site's class."""
        check_is_fitted(self)
        if self.multiclass_:
            return self.classes_[self._shares(X, 0).argmax(axis=1)]
        elected = (self._shares(X, self.min_share) > 0).astype(self.output_dtype_)
        if self.flat_:
            return elected.toarray()[:, 0]
        return elected if self.sparse_output_ else elected.toarray()

    def predict_proba(self, X: Any) -> np.ndarray:
        """Every species' or class's share of the vote. For a flat `y` of 0 and 1, the shares of both."""
        shares = self._shares(X, 0).toarray()
        return np.hstack([1 - shares, shares]) if self.flat_ and not self.multiclass_ else shares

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
    Either is a GeoDataFrame, a table with longitude and latitude columns, or an array of just those two.

    >>> import geolabel
    >>> [test.tolist() for _, test in geolabel.BlockKFold(2).split([[8, 47], [8, 47], [9, 47], [9, 47]])]
    [[0, 1], [2, 3]]
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, n_splits: int = 5, *, block_km: float = 10, buffer_km: float = 1, seed: int = 0) -> None:
        self.n_splits, self.block_km, self.buffer_km, self.seed = n_splits, block_km, buffer_km, seed

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training rows and the test rows of each fold."""
        source = X if groups is None else groups
        values = _named_places(source)
        if values is None:
            if np.shape(source)[1:] != (2,):
                raise InputError(
                    "BlockKFold needs coordinates: pass groups= an array of longitude and latitude, of shape "
                    f"(rows, 2); it got {np.shape(source)}"
                )
            values = check_array(source, dtype=float)
        check_consistent_length(X, values)
        places = _in_degrees(values)
        fold, buffered = deal(places, self.n_splits, self.block_km, self.buffer_km, self.seed)
        for held_out in range(self.n_splits):
            train = np.flatnonzero((fold != held_out) & ~buffered[:, held_out])
            if not len(train):
                raise InputError(f"a buffer of {self.buffer_km:g} km leaves fold {held_out} nothing to train on")
            yield train, np.flatnonzero(fold == held_out)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of folds."""
        return self.n_splits
