"""The WGS84 ellipsoid: radii, Earth-centred coordinates, geodesic lengths and reprojection."""

from functools import lru_cache
from typing import Any

import numpy as np
lazy import polars as pl
lazy import pyproj
lazy from pyproj import CRS, Transformer

from geolabel.support.errors import InputError

A = 6378137.0
E2 = (2 - 1 / 298.257223563) / 298.257223563
WGS84 = "EPSG:4326"
SHORT_CHORD_M = 500_000.0
KM_PER_DEGREE = 111.195


def wrap(degrees: Any) -> Any:
    """Longitudes, or differences of them, brought within ±180°."""
    return (degrees + 180) % 360 - 180


def turned_into(lon: np.ndarray, west: float, east: float) -> np.ndarray:
    """Longitudes, moved by a whole turn where they lie outside `west` to `east`."""
    if west > -180:
        lon = np.where(lon < west, lon + 360, lon)
    if west < -180 or east >= west + 360:
        lon = np.where(lon >= west + 360, lon - 360, lon)
    return lon


def metres_per_degree(lat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ground length of a degree of longitude and of a degree of latitude, at `lat`."""
    cos = np.cos(np.radians(lat))
    w2 = 1 - E2 + E2 * cos * cos
    normal = A * np.pi / 180 / np.sqrt(w2)
    return normal * cos, normal * (1 - E2) / w2


def cartesian(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Earth-centred coordinates in metres, of shape (n, 3)."""
    lam, phi = np.radians(lon), np.radians(lat)
    sin = np.sin(phi)
    normal = A / np.sqrt(1 - E2 * sin * sin)
    across = normal * np.cos(phi)
    return np.column_stack([across * np.cos(lam), across * np.sin(lam), normal * (1 - E2) * sin])


def arc_m(chord2: Any, z1: Any, z2: Any) -> Any:
    """The geodesic over a chord, from its squared length and its ends' heights above the equator.

    The chord is bent by the ellipsoid's curvature along it. That is within a micrometre of the true geodesic
    at 10 km and 2 mm at `SHORT_CHORD_M`, and is plain arithmetic, which NumPy and Numba both run.
    """
    stretch = E2 / (1 - E2)
    mid2 = (z1 + z2) ** 2 / (4 * A * A - chord2)
    bend = (chord2 + stretch * (z1 - z2) ** 2) ** 2 / ((chord2 + 1e-30) * A * A * (1 + stretch / (1 - E2) * mid2))
    return np.sqrt(chord2) * (1 + bend * (1 / 24 + bend * (3 / 640 + bend * 5 / 7168)))


def distance_km(a: np.ndarray, b: np.ndarray, *, exact: bool = True) -> np.ndarray:
    """Geodesic distances between Earth-centred points of one shape (..., 3).

    Unless `exact`, a chord beyond `SHORT_CHORD_M` is bent as on a sphere, which spares a slow call to PROJ.
    """
    step = a - b
    chord2 = np.einsum("...i,...i->...", step, step)
    metres = arc_m(np.minimum(chord2, SHORT_CHORD_M**2), a[..., 2], b[..., 2])
    long = chord2 > SHORT_CHORD_M**2
    if not exact:
        metres[long] = 2 * A * np.arcsin(np.sqrt(chord2[long]) / (2 * A + 1e-6))
    elif long.any():
        metres[long] = pyproj.Geod(ellps="WGS84").inv(*_degrees(a[long]), *_degrees(b[long]))[2]
    return metres / 1000


def _degrees(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, y, z = points.T
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, (1 - E2) * np.hypot(x, y)))


@lru_cache(64)
def _named_crs(name: str) -> CRS:
    return pyproj.CRS.from_user_input(name)


def parse_crs(crs: object) -> CRS:
    """A CRS from anything that PROJ knows."""
    try:
        return _named_crs(crs) if isinstance(crs, str) else pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError:
        raise InputError(f"{crs!r} is not a known CRS; write it like EPSG:3035") from None


