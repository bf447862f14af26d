"""A part of the Earth, from polygons, a box of degrees or the extent of some points."""

import os
import re
import zipfile
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
lazy import shapely

from geolabel import earth
from geolabel.io.tables import is_vector, read_vector
from geolabel.reading import convert
from geolabel.support.errors import InputError, name_of, naming
from geolabel.support.options import ReadOptions, Source

Bounds = tuple[float, float, float, float]
"""West, south, east and north, in degrees. Across the antimeridian, east is past 180."""
_OUTLINE_POINTS = 20_000


@dataclass(frozen=True, eq=False)
class Area:
    """Shapely polygons, kept in their own CRS, in which their edges are straight."""

    shape: Any
    crs: Any
    name: str

    @classmethod
    def of(cls, source: Source, options: ReadOptions) -> Area:
        """Polygons as they are, or else the box that `source` states or that its points span."""
        if area := polygons(source, options):
            return area
        if is_box(source):
            return cls(shapely.box(*corners(source, "the area")), earth.WGS84, f"the area {source}")
        area = cls(shapely.box(*extent(source, options)), earth.WGS84, name_of(source))
        if not area.shape.area:
            raise InputError(f"{area.name}: it holds no polygons, and its points span no area")
        return area

    @cached_property
    def parts(self) -> np.ndarray:
        """The single polygons."""
        parts = shapely.get_parts(shapely.get_parts(self.shape))  # a collection may hold multipolygons
        return parts[shapely.area(parts) > 0]

    @cached_property
    def _rings(self) -> np.ndarray:
        rings = shapely.get_exterior_ring(self.parts)
        return shapely.segmentize(rings, shapely.length(rings).sum() / _OUTLINE_POINTS)

    def outline(self) -> tuple[np.ndarray, np.ndarray]:
        """Longitudes and latitudes, close together, along the outer edges."""
        x, y = shapely.get_coordinates(self._rings).T
        return earth.lon_lat(x, y, self.crs)

    @cached_property
    def bounds(self) -> Bounds:
        """The smallest box of degrees that holds the area."""
        lon, lat = self.outline()
        on_earth = ~np.isnan(lat)
        if not on_earth.any():
            raise InputError(f"{self.name}: its coordinates do not fit its CRS; check --crs")
        south, north = float(lat[on_earth].min()), float(lat[on_earth].max())
        at_south_pole, at_north_pole = self.contains(np.zeros(2), np.array([-90.0, 90.0]))
        if earth.parse_crs(self.crs).is_projected and (at_south_pole or at_north_pole):
            return -180, -90 if at_south_pole else south, 180, 90 if at_north_pole else north
        rings = np.split(lon, np.cumsum(shapely.get_num_coordinates(self._rings))[:-1])
        rings = [np.unwrap(ring[~np.isnan(ring)], period=360) for ring in rings]
        wests, easts = np.array([(ring.min(), ring.max()) for ring in rings if len(ring)]).T
        turns = 360 * np.floor((wests + 180 + 1e-9) / 360)
        west, east = earth.lon_span(wests - turns, easts - turns)
        return west, south, east, north

    def contains(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """A mask of the points inside, or on the edge."""
        x, y = earth.reproject(lon, lat, earth.WGS84, self.crs)
        west, south, east, north = self.shape.bounds
        if earth.parse_crs(self.crs).is_geographic:
            x = earth.turned_into(x, west, east)
        inside = (x >= west) & (x <= east) & (y >= south) & (y <= north)
        if len(self.parts) > 1 or not self.shape.equals(self.shape.envelope):
            shapely.prepare(self.shape)
            inside[inside] = shapely.intersects_xy(self.shape, x[inside], y[inside])
        return inside

    def scatter(self, tries: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Random longitudes and latitudes inside, even by ground area: those that are left of `tries`."""
        boxes = shapely.bounds(self.parts)
        sizes = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
        part = rng.choice(len(boxes), tries, p=sizes / sizes.sum())
        x, y = rng.uniform(boxes[part, :2], boxes[part, 2:]).T
        shapely.prepare(self.parts)
        inside = shapely.intersects_xy(self.parts[part], x, y)
        x, y = x[inside], y[inside]
        lon, lat = earth.lon_lat(x, y, self.crs)
        ground = earth.ground_km2(x, y, self.crs)
        if earth.parse_crs(self.crs).is_projected:  # beyond the edge of a world map, some projections repeat places
            x_again, y_again = earth.reproject(lon, lat, earth.WGS84, self.crs)
            ground[~(np.hypot(x_again - x, y_again - y) < 100)] = 0
        kept = rng.random(len(x)) * ground.max(initial=0) < ground
        return lon[kept], lat[kept]


def is_box(source: Source) -> bool:
    """Whether `source` is numbers, or text of numbers, and not a file."""
    if isinstance(source, str | os.PathLike):
        return bool(re.fullmatch(r"[-+\d.,\s]+,[-+\d.,\s]*|[-+\d.]+( +[-+\d.]+)+", os.fspath(source)))
    return isinstance(source, list | tuple | np.ndarray) and all(isinstance(x, Real) for x in source)


def corners(box: Any, name: str) -> Bounds:
    """The bounds in four numbers, or in text of them."""
    numbers = os.fspath(box).replace(",", " ").split() if isinstance(box, str | os.PathLike) else box
    try:
        west, south, east, north = map(float, numbers)
    except ValueError:
        raise InputError(f"{name} must be four numbers, west,south,east,north, not {box!r}") from None
    if east < west:
        east += 360
    if not (-90 <= south < north <= 90 and -180 <= west <= 360 and west < east <= west + 360):
        raise InputError(f"{name} must be west,south,east,north in degrees, with south below north, not {box!r}")
    return west, south, east, north


def extent(points: Source, options: ReadOptions) -> Bounds:
    """The bounds of any table of points."""
    lon, lat = convert(points, **options).coordinates.T
    west, east = earth.lon_span(lon, lon)
    return west, float(lat.min()), east, float(lat.max())


def polygons(source: Source, options: ReadOptions) -> Area | None:
    """The polygons in a GIS file, a GeoDataFrame or a shapely geometry, if it has any."""
    with naming(name_of(source), OSError, RuntimeError, zipfile.BadZipFile, pl.exceptions.PolarsError):
        shapes = _read_shapes(Path(source), options) if isinstance(source, str | os.PathLike) else source
        if not hasattr(shapes, "geom_type"):
            return None
        crs: object = earth.WGS84
        if hasattr(shapes, "crs"):
            if shapes.crs is None and not options.get("crs"):
                raise InputError("it does not state its CRS: pass --crs, such as --crs EPSG:4326")
            crs = shapes.crs or earth.parse_crs(options.get("crs"))
            if shapes.geom_type.isin(["Point", "MultiPoint"]).all():
                return None
            shapes = shapes.make_valid().union_all()
    return Area(shapes, crs, name_of(source)) if shapes.area > 0 else None


def _read_shapes(path: Path, options: ReadOptions) -> Any:
    if path.is_file() and is_vector(path):
        return read_vector(path, options.get("layer"))
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            if any(name.lower().endswith(".shp") and "/" not in name for name in archive.namelist()):
                return read_vector(path, options.get("layer"))
    return None
