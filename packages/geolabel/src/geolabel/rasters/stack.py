"""Named raster layers, which may differ in grid and CRS."""

import difflib
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.windows import Window

from geolabel import earth
from geolabel.rasters import pixels
from geolabel.rasters.areas import Area
from geolabel.rasters.cells import Grid
from geolabel.rasters.layers import Layer, open_layers
from geolabel.rasters.raster import Raster
from geolabel.support.errors import InputError, listing
from geolabel.support.limits import check_memory
from geolabel.support.options import ReadOptions, Source

MAX_CELLS = 20_000_000_000  # the whole Earth at 250 m has 13 billion


class Stack:
    """Raster layers, known by name and never by position. Values are float32, with NaN for gaps.

    >>> import geolabel, tempfile
    >>> folder = tempfile.mkdtemp()
    >>> _ = geolabel.simulate(pa_surveys=50, po_records=100, test_sites=10, output=folder)
    >>> now = geolabel.Stack.open(folder + "/climate").select(["Temperature", "soil"])
    >>> later = now.replace(geolabel.Stack.open(folder + "/climate-2080"), ignore=["rainfall"])
    >>> later.names, (later.at([5], [46]) - now.at([5], [46])).astype(float).round(2).tolist()
    (['Temperature', 'soil'], [[0.8, 0.0]])
    """

    def __init__(self, layers: Sequence[Layer], options: ReadOptions | None = None) -> None:
        self._layers = tuple(layers)
        self._options = options or {}

    @classmethod
    def open(cls, rasters: Any, *, crs: str | None = None) -> Stack:
        """Find the layers, without reading their pixels.

        Args:
            rasters: A file, a folder, a pattern, `NAME=FILE`, `NAME=FILE:BAND`, a list of these, or a mapping of
                names to files. A layer is named by its band's description, or else its file's stem.
            crs: The CRS of files that state none.
        """
        return rasters if isinstance(rasters, Stack) else cls(open_layers(rasters, crs), {"crs": crs})

    @property
    def layers(self) -> tuple[Layer, ...]:
        """Each layer's file and band."""
        return self._layers

    @property
    def names(self) -> list[str]:
        """The layers' names, in the order of the columns that `at` and `read` give."""
        return [layer.name for layer in self.layers]

    @property
    def files(self) -> list[Path]:
        """The files that the layers are in."""
        return list(dict.fromkeys(layer.raster.path for layer in self.layers))

    def __len__(self) -> int:
        return len(self.layers)

    def __repr__(self) -> str:
        return f"Stack({listing(self.names)})"

    def _find(self, name: str) -> Layer | None:
        """The one layer that has this name, or else this alias, or else this description."""
        key = name.casefold()
        for found in (
            [layer for layer in self.layers if layer.name.casefold() == key],
            [layer for layer in self.layers if key in map(str.casefold, layer.aliases)],
            [layer for layer in self.layers if layer.label and layer.label.casefold() == key],
        ):
            if found:
                return found[0] if len({(layer.raster, layer.band) for layer in found}) == 1 else None
        return None

    def matching(self, names: Collection[str]) -> dict[str, str]:
        """The layer for each of `names` that has one. Case is ignored, and `sample`'s column names count."""
        return {name: layer.name for name in names if (layer := self._find(name))}

    def select(self, names: Sequence[str]) -> Stack:
        """The layers that `names` mean, in that order and under those names."""
        found = {name: layer for name in names if (layer := self._find(name))}
        if missing := [name for name in names if name not in found]:
            spare = [layer for layer in self.layers if layer not in found.values()]
            raise InputError(
                f"the rasters have no layer {listing(missing)}; they have {listing(self.names)}. "
                + _advice(missing, spare)
            )
        layers = [found[name] for name in names]
        renamed = [
            replace(layer, name=name, aliases=(layer.name, *layer.aliases))
            for name, layer in zip(names, layers, strict=True)
        ]
        return Stack(renamed, self._options)

    def replace(self, other: Stack, *, ignore: Collection[str] = ()) -> Stack:
        """The same names, with the layers of `other` in place of those that they match.

        A layer of `other` that replaces nothing is an error, unless it matches one of `ignore`.
        """
        new = {layer.name: match for layer in self.layers if (match := other._find(layer.name))}
        by_name = list(new.values())
        for layer in self.layers:
            for match in map(other._find, layer.aliases):
                if match and match not in by_name:
                    new.setdefault(layer.name, match)
        accounted = [*new.values(), *map(other._find, ignore)]
        spare = [layer for layer in other.layers if layer not in accounted]
        if spare or not new:
            spare = spare or list(other.layers)
            raise InputError(
                f"{spare[0].raster.path}: no layer in use is called {listing([layer.name for layer in spare])}, so "
                f"nothing is replaced; they are {listing(self.names)}. "
                + _advice([name for name in self.names if name not in new], spare)
            )
        layers = [
            replace(layer, raster=new[layer.name].raster, band=new[layer.name].band) if layer.name in new else layer
            for layer in self.layers
        ]
        return Stack(layers, self._options)

    def by_raster(self) -> Iterator[tuple[Raster, list[int], slice]]:
        """Runs of layers that share a raster: that raster, their bands, and their place in the stack."""
        start = 0
        for raster, run in groupby(self.layers, lambda layer: layer.raster):
            bands = [layer.band for layer in run]
            yield raster, bands, slice(start, start + len(bands))
            start += len(bands)

    def _gathered(self) -> tuple[Stack, np.ndarray | slice]:
        """The layers with each raster's together, and the columns that put them back in order."""
        rasters = {raster: index for index, raster in enumerate(dict.fromkeys(one.raster for one in self.layers))}
        order = np.argsort([rasters[layer.raster] for layer in self.layers], kind="stable")
        back = slice(None) if (np.diff(order) == 1).all() else np.argsort(order)
        return Stack([self.layers[index] for index in order]), back

    def at(self, lon: Any, lat: Any, *, threads: int | None = None) -> np.ndarray:
        """The pixel under each site, of shape (sites, layers). Each block of a file is read once."""
        locate = pixels.Locator(np.asarray(lon, float).ravel(), np.asarray(lat, float).ravel())
        check_memory(len(locate.lon) * len(self) * 4, "pass fewer sites at a time")
        stack, back = self._gathered()
        values = np.full((len(locate.lon), len(self)), np.nan, np.float32)
        for raster, bands, part in stack.by_raster():
            pixels.read_values(raster, bands, locate(raster.grid), values[:, part], threads)
        return values[:, back]

    def read(self, grid: Grid, window: Window) -> np.ndarray:
        """The pixel under each cell's centre, of shape (cells, layers). Several threads may read at once."""
        stack, back = self._gathered()
        values = np.full((int(window.height) * int(window.width), len(self)), np.nan, np.float32)
        locate = None
        for raster, bands, part in stack.by_raster():
            if not earth.same_crs(raster.grid.crs, grid.crs):
                locate = locate or pixels.Locator(*grid.centres(window))
                places = locate(raster.grid)
            elif pixels.read_aligned(raster, bands, grid, window, values[:, part]):
                continue
            else:
                places = pixels.Places(raster.grid, *grid.centres_xy(window))
            pixels.read_values(raster, bands, places, values[:, part], 1, again=True)
        return values[:, back]

    @property
    def finest(self) -> Grid:
        """The grid with the smallest cells on the ground; of equals, the first."""
        if not self.layers:
            raise InputError("give one or more rasters")
        grids = list(dict.fromkeys(layer.raster.grid for layer in self.layers))
        sizes = np.array([grid.typical_km2 or np.inf for grid in grids])
        return grids[np.argmax(sizes <= sizes.min() * 1.001)]

    def grid(self, *, area: Source | None = None, cell_km: float | None = None) -> Grid:
        """The finest layer's own grid.

        Args:
            area: Keep to polygons (a GIS file or a GeoDataFrame), or to west, south, east and north in degrees.
            cell_km: Cut the same extent into cells of this side.
        """
        region = None if area is None else Area.of(area, self._options)
        grid = self.finest if region is None else self.finest.cut(region)
        if cell_km is not None:
            grid = grid.recut(cell_km) if region is None else grid.recut(cell_km).cut(region)
        cells = grid.shape[0] * grid.shape[1]
        if cells > MAX_CELLS:
            raise InputError(f"{cells:,} cells are over the limit of {MAX_CELLS:,}: raise --cell-km, or pass --area")
        if region is not None and not any(grid.inside(window).any() for window in grid.windows(1 << 16)):
            raise InputError(f"{region.name}: no cell's centre lies inside it; lower --cell-km")
        return grid


