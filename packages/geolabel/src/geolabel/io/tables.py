"""Any file or frame, as named columns that are parsed on request."""

import json
import logging
import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import polars as pl
import pyarrow as pa

from geolabel.earth import WGS84
from geolabel.io import archives, delimited, lists
from geolabel.io.columns import header_score
from geolabel.io.writers import read_provenance
from geolabel.support.errors import InputError, listing, name_of, naming
from geolabel.support.limits import check_memory, check_size, check_zip
from geolabel.support.options import ReadOptions, Source

_UNREADABLE = (
    OSError,
    EOFError,
    UnicodeError,
    RuntimeError,  # GDAL's errors, and encrypted archives
    ParseError,
    zipfile.BadZipFile,
    zlib.error,
    pa.ArrowException,
    pl.exceptions.PolarsError,
)
VECTOR_SUFFIXES = (".gpkg", ".shp", ".geojson", ".json", ".fgb")
_BYTES_PER_ROW = 250  # the peak while aggregating, measured


@dataclass(frozen=True)
class Table:
    """`crs` is the source's own, if it has geometry; `load` parses the columns that it is given."""

    names: list[str]
    load: Callable[[Sequence[str]], pl.DataFrame]
    crs: Any = None
    decimal_comma: bool = False
    provenance: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class RowGroups:
    """Some rows of a Parquet file, so that a large one can be read in pieces."""

    path: Path
    start: int
    rows: int

    def __fspath__(self) -> str:
        return str(self.path)


@contextmanager
def open_table(source: Source, options: ReadOptions) -> Iterator[Table]:
    """Open a file or frame. Errors inside the block are given its name."""
    with naming(name_of(source), *_UNREADABLE), tempfile.TemporaryDirectory(prefix="geolabel-") as scratch:
        if isinstance(source, RowGroups):
            yield _parquet(source.path, source.start, source.rows)
        elif isinstance(source, str | os.PathLike):
            yield _file(Path(source), Path(scratch), options)
        else:
            yield _frame(source)


def check_rows(rows: float) -> None:
    """Refuse early a table that will not fit in memory."""
    check_memory(rows * _BYTES_PER_ROW, "save it as a folder of Parquet files and pass --scheduler local")


