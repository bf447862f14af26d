"""Evenly spaced sites that cover an area."""

import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import polars as pl

from geolabel import earth
from geolabel.rasters import areas
from geolabel.rasters.layers import are_rasters
from geolabel.support.errors import InputError, listing, require_range
from geolabel.support.files import check_output
from geolabel.support.options import FilePath, ReadOptions, Source
from geolabel.support.parallel import imap
from geolabel.surveys import Surveys, deliver, provenance
lazy from geolabel.rasters.stack import Stack, has_data

MAX_CELLS = 50_000_000


def grid(
    area: Source | None = None,
    *,
    bbox: str | Sequence[float] | None = None,
    cell_km: float | None = None,
    output: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> Surveys:
    """Make a site at the centre of each cell of a longitude and latitude grid.

    Cells are square at the middle latitude. Ids count from 1, by rows from the north-west corner.

    Args:
        area: Polygons (a GIS file, a GeoDataFrame or a shapely geometry), which keep the centres inside
            them, or any table of points, whose extent is covered. Rasters give the cells of their own
            finest grid that have data.
        bbox: West, south, east and north, in degrees. It may cross the antimeridian, and may cut rasters.
        cell_km: The side of a cell. By default 1, or the rasters' own.
        output: Where to write the result.

    >>> import geolabel
    >>> len(geolabel.grid(bbox=(8, 47, 8.1, 47.1), cell_km=4))
    6
    """
    require_range("cell_km", cell_km, 0.001)
    if are_rasters(area):
        return _cells_with_data(area, bbox, cell_km, output, options)
    check_output(output, area)
    if (area is None) == (bbox is None):
        raise InputError("give either an area or --bbox west,south,east,north")
    polygons = None if area is None else areas.polygons(area, options)
    if polygons is not None:
        west, south, east, north = polygons.bounds
    else:
        west, south, east, north = areas.corners(bbox, "bbox") if area is None else areas.extent(area, options)
    cell_km = cell_km or 1
    middle_lon, middle_lat = (west + east) / 2, (south + north) / 2
    step_x, step_y = (float(cell_km * 1000 / metres) for metres in earth.metres_per_degree(np.array(middle_lat)))
    columns = max(math.ceil((east - west) / step_x - 1e-9), 1)
    rows = max(math.ceil((north - south) / step_y - 1e-9), 1)
    _check_size(columns * rows)
    # The grid is centred on the area, so every centre lies within its bounds.
    lon = earth.wrap(middle_lon + (np.arange(columns) - (columns - 1) / 2) * step_x)
    lat = middle_lat - (np.arange(rows) - (rows - 1) / 2) * step_y
    lon, lat = np.tile(lon, rows), np.repeat(lat, columns)
    table = pl.DataFrame({"survey_id": np.arange(1, len(lon) + 1), "lon": lon, "lat": lat})
    if polygons is not None:
        table = table.filter(polygons.contains(lon, lat))
        if table.is_empty():
            raise InputError(f"{polygons.name}: no cell's centre lies inside it; lower --cell-km")
    origin = provenance("grid", {"bbox": [west, south, east, north], "cell_km": cell_km, "steps": [step_x, step_y]})
    summary = f"{table.height:,} sites, {cell_km:g} km apart, on {columns:,} × {rows:,} cells"
    return deliver([table], origin, [summary], output)


def _check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"{cells:,} cells are over the limit of {MAX_CELLS:,}: raise --cell-km")


def _cells_with_data(
    rasters: Any, bbox: Any, cell_km: float | None, output: FilePath | None, options: ReadOptions
) -> Surveys:
    stack = Stack.open(rasters, crs=options.get("crs"))
    check_output(output, stack)
    box = None if bbox is None else areas.corners(bbox, "bbox")
    cells = stack.grid(area=box, cell_km=cell_km)
    rows, columns = cells.shape

    def sites(window: Any) -> pl.DataFrame:
        kept = np.flatnonzero(has_data(stack.read(cells, window)) & cells.inside(window))
        row, column = np.divmod(kept, window.width)
        ids = (row + window.row_off) * columns + column + window.col_off + 1
        lon, lat = cells.centres(window)
        return pl.DataFrame({"survey_id": ids, "lon": lon[kept], "lat": lat[kept]})

    parts, count = [], 0
    for part in imap(sites, cells.windows((1 << 20) // len(stack)), None, "Finding data"):
        parts.append(part)
        count += part.height
        _check_size(count)
    if not count:
        raise InputError(f"{listing(stack.files, 3)}: no cell has data in most of the layers")
    origin = provenance("grid", {"rasters": [path.name for path in stack.files], "bbox": box, "cell_km": cell_km})
    summary = f"{count:,} sites: those of {columns:,} × {rows:,} cells that have data"
    return deliver([pl.concat(parts).sort("survey_id")], origin, [summary], output)