def has_data(values: np.ndarray) -> np.ndarray:
    """A mask of the rows of (cells, layers) that do not lack most of their layers."""
    return 2 * np.count_nonzero(np.isnan(values), axis=1) <= values.shape[1]


def _advice(names: Sequence[str], spare: Sequence[Layer]) -> str:
    """What to type, so that the likeliest of the `spare` layers gets one of `names`."""
    if not names:
        return "Leave it out."
    if not spare:
        return f"Add it as {shlex.quote(f'{names[0]}=FILE')}"

    def likeness(pair: tuple[str, Layer]) -> float:
        name, layer = pair
        spellings = (layer.name, *layer.aliases)
        return max(difflib.SequenceMatcher(None, name.casefold(), own.casefold()).ratio() for own in spellings)

    name, layer = max(((name, layer) for name in names[:20] for layer in spare), key=likeness)
    path, band = layer.raster.path, layer.label or str(layer.band + 1)
    if len(layer.raster.descriptions) == 1 and not layer.raster.variable:
        entry = f"{name}={path}"
    elif name.casefold().endswith(f"_{band}".casefold()):  # another stem names all of the file's bands
        entry = f"{name[: -len(band) - 1]}={path}"
    else:
        entry = f"{name}={path}:{band}"
    return f"If {layer.name} is {name}, pass {shlex.quote(entry)}"
