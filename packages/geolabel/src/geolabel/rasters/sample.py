"""Raster values and patches at sites."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import polars as pl

from geolabel.io import writers
from geolabel.rasters import pixels
from geolabel.rasters.stack import Stack
from geolabel.reading import Reader
from geolabel.support.errors import InputError, require_range
from geolabel.support.files import TABLE_SUFFIXES, check_output, whole
from geolabel.support.limits import check_memory
from geolabel.support.options import FilePath, ReadOptions, Source
from geolabel.support.parallel import slices
from geolabel.surveys import provenance


@dataclass(frozen=True)
class Samples:
    """`table` holds `survey_id`, `lon`, `lat` and, without patches, a column per band.

    `patches` has the shape (site, band, row, column). Missing values are null in one and NaN in the other.
    """

    table: pl.DataFrame
    bands: list[str]
    patches: np.ndarray | None
    summary: list[str]


def sample(
    sites: Source,
    rasters: Any,
    *,
    patch_px: int | None = None,
    threads: int | None = None,
    output: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> Samples:
    """Read the pixel under each site, or the square around it, from every band of every raster.

    Each block of a raster is read once. Scales and offsets are applied. No-data and places outside a raster
    are missing, and counted.

    Args:
        sites: The places to read at.
        rasters: A `Stack`, or whatever `Stack.open` takes. Columns are named STEM, or STEM_BAND for several bands.
        patch_px: The side of a patch, in each raster's own pixels. The site's pixel is at `patch_px // 2`.
        threads: By default, every core.
        output: A table file, or `.npz` for patches. `tighnari-model prepare` takes both.

    >>> import geolabel, numpy as np, polars as pl, rasterio, tempfile
    >>> path = tempfile.mkdtemp() + "/height.tif"
    >>> place = {"crs": "EPSG:4326", "transform": rasterio.Affine(1, 0, 8, 0, -1, 48)}
    >>> with rasterio.open(path, "w", width=2, height=1, count=1, dtype="int16", **place) as raster:
    ...     raster.write(np.array([[[400, 900]]], "int16"))
    >>> sites = pl.DataFrame({"survey_id": [1, 2], "lon": [9.5, 20.0], "lat": 47.5})
    >>> geolabel.sample(sites, path).table["height"].to_list()
    [900.0, None]
    """
    require_range("patch_px", patch_px, 1, 1024)
    stack = Stack.open(rasters, crs=options.get("crs"))
    check_output(output, sites, stack, suffixes=(".npz",) if patch_px else TABLE_SUFFIXES)
    names = stack.names if isinstance(rasters, Stack) else [layer.column for layer in stack.layers]
    if len({*names, "survey_id", "lon", "lat"}) < len(names) + 3:
        raise InputError("give rasters with different names, none of them lon or lat; NAME=FILE renames one")
    with Reader(options) as reader:
        places = reader.read(sites, "sites")
    table, size, summary = places.table.select("survey_id", "lon", "lat"), patch_px or 1, list(places.summary)
    check_memory(len(places) * len(names) * size**2 * 4, "pass fewer sites at a time")
    values = np.full((len(places), len(names), size, size), np.nan, np.float32 if patch_px else np.float64)
    locate = pixels.Locator(table["lon"].to_numpy(), table["lat"].to_numpy())
    for raster, bands, part in stack.by_raster():
        found, own = locate(raster.grid), values[:, part]
        if size == 1:
            pixels.read_values(raster, bands, found, own[:, :, 0, 0], threads)
        else:
            pixels.read_patches(raster, bands, found, own, threads)
        gaps = sum(int(np.isnan(own[rows]).any(axis=(1, 2, 3)).sum()) for rows in slices(len(own), 4096))
        name = f"{raster.path}:{raster.variable}" if raster.variable else raster.path
        summary.append(
            f"{name}: {found.outside:,} sites outside it, {gaps - found.outside:,} others with missing values"
        )
    if not patch_px:
        table = table.hstack(pl.DataFrame(values[:, :, 0, 0], names, orient="row").fill_nan(None))
    if output is not None and patch_px:
        _write_patches(output, table, names, values)
    elif output is not None:
        parameters = {"rasters": [path.name for path in stack.files]}
        writers.write([table], output, provenance("sample", parameters, sites=places.digest))
    return Samples(table, names, values if patch_px else None, summary)


def _write_patches(path: FilePath, table: pl.DataFrame, bands: list[str], values: np.ndarray) -> None:
    columns = {name: column.to_numpy() for name, column in table.to_dict().items()}
    if table["survey_id"].dtype == pl.String:
        columns["survey_id"] = columns["survey_id"].astype(str)
    with whole(path) as scratch, scratch.open("wb") as file:
        np.savez(file, values=values, bands=bands, allow_pickle=False, **columns)
