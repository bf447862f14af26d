"""A table as its source holds it, and such tables from frames, Parquet and GIS files."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
lazy import geopandas
lazy import pandas
lazy import pyogrio

from geolabel.earth import WGS84
from geolabel.io.writers import read_provenance
from geolabel.support.errors import InputError, listing
from geolabel.support.limits import check_rows

PARQUET_SUFFIXES = (".parquet", ".pq", ".geoparquet")
VECTOR_SUFFIXES = (".gpkg", ".shp", ".geojson", ".json", ".fgb")
TOP_ROWS = 50


@dataclass(frozen=True)
class RawTable:
    """Named columns whose cells have no meaning yet, and are parsed only on request.

    Attributes:
        read: Parses the named columns, and gives them in order, a few at a time.
        peek: Gives the first rows.
        source: What messages call the table.
        crs: That of its geometry: None if it has none, and "" if it does not state one.
        plot_columns: In a joined table, the columns that came from the table of plots.
        notes: How it was put together, for the summary.
        read_numbers: Like `read`, but quicker, as it gives some columns as Float64 if all their cells are numbers.
    """

    names: list[str]
    read: Callable[[Sequence[str]], Iterable[pl.DataFrame]]
    peek: Callable[[], Sequence[Sequence[object]]]
    source: str = ""
    crs: Any = None
    decimal_comma: bool = False
    provenance: dict[str, Any] = field(default_factory=dict)
    plot_columns: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    read_numbers: Callable[[Sequence[str], Collection[str]], Iterable[pl.DataFrame]] | None = None

    def groups(self, names: Iterable[str], numbers: Collection[str] = ()) -> Iterable[pl.DataFrame]:
        """The named columns, each once, a few at a time. How the `numbers` were written does not matter."""
        distinct = list(dict.fromkeys(names))
        return self.read_numbers(distinct, numbers) if self.read_numbers else self.read(distinct)

    def load(self, names: Iterable[str], numbers: Collection[str] = ()) -> pl.DataFrame:
        """All the `groups` as one frame."""
        groups = list(self.groups(names, numbers))
        return groups[0] if len(groups) == 1 else pl.DataFrame([column for group in groups for column in group])

    @cached_property
    def top(self) -> dict[str, set[str]]:
        """Each column's distinct values in the first rows, as text and without blanks."""
        top: dict[str, set[str]] = {name: set() for name in self.names}
        for row in self.peek():
            for name, cell in zip(self.names, row, strict=False):
                if cell is not None and (text := str(cell).strip()):
                    top[name].add(text)
        return top


@dataclass(frozen=True)
class RowGroups:
    """Some rows of a Parquet file, so that a large one can be read in pieces."""

    path: Path
    start: int
    rows: int

    def __fspath__(self) -> str:
        return str(self.path)


def from_frame(frame: Any) -> RawTable:
    """A Polars or pandas frame, or a GeoDataFrame."""
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, pl.DataFrame):
        return from_columns(frame.columns, frame)
    if not isinstance(frame, pandas.DataFrame):
        raise InputError("expected a path, a Polars or pandas frame, or a GeoDataFrame")
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    labels = [str(name) for name in frame.columns]
    position = positions_of(labels)

    def read(names: Sequence[str]) -> list[pl.DataFrame]:
        return [pl.DataFrame([_series(frame.iloc[:, position[name]]).alias(name) for name in names])]

    table = RawTable(labels, read, lambda: frame.head(TOP_ROWS).to_numpy(object, na_value=None).tolist())
    if geometry := getattr(frame, "active_geometry_name", None):
        return with_points(table.load(name for name in labels if name != geometry), frame.geometry, frame.crs or "")
    return table


def from_columns(names: list[str], cells: pl.DataFrame) -> RawTable:
    """The columns of `cells` under other `names`, which may repeat."""
    position = positions_of(names)

    def read(wanted: Sequence[str]) -> list[pl.DataFrame]:
        return [pl.DataFrame([cells.to_series(position[name]).alias(name) for name in wanted])]

    return RawTable(names, read, lambda: first_rows(cells))


