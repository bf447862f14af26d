"""Tables to Parquet, CSV, GeoPackage and GeoJSON."""

import json
import re
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow.parquet as pq
lazy import geopandas
lazy import pyogrio

from geolabel.earth import WGS84
from geolabel.io import lists
from geolabel.support.errors import InputError
from geolabel.support.files import check_output, whole
from geolabel.support.options import FilePath

FORMAT_VERSION = 1
METADATA_KEY = "geolabel"
Shapes = Callable[[pl.DataFrame], np.ndarray]


def write(
    chunks: Iterable[pl.DataFrame], path: FilePath, provenance: dict[str, Any], shapes: Shapes | None = None
) -> None:
    """Write consecutive chunks of one table. `shapes` replaces the points of a GIS file."""
    check_output(path)
    with whole(path) as scratch:
        suffix = scratch.suffix.lower()
        if suffix == ".parquet":
            _write_parquet(chunks, scratch, provenance)
        elif suffix == ".csv":
            _write_csv(chunks, scratch)
        else:
            table = pl.concat(chunks)
            if not {"lon", "lat"} <= set(table.columns):
                raise InputError(f"{path}: the table has no longitude and latitude; write .csv or .parquet")
            _write_vector(geo_frame(_with_lists_joined(table), shapes), scratch)


def _with_lists_joined(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(lists.join(column) for column in table if column.dtype == pl.List)


def _write_csv(chunks: Iterable[pl.DataFrame], path: Path) -> None:
    chunks = iter(chunks)
    first = next(chunks)
    if pl.List in first.dtypes:  # how lists are joined depends on all of them
        first = pl.concat([first, *chunks])
    texts = [name for name, dtype in first.schema.items() if dtype in (pl.String, pl.List(pl.String))]
    with path.open("wb") as file:
        for chunk in chain([first], chunks):
            table = _with_lists_joined(chunk)
            table = table.with_columns(lists.defuse(table[name]) for name in texts)
            table.columns = lists.defuse(pl.Series(table.columns)).to_list()
            table.write_csv(file, include_header=chunk is first)


def geo_frame(table: pl.DataFrame, shapes: Shapes | None = None) -> geopandas.GeoDataFrame:
    """The table with WGS84 geometry."""
    geometry = shapes(table) if shapes else geopandas.points_from_xy(table["lon"], table["lat"])
    frame = table.to_pandas()
    for column in table:
        if column.dtype.is_integer() and column.has_nulls():
            frame[column.name] = column.to_pandas(use_pyarrow_extension_array=True).astype("Int64")
    return geopandas.GeoDataFrame(frame, geometry=geometry, crs=WGS84)


def _write_vector(frame: geopandas.GeoDataFrame, path: Path) -> None:
    # A GeoPackage otherwise holds the time of writing. Version 1.2 opens without warnings in older GIS.
    pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": "2000-01-01T00:00:00.000Z"})
    options = {"VERSION": "1.2"} if path.suffix.lower() == ".gpkg" else {"SIGNIFICANT_FIGURES": "17"}
    try:
        pyogrio.write_dataframe(frame, path, layer=re.sub(r"^(?:\W+|gpkg)", "_", path.stem), **options)
        # A GeoPackage is finished on closing, and GDAL takes back in silence what it then fails to write.
        if path.suffix.lower() == ".gpkg" and len(frame):
            written = pyogrio.read_info(path)
            if written["features"] != len(frame) or not written["capabilities"]["fast_spatial_filter"]:
                raise pyogrio.errors.DataSourceError("it was left unfinished")
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(f"cannot write {path.name}; check that the disk has space: {error}") from error
    finally:
        pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": None})


def _write_parquet(chunks: Iterable[pl.DataFrame], path: Path, provenance: dict[str, Any]) -> None:
    tables = (chunk.rechunk().to_arrow() for chunk in chunks)
    first = next(tables)
    metadata = {METADATA_KEY: json.dumps({**provenance, "format_version": FORMAT_VERSION}, default=str)}
    repetitive: Any = ["species.list.element", "share.list.element", "partition", "year", "n_merged", "nearest_id"]
    with pq.ParquetWriter(
        path,
        first.schema.with_metadata(metadata),
        use_dictionary=repetitive,
        write_statistics=["survey_id", "primary_id"],
        write_batch_size=16384,
    ) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def read_provenance(path: FilePath) -> dict[str, Any]:
    """What a Parquet file says of its origin: nothing, unless geolabel wrote it."""
    found = json.loads(pl.read_parquet_metadata(Path(path)).get(METADATA_KEY, "{}"))
    if found.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"its format version {found['format_version']} needs a newer geolabel")
    return found


def write_table(
    table: pl.DataFrame | Iterable[pl.DataFrame], path: FilePath, provenance: dict[str, Any] | None = None
) -> None:
    """Save any table, or its consecutive chunks, as `.parquet` or `.csv` or, with `lon` and `lat`, as a GIS file."""
    write([table] if isinstance(table, pl.DataFrame) else table, path, provenance or {})
