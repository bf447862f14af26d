"""Evenly spaced sites that cover an area."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import polars as pl

from geolabel import earth
from geolabel.io.tables import VECTOR_SUFFIXES, read_vector
from geolabel.reading import convert
from geolabel.support.errors import InputError, name_of, naming, require_range
from geolabel.support.files import check_output
from geolabel.support.options import FilePath, ReadOptions, Source
from geolabel.surveys import Surveys, deliver, provenance

MAX_CELLS = 50_000_000


def grid(
    area: Source | None = None,
    *,
    bbox: str | Sequence[float] | None = None,
    cell_km: float = 1,
    output: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> Surveys:
    """Make a site at the centre of each cell of a longitude and latitude grid.

    Cells are square at the middle latitude. Ids count from 1, by rows from the north-west corner.

    Args:
        area: Polygons (a GIS file, a GeoDataFrame or a shapely geometry), which keep the centres inside
            them, or any table of points, whose extent is covered.
        bbox: West, south, east and north, in degrees. It may cross the antimeridian.
        cell_km: The side of a cell.
        output: Where to write the result.

    >>> import geolabel
    >>> len(geolabel.grid(bbox=(8, 47, 8.1, 47.1), cell_km=4))
    6
    """
    require_range("cell_km", cell_km, 0.001)
    check_output(output, area)
    if (area is None) == (bbox is None):
        raise InputError("give either an area or --bbox west,south,east,north")
    shape, (west, south, east, north) = (None, _corners(bbox)) if area is None else _outline(area, options)
    east += 360 * (east < west)
    step_x, step_y = (
        float(cell_km * 1000 / part[0]) for part in earth.metres_per_degree(np.array([(south + north) / 2]))
    )
    columns, rows = (max(int(np.ceil(span - 1e-9)), 1) for span in ((east - west) / step_x, (north - south) / step_y))
    if columns * rows > MAX_CELLS:
        raise InputError(f"{columns * rows:,} cells are over the limit of {MAX_CELLS:,}: raise --cell-km")
    # The grid is centred on the area, so every centre lies within its bounds.
    lon = earth.wrap((west + east) / 2 + (np.arange(columns) - (columns - 1) / 2) * step_x)
    lat = (south + north) / 2 - (np.arange(rows) - (rows - 1) / 2) * step_y
    lon, lat = np.tile(lon, rows), np.repeat(lat, columns)
    table = pl.DataFrame({"survey_id": np.arange(1, len(lon) + 1), "lon": lon, "lat": lat})
    if shape is not None:
        import shapely

        shapely.prepare(shape)
        table = table.filter(shapely.intersects_xy(shape, lon, lat))
        if table.is_empty():
            raise InputError(f"{name_of(area)}: no cell's centre lies inside it; lower --cell-km")
    origin = provenance("grid", {"bbox": [west, south, east, north], "cell_km": cell_km, "steps": [step_x, step_y]})
    return deliver(
        [table], origin, [f"{table.height:,} sites, {cell_km:g} km apart, on {columns:,} × {rows:,} cells"], output
    )


def _corners(bbox: Any) -> tuple[float, ...]:
    try:
        west, south, east, north = map(float, bbox.replace(",", " ").split() if isinstance(bbox, str) else bbox)
    except ValueError:
        raise InputError(f"bbox must be four numbers, west,south,east,north, not {bbox!r}") from None
    if not (-90 <= south < north <= 90 and abs(west) <= 180 and abs(east) <= 180):
        raise InputError(f"bbox must be west,south,east,north in degrees, with south below north, not {bbox!r}")
    return west, south, east, north


def _outline(area: Source, options: ReadOptions) -> tuple[Any, tuple[float, ...]]:
    """The area's polygons in WGS84, if it has any, and its bounds."""
    shapes = area
    with naming(name_of(area), OSError, RuntimeError):
        if isinstance(area, str | Path) and Path(area).suffix.lower() in VECTOR_SUFFIXES:
            shapes = read_vector(Path(area), options.get("layer"))
        if hasattr(shapes, "to_crs"):
            if shapes.crs is None and not options.get("crs"):
                raise InputError("it does not state its CRS: pass --crs, such as --crs EPSG:4326")
            shapes = shapes.set_crs(shapes.crs or earth.parse_crs(options.get("crs")))
            shapes = shapes.to_crs(earth.WGS84).make_valid().union_all()
    if hasattr(shapes, "geom_type") and shapes.area > 0:
        return shapes, shapes.bounds
    points = convert(area, **options).coordinates
    return None, (*points.min(axis=0).tolist(), *points.max(axis=0).tolist())
