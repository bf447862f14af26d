"""Cubes and patches in `.npz` files."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
import polars as pl
from geolabel.support.errors import InputError, listing, naming
from geolabel.support.limits import check_memory, check_zip

from tighnari_model.data.store import IMAGE
from tighnari_model.ingest import formats
from tighnari_model.ingest.pending import Pending, distinct_ids


def cubes(path: Path, name: str, set_name: str | None) -> Pending:
    """An `.npz` file with `survey_id` and `values`, and perhaps `lon`, `lat` and `bands`."""
    with naming(path, OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        return _pending(_load(path), name, set_name)


def patches(path: Path, set_name: str | None) -> Pending:
    """Like `cubes`, but the bands may come first or last."""
    with naming(path, OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        content = _load(path)
        content["values"] = formats.bands_first(content["values"], len(content.get("bands", ())))
        return _pending(content, IMAGE, set_name)


def _load(path: Path) -> dict[str, np.ndarray]:
    check_zip(path)
    with np.load(path, allow_pickle=False) as file:
        if not {"survey_id", "values"} <= set(file):
            raise InputError(f"it must hold survey_id and values, not {listing(list(file))}")
        check_memory(file.zip.getinfo("values.npy").file_size, "split it into several files")
        try:
            content = {name: file[name] for name in ("survey_id", "values", "lon", "lat", "bands") if name in file}
        except ValueError as error:  # pandas holds text as objects, which NumPy would pickle
            raise InputError(f"{error}; save text as numpy.array(ids, dtype=str)") from None
    values, ids = content["values"], content["survey_id"]
    if values.ndim != 4 or ids.shape != values.shape[:1] or not values.size or values.dtype.kind not in "iufb":
        raise InputError(
            f"values must be numbers of shape (survey, channel, height, width) for {ids.size} surveys, "
            f"not {values.shape}"
        )
    return content


def _pending(content: dict[str, np.ndarray], name: str, set_name: str | None) -> Pending:
    written, values = content["survey_id"], content["values"]
    ids = distinct_ids(pl.Series(written.astype(str) if written.dtype.kind == "S" else written))
    values = np.ascontiguousarray(values, formats.stored_type(values.dtype))
    empty = np.isnan(np.fmax.reduce(values.reshape(len(values), -1), axis=1))  # as at a site outside the raster
    index = pl.DataFrame(ids.scatter(np.flatnonzero(empty), None))
    if "lon" in content and "lat" in content:
        index = index.with_columns(lon=content["lon"].astype(float), lat=content["lat"].astype(float))
    bands = content["bands"].astype(str).tolist() if "bands" in content else None
    if bands is not None and len(bands) != values.shape[1]:
        raise InputError(f"it names {len(bands)} bands, but its values have {values.shape[1]}")
    return Pending(name, set_name, index, values, bands=bands)
