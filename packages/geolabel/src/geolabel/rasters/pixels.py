"""Reading one raster at many places, with each of its blocks read once."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rasterio.windows import Window

from geolabel import earth
from geolabel.labels import run_starts
from geolabel.rasters.cells import Grid
from geolabel.rasters.raster import Ranges, Raster
from geolabel.support.parallel import imap, slices, thread_count

_WINDOW_PIXELS = 1 << 16
_BATCH_VALUES = 1 << 20  # opening a file on a new thread takes as long as reading so many


class Places:
    """The pixels of a grid under some sites. `sites` numbers those that lie on it."""

    def __init__(self, grid: Grid, x: np.ndarray, y: np.ndarray) -> None:
        row, column = grid.pixels_of_xy(x, y)
        on_grid = (row >= 0) & (row < grid.shape[0]) & (column >= 0) & (column < grid.shape[1])
        self.sites = np.flatnonzero(on_grid)
        self.outside = len(x) - len(self.sites)
        if self.outside:
            row, column = row[self.sites], column[self.sites]
        self.rows, self.columns = row.astype(np.int64), column.astype(np.int64)


class Locator:
    """Finds sites on one grid after another. It reprojects them once for each CRS."""

    def __init__(self, lon: np.ndarray, lat: np.ndarray) -> None:
        self.lon, self.lat = lon, lat
        self._xy: dict[Any, tuple[np.ndarray, np.ndarray]] = {}
        self._last: tuple[Grid, Places] | None = None

    def __call__(self, grid: Grid) -> Places:
        if self._last is None or self._last[0] != grid:
            if grid.crs not in self._xy:
                self._xy[grid.crs] = earth.reproject(self.lon, self.lat, earth.WGS84, grid.crs)
            self._last = grid, Places(grid, *self._xy[grid.crs])
        return self._last[1]


def read_values(
    raster: Raster, bands: Sequence[int], places: Places, out: np.ndarray, threads: int | None, *, again: bool = False
) -> None:
    """Fill `out` (site, band) where the sites lie on the raster. If more will be read `again`, it stays open."""
    if not len(places.sites):
        return

    def read(dataset: Any, group: Any) -> None:
        rows, columns = places.rows[group], places.columns[group]
        (top, _), (left, right) = ranges = _span(rows, columns)
        stored = raster.stored(dataset, bands, ranges).reshape(len(bands), -1)
        pixel = (rows - top) * (right - left) + (columns - left)
        if len(pixel) > stored.shape[1]:  # convert whichever are fewer, the pixels or the sites
            values = np.ascontiguousarray(raster.numbers(stored, bands, out.dtype).T).take(pixel, axis=0)
        else:
            values = raster.numbers(stored.take(pixel, axis=1), bands, out.dtype).T
        out[places.sites[group] if places.outside else group] = values

    (top, bottom), (left, right) = _span(places.rows, places.columns)
    if (bottom - top) * (right - left) <= max(min(4 * len(places.sites), 64 * _WINDOW_PIXELS), _WINDOW_PIXELS):
        groups: Sequence[Any] = [slice(None)]
    else:
        height, width = _window_shape(raster)
        _, groups = _grouped(places.rows // height * raster.grid.shape[1] + places.columns // width)
    if again:
        with raster.kept_open() as dataset:
            for group in groups:
                read(dataset, group)
    else:
        _in_batches(raster, read, groups, threads)


def read_aligned(raster: Raster, bands: Sequence[int], grid: Grid, window: Window, out: np.ndarray) -> bool:
    """Fill `out` (cell, band) if the window's cells are all pixels of the raster, and tell whether they are."""
    shift = ~raster.grid.transform @ grid.transform
    (top, bottom), (left, right) = window.toranges()
    corners = np.array([(left, top), (right, top), (left, bottom), (right, bottom)])
    pixels = np.array([shift @ tuple(corner) for corner in corners.tolist()])
    wanted = (corners + np.rint(pixels[0] - corners[0])).astype(int)
    (left, top), *_, (right, bottom) = wanted.tolist()
    rows, columns = raster.grid.shape
    if np.abs(pixels - wanted).max() > 0.25 or top < 0 or left < 0 or bottom > rows or right > columns:
        return False
    with raster.kept_open() as dataset:
        stored = raster.stored(dataset, bands, ((top, bottom), (left, right)))
    out[:] = raster.numbers(stored.reshape(len(bands), -1), bands, out.dtype).T
    return True