@lru_cache(64)
def _transformer(source: CRS, target: CRS) -> Transformer:
    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError:
        raise InputError("the CRS is not tied to a place on Earth") from None


def same_crs(a: object, b: object) -> bool:
    """Whether a point has the same coordinates, east first, in both."""
    return parse_crs(a).equals(parse_crs(b), ignore_axis_order=True)


def reproject(x: np.ndarray, y: np.ndarray, source: object, target: object) -> tuple[np.ndarray, np.ndarray]:
    """Points in another CRS, east first. Those that it cannot hold become infinite."""
    if same_crs(source, target):
        return np.atleast_1d(np.asarray(x, float)), np.atleast_1d(np.asarray(y, float))
    x, y = _transformer(parse_crs(source), parse_crs(target)).transform(x, y)
    return np.atleast_1d(x), np.atleast_1d(y)


def lon_lat(x: np.ndarray, y: np.ndarray, crs: object) -> tuple[np.ndarray, np.ndarray]:
    """Points in WGS84, with longitudes within ±180°. Those off the Earth become NaN."""
    lon, lat = reproject(x, y, crs, WGS84)
    on_earth = np.abs(lat) <= 90
    if not on_earth.all():
        lon, lat = np.where(on_earth, lon, np.nan), np.where(on_earth, lat, np.nan)
    beyond = (lon < -180) | (lon >= 180)
    return (np.where(beyond, wrap(lon), lon) if beyond.any() else lon), lat


def ground_km2(x: np.ndarray, y: np.ndarray, crs: object) -> np.ndarray:
    """The ground covered by one square unit of `crs`, at each of its points. 0 off the Earth."""
    step = 1e-4 if parse_crs(crs).is_geographic else 10.0
    here, east, north = (cartesian(*lon_lat(x + dx, y + dy, crs)) for dx, dy in ((0, 0), (step, 0), (0, step)))
    square_metres = np.linalg.norm(np.cross(east - here, north - here), axis=1)
    return np.nan_to_num(square_metres / step**2 / 1e6)


def zone_km2(lat: np.ndarray) -> np.ndarray:
    """The ground between the equator and `lat`, in one degree of longitude. Negative in the south."""
    sin, e = np.sin(np.radians(np.clip(lat, -90, 90))), np.sqrt(E2)
    return np.radians(A * A * (1 - E2) / 2e6) * (sin / (1 - E2 * sin * sin) + np.arctanh(e * sin) / e)


def lon_span(wests: np.ndarray, easts: np.ndarray) -> tuple[float, float]:
    """The shortest stretch of longitude that covers these stretches. Across the antimeridian, it ends past 180°."""
    order = np.argsort(wests)
    wests, reached = wests[order], np.maximum.accumulate(easts[order])
    gaps = wests[1:] - reached[:-1]
    if len(gaps) and gaps.max() > 1e-6 + max(wests[0] + 360 - reached[-1], 0):
        widest = gaps.argmax()
        return float(wests[widest + 1]), float(max(reached[widest] + 360, reached[-1]))
    return float(wests[0]), float(min(reached[-1], wests[0] + 360))


def points_of(table: pl.DataFrame) -> np.ndarray:
    """A table's Earth-centred coordinates."""
    return cartesian(table["lon"].to_numpy(), table["lat"].to_numpy())


def block_of(table: pl.DataFrame, block_km: float) -> np.ndarray:
    """Each survey's block. Bands of latitude are cut into a whole number of nearly square blocks."""
    height = block_km / KM_PER_DEGREE
    band = np.floor((table["lat"].to_numpy() + 90) / height)
    across = np.maximum(np.rint(360 * np.cos(np.radians((band + 0.5) * height - 90)) / height), 1)
    column = np.floor((table["lon"].to_numpy() + 180) / 360 * across) % across
    return band.astype(np.int64) << 32 | column.astype(np.int64)
