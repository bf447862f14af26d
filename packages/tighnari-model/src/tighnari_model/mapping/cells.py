"""The cells of a map that have predictors: from rasters, or from sites on a grid."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl
from geolabel import Grid, Stack
from geolabel.support.errors import InputError
from rasterio.windows import Window

from tighnari_model.data.features import Features
from tighnari_model.data.store import Store
from tighnari_model.ingest.predictors import Predictors
from tighnari_model.model import Model
from tighnari_model.query import Query, check_sample

_CHECKED_CELLS = 20_000


@dataclass(frozen=True)
class Cells:
    """Some `cells` of a window, by their flat positions. Cell i is row `row_of[i]` of `places` and `features`."""

    cells: np.ndarray
    row_of: np.ndarray
    places: pl.DataFrame
    features: Features


class Canvas(Protocol):
    @property
    def grid(self) -> Grid: ...

    def cells(self, window: Window, *, share_alike: bool) -> Cells:
        """If `share_alike`, cells with the same predictors may share a row."""


@dataclass(frozen=True)
class RasterCanvas:
    model: Model
    predictors: Predictors
    grid: Grid

    @property
    def rasters(self) -> Stack:
        assert self.predictors.rasters is not None
        return self.predictors.rasters

    def _have_data(self, values: np.ndarray) -> np.ndarray:
        """A cell needs half of its layers, and one of the finest, which draw the coast."""
        known, finest = np.isfinite(values), self.rasters.finest
        are_finest = [layer.raster.grid == finest for layer in self.rasters.layers]
        return (2 * known.sum(axis=1) >= known.shape[1]) & known[:, are_finest].any(axis=1)

    def _sites(self, lon: np.ndarray, lat: np.ndarray, values: np.ndarray) -> tuple[pl.DataFrame, Store]:
        places = pl.DataFrame({"survey_id": np.arange(-len(lon), 0), "lon": lon, "lat": lat})
        return places, Store([self.predictors.raster_source("sites", places["survey_id"], values)])

    def cells(self, window: Window, *, share_alike: bool) -> Cells:
        values = self.rasters.read(self.grid, window)
        usable = self._have_data(values)
        if usable.any():
            usable &= self.grid.inside(window)
        kept = cells = np.flatnonzero(usable)
        row_of = np.arange(len(cells))
        if share_alike and len(cells):  # coarse layers repeat their values in many cells
            hashes = pl.DataFrame(values[cells], orient="row").hash_rows().to_numpy()
            _, first, row_of = np.unique(hashes, return_index=True, return_inverse=True)
            kept = cells[first]
        lon, lat = self.grid.centres(window) if len(cells) else np.empty((2, 0))
        places, store = self._sites(lon[kept], lat[kept], values[kept])
        return Cells(cells, row_of, places, Features.of(store, {"sites": places.to_arrow()}, self.model.folder.schema))

    def check(self, trust: Collection[str]) -> dict[str, float]:
        """Refuse rasters that cannot be the model's, and return the layers that show another time."""
        lon, lat = self._sample()
        places, store = self._sites(lon, lat, self.rasters.at(lon, lat))
        return check_sample(self.model, places, store, "sites", self.predictors, trust)

    def _sample(self) -> np.ndarray:
        """The longitudes and latitudes of some cells that have any data."""
        rng = np.random.default_rng(0)
        windows, found = self.grid.windows(1 << 16), [np.empty((2, 0))]
        for number in rng.permutation(len(windows)):
            window = windows[number]
            has_data = np.isfinite(self.rasters.read(self.grid, window)).any(axis=1)
            cells = np.flatnonzero(has_data & self.grid.inside(window) if has_data.any() else has_data)
            if len(cells):
                chosen = rng.permutation(cells)[: _CHECKED_CELLS // min(len(windows), 20)]
                found.append(np.array(self.grid.centres(window))[:, chosen])
            if len(found) > 20:
                break
        if len(found) == 1:
            raise InputError("no cell of the map has data: check --area, and the rasters' CRS")
        return np.hstack(found)


class SiteCanvas:
    def __init__(self, query: Query) -> None:
        lon, lat = query.places.select("lon", "lat").to_numpy().T
        self.query, self.grid = query, Grid.of_sites(lon, lat)
        self.row, self.column = (np.floor(own).astype(np.int64) for own in self.grid.pixels(lon, lat))

    def cells(self, window: Window, *, share_alike: bool) -> Cells:
        row, column = self.row - window.row_off, self.column - window.col_off
        sites = np.flatnonzero((row >= 0) & (row < window.height) & (column >= 0) & (column < window.width))
        features = self.query.features(sites)
        usable = np.flatnonzero(features.has_predictors)
        sites = sites[usable]
        cells = row[sites] * window.width + column[sites]
        return Cells(cells, np.arange(len(sites)), self.query.places[sites], features.take(usable))
