"""A sample of the training surveys with their predictors, against which new sites are judged."""

from dataclasses import dataclass
from functools import cached_property

import geolabel
import numpy as np
import polars as pl

from tighnari_model import geography
from tighnari_model.data.features import Features
from tighnari_model.data.tables import read_table, thin
from tighnari_model.model_folder import ModelFolder

FILE = "predictors.parquet"
_MOST_ROWS_OF_A_SET = 20_000
_MOST_PREDICTORS = 12  # in more dimensions, the nearest survey is slow to find and says little
_LEAST_WEIGHT = 0.25


@dataclass(frozen=True)
class Reference:
    """`places` has `lon`, `lat` and `fold`, and `table` the same rows of `Features.table`."""

    folder: ModelFolder
    places: pl.DataFrame
    table: np.ndarray

    @classmethod
    def of(cls, folder: ModelFolder, features: Features) -> Reference:
        places, rows = [], []
        for name, surveys in folder.sampled_sets.items():
            own = thin(np.arange(len(surveys)), _MOST_ROWS_OF_A_SET)
            table = pl.DataFrame(surveys.take(own))
            if "fold" not in table.columns or name not in (folder.lead_name, "background"):
                table = geography.with_nearest_fold(table, pl.DataFrame(folder.lead))
            places.append(table.select("lon", "lat", "fold"))
            rows.append(folder.training_rows(name, None)[own])
        return cls(folder, pl.concat(places), features.table[np.concatenate(rows)])

    def save(self) -> None:
        inputs = pl.DataFrame({str(number): column for number, column in enumerate(self.table.T)})
        geolabel.write_table(self.places.hstack(inputs), self.folder.path / FILE)

    @classmethod
    def load(cls, folder: ModelFolder) -> Reference | None:
        """None for an exported model, and for format version 1."""
        if FILE not in folder.manifest["files"]:
            return None
        saved = pl.DataFrame(read_table(folder.path / FILE))
        return cls(folder, saved.select("lon", "lat", "fold"), saved.drop("lon", "lat", "fold").to_numpy(order="c"))

    @cached_property
    def _weights(self) -> np.ndarray:
        """A loss of skill grows with the square of a predictor's effect. A weak one still counts where it is novel."""
        importance = self.folder.manifest["importance"]
        effects = np.sqrt(np.clip([importance.get(name) or 0 for name in self.folder.schema.columns], 1e-9, None))
        weights = np.maximum(effects / effects.max(initial=1e-9), _LEAST_WEIGHT)
        named = self.table[:, : len(weights)]
        weights[np.fmax.reduce(named, axis=0) <= np.fmin.reduce(named, axis=0)] = 0
        weights[np.argsort(-effects * (weights > 0), kind="stable")[_MOST_PREDICTORS:]] = 0
        return weights

    @cached_property
    def _area(self) -> geolabel.Applicability | None:
        schema = self.folder.schema
        if not self._weights.any():
            return None
        named = self.table[:, : len(schema.columns)]
        classes = range(len(schema.numeric), len(schema.columns))
        folds = self.places["fold"].to_numpy()
        return geolabel.Applicability(named, weights=self._weights, folds=folds, categorical=classes)

    def applicable(self, features: Features) -> np.ndarray | None:
        """A mask of the sites whose predictors are like those trained on. None if the model has no such columns."""
        return None if self._area is None else self._area.applicable(features.named)