def _file(path: Path, scratch: Path, options: ReadOptions) -> Table:
    check_size(path.stat().st_size)
    dialect, layer = None, options.get("layer")
    if path.suffix.lower() == ".gz":
        path = archives.gunzip(path, scratch)
    elif path.suffix.lower() == ".zip":
        (path, dialect), layer = archives.unzip(path, scratch, layer), None
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError("it is not a regular file")
    if path.stat().st_size == 0:
        raise InputError("the file is empty")
    if suffix in (".parquet", ".pq", ".geoparquet"):
        return _parquet(path)
    if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        return _workbook(path, layer, options)
    if suffix in VECTOR_SUFFIXES:
        return _frame(read_vector(path, layer))
    text = delimited.as_utf8(path, scratch)
    with text.open("rb") as file:
        head = file.read(1 << 20)
    check_rows(text.stat().st_size * head.count(b"\n") / max(len(head), 1))
    if dialect is None:
        dialect = delimited.sniff(text, lambda cells: header_score(cells, options))
    else:  # meta.xml need not describe the last columns
        width = head.partition(b"\n")[0].count(dialect.separator.encode()) + 1 if not dialect.quoted else 0
        dialect = replace(dialect, names=dialect.names + [""] * (width - len(dialect.names)))

    def load(names: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame([lists.restore(column) for column in delimited.parse(text, dialect, names)])

    return Table(dialect.names, load, decimal_comma=dialect.decimal_comma)


def read_vector(path: Path, layer: str | None) -> Any:
    """One layer of a GIS file, as a GeoDataFrame."""
    import pyogrio

    layers = [name for name, geometry in pyogrio.list_layers(path) if geometry]
    if len(layers) > 1 and layer not in layers:
        raise InputError(f"name the layer to read with --layer; it holds {listing(layers)}")
    return pyogrio.read_dataframe(path, layer=layer if layer in layers else next(iter(layers), None), use_arrow=True)


def _parquet(path: Path, start: int = 0, rows: int | None = None) -> Table:
    scan = pl.scan_parquet(path.resolve(), glob=False).slice(start, rows)
    check_rows(rows or scan.select(pl.len()).collect().item())
    if geo := pl.read_parquet_metadata(path).get("geo"):
        import geopandas

        column = json.loads(geo)["primary_column"]
        frame = scan.with_columns(pl.col(column).ext.storage()).collect()
        shapes = geopandas.GeoSeries.from_wkb(frame[column].to_numpy())
        return _points(frame.drop(column), shapes, json.loads(geo)["columns"][column].get("crs", WGS84))
    provenance = read_provenance(path)
    return Table(
        scan.collect_schema().names(), lambda names: scan.select(_exactly(names)).collect(), provenance=provenance
    )


def _exactly(names: Sequence[str]) -> Any:
    return pl.selectors.by_name(names)


def _workbook(path: Path, sheet: str | None, options: ReadOptions) -> Table:
    import fastexcel

    if zipfile.is_zipfile(path):
        check_zip(path)
    headers = {}
    with _workbook_errors():
        book = fastexcel.read_excel(path)
        for name in [sheet] if sheet and sheet in book.sheet_names else book.sheet_names:
            top = book.load_sheet(
                name, header_row=None, skip_rows=0, n_rows=delimited.HEADER_WITHIN_ROWS, dtypes="string"
            )
            if rows := [[(cell or "").strip() for cell in row] for row in top.to_polars().rows()]:
                score, row = delimited.find_header(rows, lambda cells: header_score(cells, options))
                headers[name] = (min(score, 2), row, rows[row])
    if not headers:
        raise InputError("the workbook is empty")
    best = [name for name in headers if headers[name][0] == max(score for score, *_ in headers.values())]
    if len(best) > 1:
        raise InputError(f"name the sheet to read with --layer: {listing(best)}")
    _, row, header = headers[best[0]]
    with _workbook_errors():  # typed this time, as numbers read as text are rounded
        cells = book.load_sheet(best[0], header_row=row, schema_sample_rows=None).to_polars()
    return Table(header, lambda names: pl.DataFrame([cells[:, header.index(name)].alias(name) for name in names]))


@contextmanager
def _workbook_errors() -> Iterator[None]:
    from fastexcel import FastExcelError

    logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it warns of every empty column
    try:
        yield
    except FastExcelError as error:
        raise OSError(str(error)) from error


def _frame(frame: Any) -> Table:
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, pl.DataFrame):
        return Table(frame.columns, lambda names: frame.select(_exactly(names)))
    import pandas

    if not isinstance(frame, pandas.DataFrame):
        raise InputError("expected a path, a Polars or pandas frame, or a GeoDataFrame")
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    labels = [str(name) for name in frame.columns]

    def load(names: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame([_series(frame.iloc[:, labels.index(name)]).alias(name) for name in names])

    if getattr(frame, "active_geometry_name", None):
        others = [name for name in labels if name != frame.active_geometry_name]
        return _points(load(others), frame.geometry, frame.crs)
    return Table(labels, load)


def _series(column: Any) -> pl.Series:
    try:
        return pl.Series(pa.array(column, from_pandas=True))
    except (pa.ArrowException, OverflowError):  # numbers and text in one column
        return pl.Series(pa.array(column.astype("string")))


def _points(frame: pl.DataFrame, shapes: Any, crs: Any) -> Table:
    """Geometry as the columns `lon` and `lat`, in the source's CRS, which is "" if it states none."""
    kinds = set(shapes.geom_type.dropna())
    if {"survey_id", "lon", "lat", "n_merged"} <= set(frame.columns) and kinds <= {"Polygon", "MultiPolygon"}:
        return _frame(frame)  # geolabel's footprints
    if kinds - {"Point", "MultiPoint"} or (shapes.count_geometries() > 1).any():
        raise InputError(f"it holds {listing(sorted(kinds))} geometry, but records must be single points")
    bounds = shapes.bounds
    points = [pl.Series("lon", bounds["minx"].to_numpy()), pl.Series("lat", bounds["miny"].to_numpy())]
    others = [column for column in frame if column.name.lower() not in ("lon", "lat")]
    return replace(_frame(pl.DataFrame(points + others)), crs=crs or "")
