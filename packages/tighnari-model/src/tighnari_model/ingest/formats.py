"""One survey's patch or cube, from its file to an array of shape (channel, height, width)."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
lazy import imagecodecs
lazy import rasterio
lazy import torch
lazy from PIL import Image

_TIFFS = (".tif", ".tiff")
_JPEG_START = b"\xff\xd8\xff"
PICTURES = (*_TIFFS, ".jpg", ".jpeg", ".png")
_layouts: dict[bytes, tuple[Any, ...]] = {}


def read(paths: list[str]) -> np.ndarray:
    """The files' channels, one after another."""
    parts = [_read_cube(path) if path.endswith(".pt") else _read_picture(path) for path in paths]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Small integers are stored as they are, and everything else as float32."""
    return dtype if dtype in (np.uint8, np.int16, np.uint16) else np.dtype(np.float32)


def nodata(path: str) -> float | None:
    """The value that marks a gap, if the file names one."""
    if not path.lower().endswith(_TIFFS):
        return None
    with _open_raster(path) as raster:
        return None if raster.nodata is None or np.isnan(raster.nodata) else raster.nodata


def _read_picture(path: str) -> np.ndarray:
    if path.lower().endswith(_TIFFS):
        values = _read_tiff(path)
    else:
        with Image.open(path) as picture:
            values = np.asarray(picture.convert("RGB") if picture.mode == "P" else picture)
    if values.ndim == 2:
        return values[None]
    if values.ndim > 3:
        raise ValueError("it holds several pictures of several bands")
    return bands_first(values)


def _read_tiff(path: str) -> np.ndarray:
    """imagecodecs is several times faster than rasterio, but turns whatever is JPEG-compressed into RGBA."""
    content = Path(path).read_bytes()
    values = imagecodecs.tiff_decode(content, index=None)  # tifffile saves bands as pages
    if values.dtype == np.uint8 and values.shape[-1] == 4 and _JPEG_START in content:
        with _open_raster(path) as raster:
            return raster.read()
    return values


@contextmanager
def _open_raster(path: str) -> Iterator[Any]:
    with warnings.catch_warnings(action="ignore"), rasterio.open(path) as raster:  # it may not be georeferenced
        yield raster


def bands_first(values: np.ndarray, bands: int = 0) -> np.ndarray:
    """Pictures as (..., band, row, column), from bands first or last.

    The bands are the end that has their known number, or that lies beside a square's two axes, or the shorter end.
    """
    first, middle, last = values.shape[-3:]
    if first != last and bands in (first, last):
        already = first == bands
    elif first != last and middle in (first, last):
        already = middle == last
    else:
        already = first <= last
    return values if already else np.moveaxis(values, -1, -3)


def _read_cube(path: str) -> np.ndarray:
    """What `torch.load` reads.

    Such a file is a zip of the tensor's storage and a pickle of its layout. Torch is asked once for each
    distinct pickle, and its strides are then laid over the storage, whose checksum the zip verifies.
    """
    content = io.BytesIO(Path(path).read_bytes())
    description = storage = b""
    if zipfile.is_zipfile(content):
        with zipfile.ZipFile(content) as archive:
            root = archive.namelist()[0].partition("/")[0]
            description, storage = archive.read(f"{root}/data.pkl"), archive.read(f"{root}/data/0")
    if description in _layouts:
        shape, dtype, offset, strides = _layouts[description]
        return np.ndarray(shape, dtype, storage, offset, strides).astype(np.float32, copy=False)
    content.seek(0)
    tensor = torch.load(content, map_location="cpu", weights_only=True)
    if not isinstance(tensor, torch.Tensor) or tensor.ndim != 3:
        raise ValueError("it is not one tensor of three dimensions")
    values = tensor.detach().numpy()
    if description:
        _layouts[description] = (values.shape, values.dtype, tensor.storage_offset() * values.itemsize, values.strides)
    return values.astype(np.float32, copy=False)