def positions_of(names: Sequence[str]) -> dict[str, int]:
    """Where each name first stands."""
    return {name: position for position, name in reversed(list(enumerate(names)))}


def first_rows(cells: pl.DataFrame) -> list[tuple[object, ...]]:
    """The first rows, with None in place of whatever is no number or text."""
    columns = [column.to_list() if _is_plain(column.dtype) else [None] * len(column) for column in cells.head(TOP_ROWS)]
    return list(zip(*columns, strict=True))


def _is_plain(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.String, pl.Boolean, pl.Categorical, pl.Enum)


def _series(column: Any) -> pl.Series:
    try:
        return pl.Series(pa.array(column, from_pandas=True))
    except pa.ArrowException, OverflowError:  # numbers and text in one column
        return pl.Series(pa.array(column.astype("string")))


def from_parquet(path: Path, start: int = 0, rows: int | None = None) -> RawTable:
    """A Parquet or GeoParquet file, or some of its rows."""
    scan = pl.scan_parquet(path.resolve(), glob=False).slice(start, rows)
    check_rows(rows or scan.select(pl.len()).collect().item())
    if geo := _geo_metadata(path):
        return _geoparquet(scan, geo)
    return RawTable(
        scan.collect_schema().names(),
        lambda names: [scan.select(pl.selectors.by_name(names)).collect()],
        lambda: first_rows(scan.head(TOP_ROWS).collect()),
        provenance=read_provenance(path),
    )


def _geo_metadata(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return json.loads((pq.read_metadata(file).metadata or {}).get(b"geo", "{}"))


def _geoparquet(scan: pl.LazyFrame, geo: dict[str, Any]) -> RawTable:
    name = geo["primary_column"]
    encoding, crs = geo["columns"][name].get("encoding", "WKB"), geo["columns"][name].get("crs", WGS84)
    frame = scan.with_columns(pl.col(name).ext.storage()).collect()
    if encoding == "WKB":
        shapes = geopandas.GeoSeries.from_wkb(frame[name].to_numpy())
    elif encoding == "point":
        shapes = geopandas.GeoSeries.from_xy(*(frame[name].struct.field(axis).to_numpy() for axis in "xy"))
    else:
        raise InputError(f"it holds {encoding} geometry, but records must be single points")
    return with_points(frame.drop(name), shapes, crs or "")


def is_vector(path: Path) -> bool:
    """Whether a file is one that `read_vector` reads."""
    suffix = path.suffix.lower()
    return suffix in VECTOR_SUFFIXES or (suffix in PARQUET_SUFFIXES and bool(_geo_metadata(path)))


def read_vector(path: Path, layer: str | None) -> Any:
    """One layer of a GIS file, or a GeoParquet file, as a GeoDataFrame."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        if not _geo_metadata(path):
            raise InputError("it is Parquet without geometry")
        return geopandas.read_parquet(path)
    layers = [name for name, geometry in pyogrio.list_layers(path) if geometry]
    if len(layers) > 1 and layer not in layers:
        raise InputError(f"name the layer to read with --layer; it holds {listing(layers)}")
    return pyogrio.read_dataframe(path, layer=layer if layer in layers else next(iter(layers), None), use_arrow=True)


def with_points(frame: pl.DataFrame, shapes: Any, crs: Any) -> RawTable:
    """A table with its geometry as the columns `lon` and `lat`, still in `crs`."""
    kinds = set(shapes.geom_type.dropna())
    if {"survey_id", "lon", "lat", "n_merged"} <= set(frame.columns) and kinds <= {"Polygon", "MultiPolygon"}:
        return from_frame(frame)  # geolabel's footprints
    if kinds - {"Point", "MultiPoint"} or (shapes.count_geometries() > 1).any():
        raise InputError(f"it holds {listing(sorted(kinds))} geometry, but records must be single points")
    bounds = shapes.bounds
    points = [pl.Series("lon", bounds["minx"].to_numpy()), pl.Series("lat", bounds["miny"].to_numpy())]
    others = [column for column in frame if column.name.lower() not in ("lon", "lat")]
    return replace(from_frame(pl.DataFrame(points + others)), crs=crs)