def read_patches(raster: Raster, bands: Sequence[int], places: Places, out: np.ndarray, threads: int | None) -> None:
    """Fill `out` (site, band, row, column) with the square around each site's pixel."""
    size, (rows, columns) = out.shape[-1], raster.grid.shape
    sites, tops, lefts = places.sites, places.rows - size // 2, places.columns - size // 2
    if raster.grid.wraps:  # a patch across the seam is read again, a turn of the Earth away
        west, east = np.flatnonzero(lefts < 0), np.flatnonzero(lefts + size > columns)
        again = np.concatenate([west, east])
        sites, tops = np.append(sites, sites[again]), np.append(tops, tops[again])
        lefts = np.concatenate([lefts, lefts[west] + columns, lefts[east] - columns])
    height, width = _window_shape(raster)
    first_down, last_down = np.maximum(tops, 0) // height, np.minimum(tops + size - 1, rows - 1) // height
    first_across, last_across = np.maximum(lefts, 0) // width, np.minimum(lefts + size - 1, columns - 1) // width
    met_windows, met_patches = [], []
    for down, across in np.ndindex((size - 1) // height + 2, (size - 1) // width + 2):
        meets = np.flatnonzero((first_down + down <= last_down) & (first_across + across <= last_across))
        met_windows.append((first_down[meets] + down) * columns + first_across[meets] + across)
        met_patches.append(meets)
    patches = np.concatenate(met_patches)

    def read(dataset: Any, item: tuple[int, np.ndarray]) -> None:
        window, group = item
        top, left = window // columns * height, window % columns * width
        bottom, right = min(top + height, rows), min(left + width, columns)
        block = raster.numbers(raster.stored(dataset, bands, ((top, bottom), (left, right))), bands, out.dtype)
        own = patches[group]
        for site, row, column in zip(sites[own].tolist(), tops[own].tolist(), lefts[own].tolist(), strict=True):
            patch_rows, block_rows = _overlap(row, size, top, bottom)
            patch_columns, block_columns = _overlap(column, size, left, right)
            out[site, :, patch_rows, patch_columns] = block[:, block_rows, block_columns]

    _in_batches(raster, read, list(zip(*_grouped(np.concatenate(met_windows)), strict=True)), threads)


def _overlap(start: int, size: int, low: int, high: int) -> tuple[slice, slice]:
    """Where a patch meets a window, along one axis: within the patch, and within the window."""
    first, last = max(start, low), min(start + size, high)
    return slice(first - start, last - start), slice(first - low, last - low)


def _span(rows: np.ndarray, columns: np.ndarray) -> Ranges:
    return (int(rows.min()), int(rows.max()) + 1), (int(columns.min()), int(columns.max()) + 1)


def _window_shape(raster: Raster) -> tuple[int, int]:
    """Whole blocks, and enough of them to be worth a call."""
    height, width = raster.block_shape
    return height * max(_WINDOW_PIXELS // (height * width), 1), width


def _grouped(keys: np.ndarray) -> tuple[list[int], list[np.ndarray]]:
    """The distinct keys in order, and where each occurs."""
    order = np.argsort(keys)
    ascending = keys[order]
    starts = np.flatnonzero(run_starts(ascending))
    return ascending[starts].tolist(), np.split(order, starts)[1:]


def _in_batches(raster: Raster, read: Callable[[Any, Any], None], items: Sequence[Any], threads: int | None) -> None:
    def batch(part: slice) -> None:
        with raster.opened() as dataset:
            for item in items[part]:
                read(dataset, item)

    least = _BATCH_VALUES // (math.prod(_window_shape(raster)) * len(raster.descriptions))
    size = min(max(len(items) // (8 * thread_count(threads)) + 1, least), 256)
    list(imap(batch, slices(len(items), size), threads, f"Sampling {raster.path.name}"))
