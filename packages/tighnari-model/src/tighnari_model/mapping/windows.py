"""A model's answers over a grid, a window at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from geolabel.support.parallel import slices
from rasterio.windows import Window

from tighnari_model.ensemble import Ensemble
from tighnari_model.hardware import side_by_side
from tighnari_model.mapping.cells import Canvas
from tighnari_model.model import Model
from tighnari_model.model_folder import Outlook
from tighnari_model.query import Oddities

_MOST_CELLS, _MOST_VALUES = 1 << 16, 1 << 24
_LEAST_CELLS, _LEAST_WINDOWS = 1 << 13, 24  # so that a small map keeps every worker busy
_CELLS_IN_THE_CACHE = 1024


@dataclass(frozen=True)
class Painted:
    """The answers in a window. Its cell `cells[i]` has row `row_of[i]` of the arrays, which are (row, species)."""

    window: Window
    cells: np.ndarray
    row_of: np.ndarray
    values: np.ndarray
    spread: np.ndarray | None
    applicable: np.ndarray | None
    oddities: Oddities

    def bands(self, by_row: np.ndarray, nodata: float) -> np.ndarray:
        """An array (row, band) as (band, window row, window column)."""
        padded = np.vstack([by_row, np.full(by_row.shape[1], nodata, by_row.dtype)])
        row_at = np.full(self.window.height * self.window.width, len(by_row))
        row_at[self.cells] = self.row_of
        bands = np.empty((by_row.shape[1], len(row_at)), by_row.dtype)
        for cells in slices(len(row_at), _CELLS_IN_THE_CACHE):
            bands[:, cells] = padded[row_at[cells]].T
        return bands.reshape(-1, self.window.height, self.window.width)


@dataclass(frozen=True)
class Painter:
    model: Model
    ensemble: Ensemble
    outlook: Outlook
    uncertainty: bool = False

    def windows(self, canvas: Canvas) -> list[Window]:
        cells = max(math.prod(canvas.grid.shape) // _LEAST_WINDOWS, _LEAST_CELLS)
        return canvas.grid.windows(min(cells, _MOST_CELLS, _MOST_VALUES // len(self.model.species)))

    def paint(self, canvas: Canvas, window: Window) -> Painted | None:
        """None if no cell of the window has predictors."""
        found = canvas.cells(window, share_alike=self.outlook == "environment")
        if not len(found.cells):
            return None
        sites = self.model.sites(found.places, found.features, self.outlook)
        answers = list(self.model.answers(self.ensemble, sites, lists=False, spread=self.uncertainty))
        values = np.vstack([answer.values for answer in answers])
        spread = np.vstack([own.spread for own in answers if own.spread is not None]) if self.uncertainty else None
        applicable = self.model.applicable(found.features)

        oddities = Oddities(answered=len(found.cells))
        if applicable is not None:
            oddities.inapplicable = int((~applicable[found.row_of]).sum())
        if found.features.unseen_classes():
            oddities.unseen_classes.update(found.features.take(found.row_of).unseen_classes())
        return Painted(window, found.cells, found.row_of, values, spread, applicable, oddities)

    def paint_all(self, canvases: list[Canvas]) -> Iterator[list[Painted | None]]:
        """For each window, its answers on each of several canvases that share a grid."""

        def paint_each(window: Window) -> list[Painted | None]:
            return [self.paint(canvas, window) for canvas in canvases]

        return side_by_side(paint_each, self.windows(canvases[0]), "Mapping", alone=not self.model.hardware.cpu)
