"""A simulated world, written as a GeoLifeCLEF download."""

from pathlib import Path

import numpy as np
import polars as pl
import rasterio
import rasterio.warp
import torch
from geolabel import Simulation
from geolabel.support.parallel import report_progress

from tighnari_model.ingest.glc import PATCH_CRS


def write_download(world: Simulation, folder: Path, seed: int = 0) -> None:
    """Write a simulation with the names, formats and quirks of the 2025 download.

    Each modality has a field to itself: soil is in the tables, temperature and rainfall in the climate cubes,
    greenness in the Landsat cubes, and canopy in the patches. PO ids are renumbered to collide with PA's.
    """
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    sets = {
        "PA-train": world.pa.table,
        "PA-test": world.test.table,
        "PO-train": world.po.table.with_columns(pl.col("survey_id") - len(world.pa)),
    }
    done, total = 0, sum(table.height for table in sets.values())
    for split, table in sets.items():
        lon, lat = table["lon"].to_numpy(), table["lat"].to_numpy()
        fields = world.world.environment(lon, lat)
        _write_tables(folder, split, table, fields, rng)
        eastings, northings = rasterio.warp.transform("EPSG:4326", PATCH_CRS, lon, lat)
        for id_, own, x, y in zip(table["survey_id"], fields, eastings, northings, strict=True):
            _write_arrays(folder, split, id_, own, (x, y), rng)
            done += 1
            report_progress("Writing the simulated download", done, total)


def _write_arrays(
    folder: Path, split: str, id_: int, fields: np.ndarray, place: tuple[float, float], rng: np.random.Generator
) -> None:
    heat, rain, _, canopy, greenness = fields
    nest = f"{str(id_)[-2:]}/{str(id_)[-4:-2]}"
    _write_patch(folder / f"SatelitePatches/{split}/{nest}/{id_}.tiff", canopy, *place, rng)
    cubes = f"cubes/{split}/{nest}" if split == "PO-train" else f"cubes/{split}"

    by_band, by_quarter = np.array([-1, 0, -1, 2, 1, 0])[:, None, None], [0.3, 1, 1.2, 0.5]
    landsat = 60 + 8 * greenness * by_band * by_quarter + rng.normal(0, 6, (6, 21, 4))
    landsat[:, rng.random((21, 4)) < 0.03] = np.nan
    series = "landsat-time-series" if split == "PA-train" else "landsat_time_series"
    name = f"GLC25-{split}-{series}_{id_}_cube.pt"
    _write_cube(folder / "SateliteTimeSeries-Landsat" / cubes / name, landsat, (0, 2, 1))

    season = -np.cos(np.arange(12) * np.pi / 6)[:, None] * [-900, 80, 90, 70]
    normal = np.array([7000, 2840, 2880, 2800]) + np.array([1500 * rain, *[25 * heat] * 3])
    climate = normal + season + rng.normal(0, [900, 12, 12, 12], (19, 12, 4))
    name = f"GLC25-{split.replace('PO', 'P0')}-bioclimatic_monthly_{id_}_cube.pt"
    _write_cube(folder / "BioclimTimeSeries" / cubes / name, climate, (2, 0, 1))


def _write_tables(folder: Path, split: str, table: pl.DataFrame, fields: np.ndarray, rng: np.random.Generator) -> None:
    count, (heat, rain, soil, canopy, _) = table.height, fields.T
    metadata = table.select(
        "lon",
        "lat",
        "year",
        geoUncertaintyInM=10.0,
        speciesId=pl.col("species").cast(pl.List(pl.Float64)),
        surveyId="survey_id",
    )
    if split != "PO-train":
        coast = "BLACK SEA" if split == "PA-train" else "BLACKSEA"
        metadata = metadata.with_columns(
            areaInM2=rng.choice([-np.inf, 25, 100], count),
            region=np.where(heat > 1, coast, "CONTINENTAL"),
            country=pl.lit("Simulated"),
        )
    metadata = (
        metadata.drop("speciesId").reverse()
        if split == "PA-test"
        else metadata.explode("speciesId", empty_as_null=True)
    )
    metadata.write_csv(folder / f"GLC25_{split.replace('PO', 'P0').replace('-', '_metadata_')}.csv")
    noise = rng.normal(size=(6, count))
    tables = {
        ("ClimateAverage_1981-2010", "bioclimatic"): {
            "Bio1": 2840 + 25 * (heat + noise[0]),
            "Bio12": 8000 + 1500 * (rain + noise[1]),
        },
        ("Elevation", "elevation"): {"Elevation": 600 - 150 * (heat + noise[2])},
        ("HumanFootprint", "human_footprint"): {
            "HumanFootprint-road": np.where(noise[3] > 2.5, 2147483647, noise[3] ** 2)
        },
        ("LandCover", "landcover"): {"LandCover-1": np.where(canopy + 2 * noise[4] > 0, 4, 12)},
        ("SoilGrids", "soilgrids"): {"Soilgrid-phh2o": np.where(noise[5] > 1.7, np.nan, 62 + 7 * soil)},
    }
    for (subfolder, name), columns in tables.items():
        path = folder / "EnvironmentalValues" / subfolder / f"GLC25-{split}-{name}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        pl.DataFrame({"surveyId": table["survey_id"], **columns}).fill_nan(None).write_csv(path, float_precision=2)


def _write_patch(path: Path, canopy: float, x: float, y: float, rng: np.random.Generator) -> None:
    stands = np.kron(rng.normal(canopy, 0.7, (8, 8)), np.ones((8, 8)))
    bands = np.array([900, 1000, 700, 2800])[:, None, None] + stands * np.array([-200, -80, -120, 500])[:, None, None]
    bands = (bands + rng.integers(0, 8, bands.shape) * 16).clip(1).astype(np.int16)
    bands[:, : rng.choice([0, 0, 0, 5])] = -1
    path.parent.mkdir(parents=True, exist_ok=True)
    place = {"crs": PATCH_CRS, "transform": rasterio.Affine(10, 0, x - 320, 0, -10, y + 320)}
    with rasterio.open(
        path, "w", driver="GTiff", width=64, height=64, count=4, dtype="int16", nodata=-1, compress="lzw", **place
    ) as raster:
        raster.write(bands)


def _write_cube(path: Path, values: np.ndarray, axes: tuple[int, ...]) -> None:
    """Save a permuted view, which like the real cubes is not contiguous."""
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(torch.tensor(values, dtype=torch.float32).permute(axes), path)
