"""Virtual species in a simulated landscape, for demonstrations and tests."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
lazy from affine import Affine

from geolabel.earth import WGS84, parse_crs
from geolabel.labels import Labels, list_column
from geolabel.support.errors import InputError, require_range
from geolabel.support.files import check_writable, whole
from geolabel.support.options import FilePath
from geolabel.support.parallel import imap, slices
from geolabel.surveys import Surveys, provenance
lazy from geolabel.rasters.cells import Grid
lazy from geolabel.rasters.writing import write_raster

FIELDS_KM = {"temperature": 400, "rainfall": 250, "soil": 40, "canopy": 4, "greenness": 6}
"""Each environmental field, and its typical wavelength."""
_WEST, _PA_EAST, _FAR_WEST, _EAST, _SOUTH, _NORTH = 2.0, 5.5, 6.5, 8.0, 44.0, 48.0
_PO_ONLY = 0.15
CHANGE_BY_2080 = {"temperature": 0.8, "rainfall": -0.5}
"""What the future adds to a field, in its standard deviations."""
_CELL_DEGREES = 0.01


class World:
    """Smooth environmental fields, and species with Gaussian niches on them."""

    def __init__(self, species: int, rng: np.random.Generator) -> None:
        fields = len(FIELDS_KM)
        self.waves = rng.normal(size=(fields, 2, 12)) * 4 / np.array([*FIELDS_KM.values()])[:, None, None]
        self.phases = rng.uniform(0, 2 * np.pi, (fields, 12))
        self.optima = rng.normal(size=(species, fields))
        chosen = rng.random((species, fields)).argsort(axis=1) < 2  # each species minds two fields
        self.sharpness = chosen / rng.uniform(0.5, 0.9, (species, fields)) ** 2
        self.peaks = 0.95 * rng.beta(2, 1, species)
        self.po_only = np.arange(species) >= species * (1 - _PO_ONLY)

    def environment(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """The fields at each point, of shape (points, fields), with mean 0 and variance 1."""
        km = np.column_stack([lon * 77.0, lat * 111.0])
        fields = [np.cos(km @ wave + phase).sum(axis=1) for wave, phase in zip(self.waves, self.phases, strict=True)]
        return np.column_stack(fields) / np.sqrt(6)

    def field(self, name: str, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """One field of `environment` at every crossing of `lat` and `lon`, of shape (lat, lon)."""
        index = list(FIELDS_KM).index(name)
        eastward, northward = self.waves[index]
        along = np.outer(eastward, lon * 77.0)
        down = np.outer(lat * 111.0, northward) + self.phases[index]
        return (np.cos(down) @ np.cos(along) - np.sin(down) @ np.sin(along)) / np.sqrt(6)  # the cosine of a sum

    def probability(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Each species' chance of presence, of shape (points, species)."""
        at, pull = self.environment(lon, lat), self.sharpness * self.optima
        misfit = at**2 @ self.sharpness.T - 2 * at @ pull.T + (pull * self.optima).sum(axis=1)
        chance = self.peaks * np.exp(-misfit / 2)
        chance[:, self.po_only] *= (lon > _FAR_WEST)[:, None]  # they grow only where no plot is surveyed
        return chance


@dataclass(frozen=True)
class Simulation:
    """Simulated surveys. `features` holds the fields at every survey; ids are unique across the sets."""

    world: World
    pa: Surveys
    po: Surveys
    test: Surveys
    features: pl.DataFrame

    @property
    def summary(self) -> list[str]:
        return [
            f"Simulated {len(self.world.peaks):,} species, {len(self.pa):,} PA surveys, {len(self.po):,} PO records "
            f"and {len(self.test):,} test sites"
        ]


