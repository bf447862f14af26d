"""The GeoTIFFs of one time, and what is added up while they are written."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import geolabel
import numpy as np
import polars as pl
from geolabel import Grid
from geolabel.support.parallel import thread_count

from tighnari_model.mapping.preview import Preview
from tighnari_model.mapping.windows import Painted, Painter
from tighnari_model.query import Oddities

FILES = ["probability.tif", "range.tif", "uncertainty.tif", "richness.tif", "applicability.tif"]
_SCALE = 1e-4
_NO_VALUE, _NO_FLAG = 65535, 255


class Sheet:
    """The files stay open until `stack` closes."""

    def __init__(self, folder: Path, grid: Grid, painter: Painter, stack: ExitStack) -> None:
        self.folder, self.grid, self.stack = folder, grid, stack
        self.names = painter.model.vocabulary.to_list()
        self.thresholds = painter.ensemble.thresholds
        self.has_plots = painter.model.folder.has("pa")
        self.threads = thread_count(None)  # asked now, before the windows share them out
        self.writers: dict[str, Callable] = {}
        self.oddities = Oddities()
        self.preview = Preview(grid, len(self.names) + 2)
        """The species, then richness, and last the share that is not applicable."""

    def add(self, painted: Painted) -> np.ndarray | None:
        """Write a window, and return the mask (row, species) of the ranges."""
        self.oddities.add(painted.oddities)
        stored = _stored(painted.values)
        self._write("probability", painted, stored, self.names)
        if painted.spread is not None:
            self._write("uncertainty", painted, _stored(painted.spread), self.names)
        in_range = None if self.thresholds is None else stored >= (self.thresholds / _SCALE).astype(np.float32)
        if in_range is not None:
            self._write("range", painted, in_range.view(np.uint8), self.names)
        counted = painted.values if self.has_plots or in_range is None else in_range
        richness = counted.sum(axis=1, dtype=np.float32, keepdims=True)
        self._write("richness", painted, richness, ["richness"])
        inapplicable = np.zeros_like(richness)
        if painted.applicable is not None:
            self._write("applicability", painted, painted.applicable[:, None].astype(np.uint8), ["applicable"])
            inapplicable[~painted.applicable] = 1
        self.preview.add(painted, np.hstack([painted.values, richness, inapplicable]))
        return in_range

    def _write(self, name: str, painted: Painted, by_row: np.ndarray, bands: list) -> None:
        nodata = {"uint16": _NO_VALUE, "uint8": _NO_FLAG, "float32": np.nan}[by_row.dtype.name]
        if name not in self.writers:
            scale = _SCALE if by_row.dtype == np.uint16 else None
            path = self.folder / f"{name}.tif"
            raster = geolabel.write_raster(
                path, self.grid, bands, dtype=by_row.dtype, nodata=nodata, scale=scale, threads=self.threads
            )
            self.writers[name] = self.stack.enter_context(raster)
        self.writers[name](painted.window, painted.bands(by_row, nodata))


def _stored(values: np.ndarray) -> np.ndarray:
    return np.rint(values / _SCALE, out=np.empty(values.shape, np.uint16), casting="unsafe")


class Areas:
    """The km² of each species' range: now and, with a future, then and in both."""

    def __init__(self, grid: Grid, species: int) -> None:
        self.grid = grid
        self.now, self.future, self.kept = np.zeros((3, species))

    def add(self, now: Painted, range_now: np.ndarray, future: Painted, range_future: np.ndarray) -> None:
        """Count the cells that have data at both times."""
        cells, in_now, in_future = np.intersect1d(now.cells, future.cells, assume_unique=True, return_indices=True)
        pairs, pair_of = np.unique(now.row_of[in_now] << 32 | future.row_of[in_future], return_inverse=True)
        km2 = np.bincount(pair_of, self.grid.cell_km2(now.window)[cells], len(pairs))
        before, after = range_now[pairs >> 32], range_future[pairs & 0xFFFFFFFF]
        for total, mask in (self.now, before), (self.future, after), (self.kept, before & after):
            total += np.einsum("r,rs->s", km2, mask)

    def table(self, species: pl.Series) -> pl.DataFrame:
        km2 = {
            "km2_now": self.now,
            "km2_future": self.future,
            "km2_lost": self.now - self.kept,
            "km2_gained": self.future - self.kept,
        }
        return species.to_frame().with_columns(**{name: own.round(3) + 0.0 for name, own in km2.items()})
