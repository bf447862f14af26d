"""The model as a scikit-learn classifier."""

import io
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import geolabel
import numpy as np
import polars as pl
from geolabel.support.errors import InputError
from geolabel.support.options import FilePath
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from tighnari_model import presets
from tighnari_model.commands.predict import Predictions, predict
from tighnari_model.commands.train import train
from tighnari_model.data.store import PLACE

_UNPLACED = {"table": {"directions": 0}, "near": {"neighbors": False}, "geography": {"buffer_km": 0}}


class SpeciesClassifier(ClassifierMixin, BaseEstimator):
    """`train` and `predict` on presence-absence surveys, with no folder to manage.

    `X` is an array or a frame of predictors. If it has point geometry, or columns named `lon` and `lat`, the model
    also uses position, neighbours and spatial folds. `y` is a vector of two classes, or a dense or sparse 0/1 matrix
    with a column for each species.

    Args:
        preset: default, paper or tiny.
        config: Settings that override the preset: a TOML file, or a mapping of its sections.
        categorical: The columns whose numbers are class codes: names or, in an array, positions.
        seed: Seeds the folds and the weights.
        threads: By default, every core.
    """

    def __init__(
        self,
        *,
        preset: str = "default",
        config: FilePath | presets.Settings | None = None,
        categorical: Sequence[str | int] = (),
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.preset, self.config, self.categorical, self.seed, self.threads = preset, config, categorical, seed, threads

    def fit(self, X: Any, y: Any) -> SpeciesClassifier:
        places, features, self.columns_ = _split(X)
        present = self._presences(y)
        if present.shape[0] != features.height:
            raise InputError(f"X has {features.height} rows, but y has {present.shape[0]}")
        self.n_features_in_, self.placed_ = np.shape(X)[1], places is not None
        settings = presets.read_settings(self.config)
        if places is None:  # then the inner folds can only be random
            settings = presets.merge(_UNPLACED, settings)
            places = _anywhere(features.height).with_columns(fold=self._random_folds(features.height, settings))
        species = geolabel.Labels(present.indptr.astype(np.int64), present.indices, pl.Series(range(present.shape[1])))
        unknown = [own for own in self.categorical if str(own) not in self.columns_]
        if unknown:
            raise InputError(f"X has no categorical column {unknown[0]!r}")
        with tempfile.TemporaryDirectory(prefix="tighnari-") as folder:
            train(
                pa=geolabel.Surveys(places.with_columns(species.column())),
                features=features,
                categorical=[f"x{self.columns_.index(str(own))}" for own in self.categorical],
                preset=self.preset,
                config=settings,
                seed=self.seed,
                threads=self.threads,
                output=folder,
            )
            self.model_ = _zipped(Path(folder))
        return self

    def _presences(self, y: Any) -> sparse.csr_array:
        self.flat_, self.sparse_output_ = np.ndim(y) == 1, sparse.issparse(y)
        if not self.flat_:
            self.classes_ = np.arange(np.shape(y)[1])
            return sparse.csr_array(y if self.sparse_output_ else np.asarray(y)) != 0
        self.classes_ = np.unique(y)
        if len(self.classes_) != 2:
            raise InputError(f"y has {len(self.classes_)} classes: give two, or a 0/1 column for each species")
        return sparse.csr_array((np.asarray(y) == self.classes_[1])[:, None])

    def _random_folds(self, count: int, settings: presets.Settings) -> np.ndarray:
        folds = presets.resolve(self.preset, settings).geography.folds
        return np.random.default_rng(self.seed).permutation(count) % folds

    def _ask(self, X: Any) -> Predictions:
        check_is_fitted(self)
        places, features, columns = _split(X)
        if sorted(columns) != sorted(self.columns_):
            raise InputError(f"X has the predictors {columns}, but the model was fitted on {self.columns_}")
        features = features.rename({f"x{at}": f"x{self.columns_.index(name)}" for at, name in enumerate(columns)})
        placed = self.placed_ and places is not None
        sites = geolabel.Surveys(places if places is not None and placed else _anywhere(features.height))
        with tempfile.TemporaryDirectory(prefix="tighnari-") as folder:
            zipfile.ZipFile(io.BytesIO(self.model_)).extractall(folder)
            return predict(
                folder,
                sites=sites,
                features={"sites": features},
                probabilities=True,
                scenario=None if placed else True,
                trust=features.columns[1:],  # a held-out region may well lie outside the training range
                threads=self.threads,
            )

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each class or species. A row with no predictor at all has NaN."""
        table = self._ask(X).probabilities
        assert table is not None
        values = np.zeros((table.height, 1 if self.flat_ else len(self.classes_)))
        for name in table.drop(*PLACE, "applicable", strict=False).columns:
            values[:, int(name)] = table[name]
        return np.hstack([1 - values, values]) if self.flat_ else values

    def predict(self, X: Any) -> Any:
        """The likelier of two classes or, for a matrix, the species with the best expected F1."""
        if self.flat_:
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        lists = self._ask(X).table["species"].fill_null([])
        offsets = np.cumsum([0, *lists.list.len()])
        species = lists.explode(empty_as_null=False).to_numpy()
        listed = sparse.csr_array((np.ones(len(species), int), species, offsets), (len(lists), len(self.classes_)))
        return listed if self.sparse_output_ else listed.toarray()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = tags.input_tags.allow_nan = True
        return tags


def _split(X: Any) -> tuple[pl.DataFrame | None, pl.DataFrame, list[str]]:
    """The places, if `X` has them; its predictors as `x0`, `x1` and so on; and their own names."""
    if getattr(X, "active_geometry_name", None):
        points = X.geometry.to_crs(4326)
        X = X.drop(columns=X.active_geometry_name).assign(lon=points.x, lat=points.y)
    if hasattr(X, "columns"):
        table = X if isinstance(X, pl.DataFrame) else pl.from_pandas(X.rename(columns=str))
    else:
        table = pl.DataFrame(np.asarray(X, float), [str(at) for at in range(np.shape(X)[1])], orient="row")
    ids, places = pl.Series("survey_id", np.arange(table.height)), None
    if {"lon", "lat"} <= set(table.columns):
        places = table.select(ids, pl.col("lon", "lat").cast(pl.Float64))
    table = table.drop(PLACE, strict=False)
    features = pl.DataFrame([ids, *(column.alias(f"x{at}") for at, column in enumerate(table))])
    return places, features, table.columns


def _anywhere(count: int) -> pl.DataFrame:
    """Made-up places, which a model without position does not use."""
    lon, lat = np.random.default_rng(0).uniform(10, 50, (2, count))
    return pl.DataFrame({"survey_id": np.arange(count), "lon": lon, "lat": lat})


def _zipped(folder: Path) -> bytes:
    """As bytes, a fitted model can be pickled and sent to other processes."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in folder.iterdir():
            archive.write(path, path.name)
    return content.getvalue()