def simulate(
    *,
    species: int = 120,
    pa_surveys: int = 1500,
    po_records: int = 10000,
    test_sites: int = 400,
    seed: int = 0,
    output: FilePath | None = None,
) -> Simulation:
    """Simulate clustered PA surveys, one-species PO records biased to towns and showy species, and test sites.

    Half the test sites lie near PA surveys. The others lie far to the east, where some species that only PO
    has seen grow. `output` is a new folder for pa.csv, po.csv, test_sites.csv, test_truth.csv and features.csv.
    It also gets the fields as rasters in climate/, and the warmer and drier ones in climate-2080/.

    >>> import geolabel
    >>> len(geolabel.simulate(pa_surveys=50, po_records=100, test_sites=10).pa)
    50
    """
    sizes = {"species": species, "pa_surveys": pa_surveys, "po_records": po_records, "test_sites": test_sites}
    for name, size in sizes.items():
        require_range(name, size, 1, 20_000 if name == "species" else 1e8)
    require_range("seed", seed, 0)
    if output is not None and Path(output).exists() and (Path(output).is_file() or any(Path(output).iterdir())):
        raise InputError(f"{output}: it already exists; choose a new folder")
    if output is not None:
        check_writable(output)
    rng = np.random.default_rng(seed)
    world, origin = World(species, rng), provenance("simulate", sizes | {"seed": seed})
    showiness = rng.lognormal(0, 1, species)

    def anywhere(count: int, west: float, east: float) -> np.ndarray:
        return rng.uniform([west, _SOUTH], [east, _NORTH], (count, 2))

    def around(centres: np.ndarray, count: int, km: float, weights: np.ndarray | None = None) -> np.ndarray:
        return rng.choice(centres, count, p=weights) + rng.normal(size=(count, 2)) * km / [77, 111]

    def observe(points: np.ndarray, first_id: int, *, one_each: bool = False) -> Surveys:
        (lon, lat), lists = points.round(6).T.copy(), []

        def chances(part: slice) -> np.ndarray:
            chance = world.probability(lon[part], lat[part])
            return np.cumsum(chance * showiness + 1e-12, axis=1) if one_each else chance

        # Only this loop draws, so the threads do not affect the result.
        for odds in imap(chances, slices(len(lon), (1 << 17) // species), None, "Simulating"):
            if one_each:
                found = (odds < rng.random((len(odds), 1)) * odds[:, -1:]).sum(axis=1)
                lists.append(list_column("species", np.arange(len(found) + 1), found))
            else:
                present = rng.random(odds.shape) < odds
                lists.append(Labels.from_mask(present, pl.Series(np.arange(species))).column())
        table = {"survey_id": first_id + np.arange(len(lon)), "lon": lon, "lat": lat, "species": pl.concat(lists)}
        return Surveys(pl.DataFrame(table | {"year": rng.integers(2017, 2022, len(lon))}), origin)

    plots = around(anywhere(pa_surveys // 15 + 1, _WEST, _PA_EAST), pa_surveys, 5)
    towns = anywhere(po_records // 100 + 1, _WEST, _EAST)
    crowds = 1 / np.arange(1, len(towns) + 1) ** 0.7
    rural = po_records // 4
    records = np.vstack([around(towns, po_records - rural, 1, crowds / crowds.sum()), anywhere(rural, _WEST, _EAST)])
    sites = np.vstack([around(plots, test_sites // 2, 2), anywhere(test_sites - test_sites // 2, _FAR_WEST, _EAST)])
    pa = observe(plots, 1)
    po = observe(rng.permutation(records), 1 + pa_surveys, one_each=True)
    test = observe(sites, 1 + pa_surveys + po_records)
    places = pl.concat(part.table.select("survey_id", "lon", "lat") for part in (pa, po, test))
    points = places.select("lon", "lat").to_numpy()
    parts = imap(lambda part: world.environment(*points[part].T), slices(len(points), 1 << 13), None, "Sampling fields")
    fields = np.vstack(list(parts)).round(4)
    features = places.select("survey_id").hstack(pl.DataFrame(fields, list(FIELDS_KM), orient="row"))
    if output is not None:
        with whole(output) as folder:
            folder.mkdir()
            for name, part in {"pa": pa, "po": po, "test_truth": test}.items():
                part.table.explode("species", empty_as_null=True).write_csv(folder / f"{name}.csv")
            test.table.drop("species").write_csv(folder / "test_sites.csv")
            features.write_csv(folder / "features.csv")
            _write_rasters(world, points, folder)
    return Simulation(world, pa, po, test, features)


def _write_rasters(world: World, points: np.ndarray, folder: Path) -> None:
    """Write a GeoTIFF of each field over all `points`, with a sea to the west of them."""
    west, south = np.minimum(points.min(axis=0), [_WEST, _SOUTH]).round(1) - [0.6, 0.1]
    east, north = np.maximum(points.max(axis=0), [_EAST, _NORTH]).round(1) + 0.1
    lon = np.arange(west + _CELL_DEGREES / 2, east, _CELL_DEGREES)
    lat = np.arange(north - _CELL_DEGREES / 2, south, -_CELL_DEGREES)
    grid = Grid(parse_crs(WGS84), Affine(_CELL_DEGREES, 0, west, 0, -_CELL_DEGREES, north), (len(lat), len(lon)))
    coast = west + 0.3 + 0.15 * np.sin(3 * lat) + 0.05 * np.sin(11 * lat)
    sea = lon < coast[:, None]

    def save(path: Path, values: np.ndarray) -> None:
        thousandths = np.where(sea, -32768, np.rint(values * 1000)).astype(np.int16)
        with write_raster(path, grid, [path.stem], dtype="int16", nodata=-32768, scale=0.001) as write:
            write(grid.whole, thousandths[None])

    for name in FIELDS_KM:
        values = world.field(name, lon, lat)
        save(folder / "climate" / f"{name}.tif", values)
        if name in CHANGE_BY_2080:
            save(folder / "climate-2080" / f"{name}.tif", values + CHANGE_BY_2080[name])
