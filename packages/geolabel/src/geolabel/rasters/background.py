"""Random sites that stand for the environment on offer."""

from typing import Any, Unpack

import numpy as np
import polars as pl
lazy import shapely

from geolabel import earth
from geolabel.rasters.areas import Area
from geolabel.rasters.layers import are_rasters
from geolabel.reading import given
from geolabel.support.errors import InputError, listing, require_range
from geolabel.support.files import check_output
from geolabel.support.options import FilePath, ReadOptions, Source
from geolabel.support.parallel import imap
from geolabel.surveys import Surveys, deliver, provenance
lazy from geolabel.rasters.cells import Grid
lazy from geolabel.rasters.stack import Stack, has_data

_MOST_TRIES = 1 << 20
_CELLS_PER_TRY = 50  # trying one random place costs about as much as scanning this many cells


def background(
    area_or_rasters: Any,
    *,
    n: int = 10000,
    area: Source | None = None,
    seed: int = 0,
    output: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> Surveys:
    """Draw random sites, evenly by ground area, among the cells that do not lack most of their layers.

    Sites lie anywhere within their cells, so there may be more of them than there are cells. Ids count from 1.

    Args:
        area_or_rasters: A `Stack`, whatever `Stack.open` takes, or an area alone.
        n: How many sites.
        area: Keep to polygons (a GIS file or a GeoDataFrame), or to west, south, east and north in degrees.
        seed: The same seed gives the same sites.
        output: Where to write the result.

    >>> import geolabel
    >>> len(geolabel.background("170,-20,-170,-10", n=50))
    50
    """
    require_range("n", n, 1, 50_000_000)
    require_range("seed", seed, 0)
    rng = np.random.default_rng(seed)
    if are_rasters(area_or_rasters):
        stack = Stack.open(area_or_rasters, crs=options.get("crs"))
        check_output(output, stack, area)
        region = None if area is None else Area.of(area, options)
        lon, lat = _where_data(stack, region, n, rng)
        parameters: dict[str, object] = {"rasters": [path.name for path in stack.files]}
        where = f"where {listing(stack.names, 3)} have data" if len(stack) > 1 else f"where {stack.names[0]} has data"
    else:
        if area is not None:
            raise InputError("--area is for rasters; an area alone needs no --area")
        check_output(output, area_or_rasters)
        alone = isinstance(area_or_rasters, list) and len(area_or_rasters) == 1
        region = Area.of(area_or_rasters[0] if alone else area_or_rasters, options)
        found = _by_trial(region, None, n, rng, most_tries=20_000 * n)
        if found is None:
            raise InputError(f"{region.name}: it is too thin to draw sites in, or its coordinates do not fit its CRS")
        (lon, lat), parameters, where = found, {}, f"in {region.name}"
    parameters |= {"n": n, "seed": seed, "bbox": None if region is None else region.bounds, **given(options)}
    table = pl.DataFrame({"survey_id": np.arange(1, n + 1), "lon": lon, "lat": lat})
    return deliver([table], provenance("background", parameters), [f"{n:,} background sites {where}"], output)


def _where_data(stack: Stack, area: Area | None, n: int, rng: np.random.Generator) -> np.ndarray:
    """Try random places, unless so few of them have data that scanning every cell is quicker."""
    grid = stack.finest if area is None else stack.finest.cut(area)
    rows, columns = grid.shape
    if area is None:
        corners = grid.xy(np.array([0, 0, rows, rows]), np.array([0, columns, columns, 0]))
        area = Area(shapely.Polygon(np.column_stack(corners)), grid.crs, "the rasters")
    found = _by_trial(area, stack, n, rng, most_tries=max(rows * columns // _CELLS_PER_TRY, 20 * n))
    return _by_scan(stack, grid, n, rng) if found is None else found


def _usable(stack: Stack, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    return has_data(stack.at(lon, lat))


def _by_trial(area: Area, stack: Stack | None, n: int, rng: np.random.Generator, most_tries: int) -> Any:
    """Longitudes and latitudes, of shape (2, n), or None as soon as they would take over `most_tries`."""
    parts, found, tried = [], 0, 0
    tries = min(max(2 * n, 20_000), _MOST_TRIES)
    while found < n:
        points = np.array(area.scatter(tries, rng))
        parts.append(points if stack is None else points[:, _usable(stack, *points)])
        found, tried = found + parts[-1].shape[1], tried + tries
        needed = n * tried / (found + 1)
        if found < n and needed > most_tries:
            return None
        tries = int(np.clip(1.2 * (needed - tried), 1000, _MOST_TRIES))
    return np.hstack(parts)[:, :n]


def _by_scan(stack: Stack, grid: Grid, n: int, rng: np.random.Generator) -> np.ndarray:
    """Longitudes and latitudes, of shape (2, n), from one pass over the grid."""

    def usable_cells(window: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        usable = has_data(stack.read(grid, window))
        if grid.area is not None and usable.any():
            usable &= grid.inside(window)
        cells = np.flatnonzero(usable)
        row, column = np.divmod(cells, window.width)
        return row + window.row_off, column + window.col_off, grid.cell_km2(window)[cells] if len(cells) else cells

    row, column, total_km2 = np.zeros(n), np.zeros(n), 0.0
    for rows, columns, km2 in imap(usable_cells, grid.windows((1 << 22) // len(stack)), None, "Finding data"):
        if km2.sum() > 0:
            # Each site moves to this window with the window's share of the ground so far.
            total_km2 += km2.sum()
            moved = rng.choice(n, rng.binomial(n, km2.sum() / total_km2), replace=False)
            cells = rng.choice(len(km2), len(moved), p=km2 / km2.sum())
            row[moved], column[moved] = rows[cells], columns[cells]
    if not total_km2:
        within = "" if grid.area is None else f" within {grid.area.name}"
        raise InputError(f"{listing(stack.files, 3)}: no cell{within} has data in most of the layers")
    centres = np.array(earth.lon_lat(*grid.xy(row + 0.5, column + 0.5), grid.crs))
    anywhere = np.array(earth.lon_lat(*grid.xy(row + rng.random(n), column + rng.random(n)), grid.crs))
    usable = _usable(stack, *anywhere)
    if grid.area is not None:
        usable &= grid.area.contains(*anywhere)
    return np.where(usable, anywhere, centres)
