"""A small simulated landscape, and virtual species on it whose truth is known."""

import geolabel
import numpy as np
import polars as pl
import rasterio
from scipy.special import expit

WEST, SOUTH, EAST, NORTH, CELL = 130, -40, 142, -20, 0.25
LON, LAT = np.meshgrid(np.arange(WEST, EAST, CELL) + CELL / 2, np.arange(NORTH, SOUTH, -CELL) - CELL / 2)
LAYERS = {
    "heat": 45 + 0.7 * LAT + 2 * np.sin(LON),
    "rain": 900 + 500 * np.sin(0.7 * LON) * np.cos(0.5 * LAT),
    "slope": np.random.default_rng(0).uniform(1, 30, LON.shape),
    "soil": np.floor(2 * LON + 3 * LAT) % 3,
}
SPECIES = {
    "Frigida montana": lambda at: expit(24 - at["heat"]),
    "Pluvia media": lambda at: 0.95 * np.exp(-(((at["rain"] - 1000) / 200) ** 2)),
    "Fortuita vaga": lambda at: np.full(len(at["heat"]), 0.3),
}
QUICK = {"near": {"epochs": 12}, "far": {"epochs": 6}, "table": {"width": 32}, "decoding": {"trees": 20}}


def write_layers(folder, **layers):
    """Rasters with a sea along their western edge."""
    folder.mkdir(exist_ok=True)
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(CELL, 0, WEST, 0, -CELL, NORTH), "nodata": np.nan}
    for name, values in layers.items():
        shape = {"count": 1, "height": LON.shape[0], "width": LON.shape[1], "dtype": "float32"}
        with rasterio.open(folder / f"{name}.tif", "w", **shape, **place) as raster:
            raster.write(np.where(LON < WEST + 1, np.nan, values), 1)
    return folder


def plots_on(rasters, count, seed=0, area=None):
    """Random plots with their `species`, and their predictors."""
    sites = geolabel.background(rasters, n=count, seed=seed, area=area)
    table, rng = geolabel.sample(sites, rasters).table, np.random.default_rng(seed)
    at = {name: table[name].to_numpy() for name in LAYERS}
    present = np.column_stack([rng.random(count) < chance(at) for chance in SPECIES.values()])
    return table.with_columns(species=pl.Series([sorted(np.array(list(SPECIES))[row].tolist()) for row in present]))


def bands(path):
    """A GeoTIFF's bands by name, scaled and with NaN for no-data."""
    with rasterio.open(path) as raster:
        values = raster.read(masked=True).astype(float).filled(np.nan) * raster.scales[0]
        return dict(zip(raster.descriptions, values, strict=True))
