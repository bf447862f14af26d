"""The cells of a map: where they lie, how large they are, and the windows to work on them in."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from affine import Affine
from pyproj import CRS
from rasterio.windows import Window

from geolabel import earth
from geolabel.rasters.areas import Area
from geolabel.support.errors import InputError, require_range

TILE = 256
MAX_SITE_CELLS = 200_000_000
_EVEN_SCALE_KM = 5  # over this distance, a projection's scale changes by about a thousandth at most


@dataclass(frozen=True)
class Grid:
    """Rows and columns of cells in a CRS. Every flat array runs by rows, from a window's first corner.

    Attributes:
        crs: A pyproj CRS.
        transform: From column and row to x and y, as in rasterio.
        shape: Rows and columns.

    >>> import geolabel
    >>> grid = geolabel.Grid.of_sites([8, 9, 8], [47, 47, 48])
    >>> grid.shape, [axis.tolist() for axis in grid.centres(grid.whole)]
    ((2, 2), [[8.0, 9.0, 8.0, 9.0], [48.0, 48.0, 47.0, 47.0]])
    """

    crs: CRS
    transform: Affine
    shape: tuple[int, int]
    area: Area | None = None

    @classmethod
    def of_sites(cls, lon: np.ndarray, lat: np.ndarray) -> Grid:
        """The grid of degrees whose centres these sites are, as `geolabel.grid` makes them."""
        lon, lat = np.unique(np.asarray(lon, float)), np.unique(np.asarray(lat, float))
        eastward = southward = None
        if len(lon):
            west, _ = earth.lon_span(lon, lon)
            eastward = _axis(np.sort(earth.turned_into(lon, west, 180))) or _axis(lon)
            southward = _axis(-lat[::-1])
        if eastward is None or southward is None or eastward[2] * southward[2] > MAX_SITE_CELLS:
            raise InputError(
                "the sites do not lie on a grid of two or more rows and columns; make them with `geolabel grid`"
            )
        (west, width, columns), (top, height, rows) = eastward, southward
        return cls(earth.parse_crs(earth.WGS84), Affine(width, 0, west, 0, -height, -top), (rows, columns))

    @property
    def whole(self) -> Window:
        """The window of all cells."""
        return Window(0, 0, self.shape[1], self.shape[0])

    @property
    def in_degrees(self) -> bool:
        """Whether columns run east along parallels."""
        return self.transform.b == self.transform.d == 0 and self.transform.a > 0 and self.crs.is_geographic

    @property
    def wraps(self) -> bool:
        """Whether the last column meets the first, around the Earth."""
        return self.in_degrees and abs(360 / self.transform.a - self.shape[1]) < 0.1

    def windows(self, cells: int) -> list[Window]:
        """Windows of at most about `cells` that cover the grid: whole tiles of 256 pixels, or else strips of one."""
        require_range("cells", cells, 1)
        rows, columns = self.shape
        width = min(max(cells // (TILE * min(TILE, rows)), 1) * TILE, columns)
        height = max(cells // width, 1)
        tall = max(height // TILE, 1) * TILE
        height = min(height, tall)
        windows = []
        for top in range(0, rows, tall):
            bottom = min(top + tall, rows)
            for left in range(0, columns, width):
                for row in range(top, bottom, height):
                    windows.append(Window(left, row, min(width, columns - left), min(height, bottom - row)))
        return windows

    def xy(self, row: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Places in the grid's CRS. The first cell's centre is at row 0.5 and column 0.5."""
        t = self.transform
        return (t.a * column + (t.b * row + t.c)).ravel(), (t.d * column + (t.e * row + t.f)).ravel()

    def centres_xy(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """The cells' centres in the grid's CRS."""
        row, column = _indices(window)
        return self.xy(row[:, None] + 0.5, column + 0.5)

    def centres(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """The longitude and latitude of each cell, read-only. They are NaN for a cell off the Earth."""
        return _centres(self, window.flatten())

    def inside(self, window: Window) -> np.ndarray:
        """A mask of the cells whose centres lie in the area, and on the Earth."""
        lon, lat = self.centres(window)
        return ~np.isnan(lat) if self.area is None else self.area.contains(lon, lat)

    def cell_km2(self, window: Window) -> np.ndarray:
        """The ground that each cell covers."""
        row, column = _indices(window)
        t = self.transform
        if self.in_degrees:
            by_row = t.a * np.abs(earth.zone_km2(t.f + t.e * (row + 1)) - earth.zone_km2(t.f + t.e * row))
            return np.repeat(by_row, len(column))
        # Small cells share the scale at the middle of a square of them.
        side = max(int(_EVEN_SCALE_KM / math.sqrt(abs(t.determinant)) / self._km_per_unit), 1)
        rows, row_of = np.unique(row // side, return_inverse=True)
        columns, column_of = np.unique(column // side, return_inverse=True)
        scale = earth.ground_km2(*self.xy((rows[:, None] + 0.5) * side, (columns + 0.5) * side), self.crs)
        return scale.reshape(len(rows), -1)[np.ix_(row_of, column_of)].ravel() * abs(t.determinant)

    @cached_property
    def typical_km2(self) -> float:
        """The ground that a cell near the middle covers."""
        shares = np.array([0.3, 0.5, 0.7])
        x, y = self.xy(shares[:, None] * self.shape[0], shares * self.shape[1])
        return float(np.median(earth.ground_km2(x, y, self.crs))) * abs(self.transform.determinant)

    @property
    def _km_per_unit(self) -> float:
        return earth.KM_PER_DEGREE if self.crs.is_geographic else self.crs.axis_info[0].unit_conversion_factor / 1000

    def pixels(self, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row and column of each place, as floats whose floors are its cell."""
        return self.pixels_of_xy(*earth.reproject(lon, lat, earth.WGS84, self.crs))

    def pixels_of_xy(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Like `pixels`, for places in the grid's CRS."""
        if self.in_degrees:
            # A place outside the grid stays on the side of it that is nearer.
            spare = max(360 - self.transform.a * self.shape[1], 0)
            west = self.transform.c - spare / 2
            x = earth.turned_into(x, west, west + 360)
        t = ~self.transform
        with np.errstate(invalid="ignore"):
            if t.b == t.d == 0:
                return t.e * y + t.f, t.a * x + t.c
            return t.d * x + t.e * y + t.f, t.a * x + t.b * y + t.c

    def cut(self, area: Area) -> Grid:
        """The rows and columns that meet `area`."""
        grid = self
        if self.wraps:  # start at the area's west, so that the seam does not split it
            first = math.floor((area.bounds[0] - self.transform.c) / self.transform.a + 1e-6)
            grid = replace(self, transform=self.transform @ Affine.translation(first, 0))
        rows, columns = grid.shape
        # The shared part is bounded by the area's edge within the grid, and by the grid's edge within the area.
        row, column = grid.pixels(*area.outline())
        on_grid = (row >= 0) & (row <= rows) & (column >= 0) & (column <= columns)
        own_row, own_column = grid._rim_and_lattice()
        in_area = area.contains(*earth.lon_lat(*grid.xy(own_row, own_column), grid.crs))
        row, column = np.append(row[on_grid], own_row[in_area]), np.append(column[on_grid], own_column[in_area])
        if len(row):
            top, left = math.floor(row.min() + 1e-6), math.floor(column.min() + 1e-6)
            bottom, right = math.ceil(row.max() - 1e-6), math.ceil(column.max() - 1e-6)
            if top < bottom and left < right:
                return Grid(
                    grid.crs, grid.transform @ Affine.translation(left, top), (bottom - top, right - left), area
                )
        raise InputError(f"{area.name}: it lies outside the rasters; a box is west,south,east,north in degrees")

    def _rim_and_lattice(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of centres all along the grid's edge, and of some throughout it."""
        rows, columns = self.shape
        lattices = [
            np.meshgrid(np.linspace(0.5, rows - 0.5, down), np.linspace(0.5, columns - 0.5, across))
            for down, across in ((2, min(columns, 50_000)), (min(rows, 50_000), 2), (64, 64))
        ]
        row, column = np.hstack([np.reshape(lattice, (2, -1)) for lattice in lattices])
        return row, column

    def recut(self, cell_km: float) -> Grid:
        """The same extent in cells of another size. In degrees, they are square at the middle latitude."""
        require_range("cell_km", cell_km, 0.001)
        rows, columns = self.shape
        width = height = cell_km / self._km_per_unit
        if self.crs.is_geographic:
            _, middle = self.transform @ (columns / 2, rows / 2)
            width, height = (float(cell_km * 1000 / metres) for metres in earth.metres_per_degree(np.array(middle)))
        t = self.transform
        across, down = width / math.hypot(t.a, t.d), height / math.hypot(t.b, t.e)
        shape = max(round(rows / down), 1), max(round(columns / across), 1)
        return Grid(self.crs, t @ Affine.scale(across, down), shape, self.area)


def _indices(window: Window) -> tuple[np.ndarray, np.ndarray]:
    (top, bottom), (left, right) = window.toranges()
    return np.arange(int(top), int(bottom)), np.arange(int(left), int(right))


@lru_cache(4)  # reading a window, masking it and predicting on it all ask for its centres
def _centres(grid: Grid, window: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    lon, lat = earth.lon_lat(*grid.centres_xy(Window(*window)), grid.crs)
    lon.flags.writeable = lat.flags.writeable = False
    return lon, lat


def _axis(centres: np.ndarray) -> tuple[float, float, int] | None:
    """The outer edge, size and number of the even cells that have these ascending centres, if there are such."""
    gaps = np.diff(centres)
    gaps = gaps[gaps > 1e-9]
    if not len(gaps):
        return None
    offsets = centres - centres[0]
    steps = int(np.rint(gaps / gaps.min()).sum())
    size = offsets[-1] / steps
    if np.abs(offsets / size - np.rint(offsets / size)).max() >= 0.01:
        return None
    return float(centres[0] - size / 2), float(size), steps + 1
