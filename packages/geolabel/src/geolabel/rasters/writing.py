"""Writing a GeoTIFF window by window."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import rasterio
from rasterio.windows import Window

from geolabel.rasters.cells import TILE, Grid
from geolabel.support.errors import require_range
from geolabel.support.files import whole
from geolabel.support.options import FilePath
from geolabel.support.parallel import thread_count

_CACHE_BYTES = 256 << 20  # GDAL otherwise keeps written tiles until they fill a twentieth of the memory


@contextmanager
def write_raster(
    path: FilePath,
    grid: Grid,
    bands: Sequence[object],
    *,
    dtype: Any,
    nodata: float | None,
    scale: float | None = None,
    software: str | None = None,
    threads: int | None = None,
) -> Iterator[Callable[[Window, np.ndarray], None]]:
    """Yield `write(window, values)`, for values of shape (bands, rows, columns). The file appears whole or not at all.

    Args:
        path: The GeoTIFF. It is tiled and compressed, and tiles that are never written take no space.
        grid: Its cells. Writing is fastest in `grid.windows`.
        bands: The bands' names.
        dtype: The type that values are given and stored in.
        nodata: The value of cells that have none, or are never written.
        scale: What readers multiply the stored values by.
        software: The program to name in the file's tags.
        threads: For compression. By default, every core.

    >>> import geolabel, numpy as np, tempfile
    >>> grid, path = geolabel.Grid.of_sites([8, 9], [47, 48]), tempfile.mkdtemp() + "/map.tif"
    >>> with geolabel.write_raster(path, grid, ["oak"], dtype="uint8", nodata=255, scale=0.5) as write:
    ...     write(grid.whole, np.array([[[0, 1], [2, 255]]], "uint8"))
    >>> geolabel.Stack.open(path).at([9, 9], [48, 47]).tolist()
    [[0.5], [nan]]
    """
    require_range("the number of bands in a GeoTIFF", len(bands), 1, 65535)
    dtype = np.dtype(dtype)
    profile = {
        "driver": "GTiff",
        "height": grid.shape[0],
        "width": grid.shape[1],
        "count": len(bands),
        "dtype": dtype.name,
        "nodata": nodata,
        "crs": grid.crs.to_wkt(),
        "transform": grid.transform,
        "tiled": True,
        "blockxsize": TILE,
        "blockysize": TILE,
        "interleave": "band",
        "photometric": "minisblack",  # three or four species are not colours
        "compress": "deflate",
        "zlevel": 1,
        "predictor": 3 if dtype.kind == "f" else 2,
        "sparse_ok": True,
        "bigtiff": "if_safer",
        "num_threads": thread_count(threads),
    }
    cache = {} if "GDAL_CACHEMAX" in os.environ else {"GDAL_CACHEMAX": _CACHE_BYTES}
    turn = threading.Lock()
    with whole(path) as scratch, rasterio.Env(**cache), rasterio.open(scratch, "w", **profile) as dataset:
        dataset.descriptions = [str(band) for band in bands]
        if software is not None:
            dataset.update_tags(TIFFTAG_SOFTWARE=software)
        if scale is not None:
            dataset.scales = [scale] * len(bands)

        def write(window: Window, values: np.ndarray) -> None:
            shape = (len(bands), window.height, window.width)
            if values.shape != shape or values.dtype != dtype:  # rasterio would stretch and cast them
                raise ValueError(f"expected {dtype} values of shape {shape}, not {values.dtype} of {values.shape}")
            with turn:
                dataset.write(values, window=window)

        yield write
