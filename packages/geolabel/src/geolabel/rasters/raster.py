"""One raster file, or one variable of a NetCDF file: where it lies, and its bands as numbers with NaN for gaps."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import rasterio
from rasterio.enums import MaskFlags

from geolabel import earth
from geolabel.rasters.cells import Grid
from geolabel.support.errors import InputError, naming

Ranges = tuple[tuple[int, int], tuple[int, int]]
"""The first row and the row after the last, then the same for columns."""
_UNDECLARED_GAPS = (-9999, -32768)
_HUGE = 1e38  # float32's limits stand for gaps, in whatever rounding
_UNREADABLE = (OSError, rasterio.errors.RasterioError)
_kept_open: WeakKeyDictionary[Raster, tuple[Any, threading.Lock]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Raster:
    """`address` is what GDAL opens: the file at `path`, or its `variable`. Bands count from 0."""

    path: Path
    address: str
    variable: str | None
    grid: Grid
    descriptions: tuple[str | None, ...]
    block_shape: tuple[int, int]
    nodata: np.ndarray
    scales: np.ndarray
    offsets: np.ndarray
    has_mask: bool

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """A dataset for this thread alone, whose cached blocks go when it closes."""
        with naming(self.path, *_UNREADABLE), rasterio.open(self.address) as dataset:
            yield dataset

    @contextmanager
    def kept_open(self) -> Iterator[Any]:
        """The dataset that threads take turns with. Neighbouring windows then share its cached blocks."""
        with naming(self.path, *_UNREADABLE):
            dataset, lock = _kept_open.get(self) or _kept_open.setdefault(
                self, (rasterio.open(self.address), threading.Lock())
            )
            with lock:
                yield dataset

    def stored(self, dataset: Any, bands: Sequence[int], ranges: Ranges) -> np.ndarray:
        """Values as the file holds them, of shape (band, row, column)."""
        return dataset.read(indexes=[band + 1 for band in bands], window=ranges, masked=self.has_mask)

    def numbers(self, stored: np.ndarray, bands: Sequence[int], dtype: Any) -> np.ndarray:
        """Stored values, with a band on each row of the first axis, scaled and with NaN for gaps."""
        numbers = np.empty(stored.shape, dtype)
        for band, values, out in zip(bands, stored, numbers, strict=True):
            gaps = np.ma.getmaskarray(values) if self.has_mask else np.zeros(values.shape, bool)
            values = np.asarray(values)
            scale, offset, nodata = self.scales[band], self.offsets[band], float(self.nodata[band])
            scaled = scale != 1 or offset != 0
            codes = [] if np.isnan(nodata) else [nodata]
            if values.dtype.kind != "u" and not (scaled and codes):  # packed values use every code
                codes += _UNDECLARED_GAPS
            with np.errstate(over="ignore", invalid="ignore"):
                for code in codes:
                    gaps |= values == code
                if values.dtype.kind == "f":
                    gaps |= np.abs(values) > _HUGE
                out[...] = values * scale + offset if scaled else values
            out[gaps] = np.nan
        return numbers


def rasters_in(path: Path, crs: object) -> list[Raster]:
    """The file's raster, or one for each of its mapped variables. `crs` stands in where it states none."""
    with naming(path, *_UNREADABLE), warnings.catch_warnings(action="ignore"), rasterio.open(path) as dataset:
        if dataset.count:
            return [_describe(dataset, path, str(path), None, crs)]
        rasters = []
        for key, address in dataset.tags(ns="SUBDATASETS").items():
            if key.endswith("_NAME"):
                with rasterio.open(address) as variable:
                    if not variable.transform.is_identity:  # unlike tables of bounds and times
                        name = address.rpartition(":")[2].rpartition("/")[2]
                        rasters.append(_describe(variable, path, address, name, crs))
        if not rasters:
            raise InputError("it holds no bands on an even grid")
        return rasters


def _describe(dataset: Any, path: Path, address: str, variable: str | None, crs: object) -> Raster:
    if dataset.transform.is_identity or dataset.transform.is_degenerate:
        raise InputError("it does not state its CRS and where its pixels lie, so it is a picture and not a map")
    if any("complex" in dtype for dtype in dataset.dtypes):
        raise InputError("it holds complex numbers")
    return Raster(
        path,
        address,
        variable,
        Grid(_crs_of(dataset, crs), dataset.transform, dataset.shape),
        dataset.descriptions,
        dataset.block_shapes[0],
        np.array(dataset.nodatavals, float),
        np.array(dataset.scales),
        np.array(dataset.offsets),
        any(MaskFlags.per_dataset in flags for flags in dataset.mask_flag_enums),
    )


def _crs_of(dataset: Any, fallback: object) -> Any:
    units = {value.lower().replace("degrees", "degree") for key, value in dataset.tags().items() if "#units" in key}
    stated = earth.parse_crs(dataset.crs.to_wkt()) if dataset.crs else None
    if stated is not None and not stated.is_engineering:
        crs = stated
    elif {"degree_east", "degree_north"} <= units and not dataset.tags(ns="GEOLOCATION"):  # the CF conventions
        crs = earth.parse_crs(earth.WGS84)
    elif fallback is None:
        raise InputError("it does not state its CRS: pass --crs, such as --crs EPSG:4326")
    else:
        crs = earth.parse_crs(fallback)
    if crs.is_geographic and abs(dataset.bounds.top + dataset.bounds.bottom) / 2 > 90:
        raise InputError(f"its CRS, {crs.name}, is in degrees, but its coordinates are not")
    return earth.parse_crs(earth.WGS84) if earth.same_crs(crs, earth.WGS84) else crs
