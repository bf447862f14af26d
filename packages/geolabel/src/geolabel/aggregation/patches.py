"""The square around a survey: its extent, its outline, and an index of which surveys it holds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
lazy import shapely

from geolabel import earth
from geolabel.aggregation import kernels
from geolabel.labels import Labels, list_column, offsets_of, ranges, run_starts
from geolabel.support.errors import InputError, require_range
from geolabel.support.parallel import imap, slices, slices_by_load

EDGE_M = 1e-6
"""The edge is inside, rounding included."""
_GRID_M = 2.0**25 / 180  # a projected grid is scaled by this, so that it shares the index made for degrees
_LEAST_ROW = 2.0**-11  # keeps the keys within 63 bits
_CHUNK_LABELS = 1 << 22


@dataclass(frozen=True)
class Patch:
    """A square of side `size_m`: north-aligned on the ground, or on the grid of `crs`."""

    size_m: float
    crs: str | None = None
    max_year_gap: int | None = None

    def __post_init__(self) -> None:
        require_range("patch_size_m", self.size_m, 0.01, 1e6)
        require_range("max_year_gap", self.max_year_gap, 0, 10000)
        if self.crs is not None and not earth.parse_crs(self.crs).is_projected:
            raise InputError(f"patch_crs must be a projected CRS, such as EPSG:3035, not {self.crs}")

    def _scale(self) -> float:
        return earth.parse_crs(self.crs).axis_info[0].unit_conversion_factor / _GRID_M

    def plane(self, table: pl.DataFrame, threads: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Surveys in coordinates along which patches are boxes, with x within ±180 and y within ±90."""
        lon, lat = table["lon"].to_numpy(), table["lat"].to_numpy()
        if self.crs is None:
            return lon, lat

        def project(part: slice) -> np.ndarray:
            return np.array(earth.reproject(lon[part], lat[part], earth.WGS84, self.crs))

        x, y = np.hstack(list(imap(project, slices(len(lon), 1 << 19), threads, "Projecting"))) * self._scale()
        outside = np.flatnonzero(~((np.abs(x) < 170) & (np.abs(y) < 90)))
        if len(outside):
            raise InputError(f"survey {table['survey_id'][int(outside[0])]} lies outside the area of {self.crs}")
        return x, y

    def halves(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Half the width and half the height, on the plane, of patches centred at `y`."""
        half = self.size_m / 2 + EDGE_M
        if self.crs is not None:
            return (np.full(len(y), half / _GRID_M),) * 2
        east, north = earth.metres_per_degree(y)
        return np.minimum(half / east, 180), half / north

    def footprints(self, table: pl.DataFrame) -> np.ndarray:
        """The patches as WGS84 polygons, cut in two where they cross the antimeridian."""
        x, y = self.plane(table)
        half_x, half_y = self.halves(y)
        xs = x[:, None] + half_x[:, None] * np.array([-1, 1, 1, -1])
        ys = y[:, None] + half_y[:, None] * np.array([-1, -1, 1, 1])
        if self.crs is not None:
            xs, ys = earth.reproject(xs / self._scale(), ys / self._scale(), self.crs, earth.WGS84)
            lon = table["lon"].to_numpy()[:, None]
            xs = lon + earth.wrap(xs - lon)
        shapes = shapely.polygons(np.stack([xs, ys.clip(-90, 90)], axis=-1))
        for row in np.flatnonzero((np.abs(xs) > 180).any(axis=1)):
            turns = [shapely.Polygon(np.c_[xs[row] + turn, ys[row].clip(-90, 90)]) for turn in (-360, 0, 360)]
            shapes[row] = shapely.union_all(shapely.clip_by_rect(turns, -180, -90, 180, 90))
        return shapes


class PatchIndex:
    """Surveys gathered into places, and places sorted into rows of half a patch's height.

    A place is a distinct point (and year, under a year gap), so a stack of records costs no more than one.
    A patch's places lie in three runs of consecutive places. Only the runs' ends are kept, never the pairs.
    Surveys are numbered in the order given, which must be that of their ids.
    """

    def __init__(self, table: pl.DataFrame, x: np.ndarray, y: np.ndarray, patch: Patch, threads: int | None):
        self.threads = threads
        self.timed = patch.max_year_gap is not None
        self.gap = patch.max_year_gap or 0
        year = np.zeros(len(x), np.int16)
        if self.timed:
            year = table["year"].clip(-9999, 9999).fill_null(kernels.NO_YEAR).cast(pl.Int16).to_numpy()
        height = max(patch.halves(np.zeros(1))[1][0] * (1 + 1e-9), _LEAST_ROW)
        keys = ((y + 90) / height).astype(np.int64) * kernels.ROW
        keys += ((x + 180) * (kernels.ROW / 360)).astype(np.int64) & (kernels.ROW - 1)
        self.order = pl.Series(keys).arg_sort().to_numpy().astype(np.int32)  # on every core
        keys = keys.take(self.order)
        self.new = self._find_places(keys, y, year)
        self.place_of = np.empty(len(x), np.int32)
        self.place_of[self.order] = np.cumsum(self.new, dtype=np.int32) - 1
        first = self.order[self.new]
        keys, self.y, self.year = keys[self.new], y[first], year[first]
        self.half, reach = np.empty(len(keys)), np.empty(len(keys), np.int64)

        def measure(part: slice) -> bool:
            half_x, self.half[part] = patch.halves(self.y[part])
            reach[part] = half_x * (kernels.ROW / 360) + 1
            column = keys[part] & (kernels.ROW - 1)
            return bool((np.minimum(column, kernels.ROW - 1 - column) < reach[part]).any())

        parts = slices(len(keys), 1 << 16)
        wraps = any(list(imap(measure, parts, threads, "Measuring patches")))
        self.spans = np.empty((len(keys), 6 if wraps else 3, 2), np.int32)
        list(imap(lambda p: kernels.find_spans(keys, reach, p.start, p.stop, self.spans), parts, threads, "Indexing"))

    def _find_places(self, keys: np.ndarray, y: np.ndarray, year: np.ndarray) -> np.ndarray:
        """Mark the first survey of each place, after ordering those that share a key by y and year."""
        new = run_starts(keys)
        tied = np.flatnonzero(~new)

        def differing() -> np.ndarray:
            this, before = self.order[tied], self.order[tied - 1]
            return tied[(y[this] != y[before]) | (year[this] != year[before])]

        if len(mixed := np.unique(keys[differing()])):
            first = np.searchsorted(keys, mixed)
            rows = ranges(first, np.searchsorted(keys, mixed, "right") - first)
            surveys = self.order[rows]
            self.order[rows] = surveys[np.lexsort((year[surveys], y[surveys], keys[rows]))]
            new[differing()] = True
        return new

    def choose(self, state: np.ndarray, fixed: np.ndarray) -> None:
        """Set the `state` of the surveys that are not `fixed`: see `kernels.choose`."""
        cover, painted = np.zeros((2, len(self.y)), np.uint8)
        years = self.year if self.timed else self.year[:0]
        kernels.choose(self.place_of, fixed, state, self.spans, self.y, self.half, years, self.gap, cover, painted)

    def _chunks(self, places: np.ndarray, starts: np.ndarray, most: int) -> list[tuple[slice, np.ndarray, int]]:
        """Cut `places` so that each part's output is bounded. Each comes with its runs, and that bound."""

        def cut(block: slice) -> list[tuple[slice, np.ndarray, int]]:
            counts = np.zeros(len(places[block]), np.int64)
            runs = np.empty((len(counts), *self.spans.shape[1:]), np.int32)
            kernels.locate(places[block], self.spans, starts, runs, counts)
            room = offsets_of(np.minimum(counts, most))
            return [
                (
                    slice(block.start + part.start, block.start + part.stop),
                    runs[part],
                    room[part.stop] - room[part.start],
                )
                for part in slices_by_load(room, _CHUNK_LABELS)
            ]

        return [
            chunk for chunks in imap(cut, slices(len(places), 1 << 17), self.threads, "Planning") for chunk in chunks
        ]

    def gather(self, labels: Labels) -> None:
        """Lay out the surveys' labels by place, for `unions`."""
        self.vocabulary, self.starts = labels.vocabulary, np.empty(len(self.y) + 1, np.int32)
        self.entries = np.zeros(len(labels.codes) + len(self.y), kernels.ENTRY)
        last_place = np.full(len(self.vocabulary), -1, np.int32)
        kernels.gather_entries(
            self.order, self.new, labels.offsets, labels.codes, self.y, self.year, last_place, self.starts, self.entries
        )

    def unions(self, primaries: np.ndarray) -> Iterator[tuple[np.ndarray, pl.Series, pl.Series]]:
        """Yield chunks of `primaries`, each with its `species` and `n_merged` columns."""
        species, integers = len(self.vocabulary), self.vocabulary.dtype == pl.Int64
        keys = self.vocabulary.to_numpy(writable=True) if integers else np.arange(species)
        places = self.place_of[primaries]

        def unite(chunk: tuple[slice, np.ndarray, int]) -> tuple[np.ndarray, pl.Series, pl.Series]:
            part, runs, room = chunk
            own, out = places[part], np.empty(room, np.int64)
            bits, words = np.zeros(species // 64 + 1, np.uint64), np.zeros(species // 4096 + 1, np.uint64)
            merged, offsets = np.empty(len(own), np.int64), np.zeros(len(own) + 1, np.int64)
            years = self.year[own if self.timed else own[:0]]
            kernels.unite(
                runs,
                self.y[own],
                self.half[own],
                years,
                self.gap,
                self.entries,
                keys,
                bits,
                words,
                merged,
                offsets,
                out,
            )
            out.resize(offsets[-1], refcheck=False)
            column = list_column("species", offsets, out if integers else self.vocabulary.gather(out))
            return primaries[part], column, pl.Series("n_merged", merged)

        return imap(unite, self._chunks(places, self.starts, species), self.threads, "Merging patches")

    def members(self, primaries: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield chunks of the sorted pairs of a primary and a survey in its patch."""
        starts = np.append(np.flatnonzero(self.new), len(self.new)).astype(np.int32)
        places = self.place_of[primaries]

        def pairs(chunk: tuple[slice, np.ndarray, int]) -> tuple[np.ndarray, np.ndarray]:
            low, high = np.moveaxis(chunk[1], -1, 0)
            member = self.order[ranges(low.ravel(), (high - low).ravel())]
            primary = np.repeat(primaries[chunk[0]], (high - low).sum(axis=1))
            own, other = self.place_of[primary], self.place_of[member]
            inside = np.abs(self.y[other] - self.y[own]) <= self.half[own]
            inside &= kernels.same_time.py_func(self.year[own].astype(int), self.year[other], self.gap)
            packed = np.sort(primary[inside] << 32 | member[inside])
            return packed >> 32, packed & (2**32 - 1)

        return imap(pairs, self._chunks(places, starts, len(self.new)), self.threads, "Listing members")
