"""How near a projected change comes to the truth, for virtual species on Australia's real climate.

    uv run python packages/tighnari-model/benchmarks/scenarios.py DATA

Each species is modelled alone from 600 random plots. Its change is that of the sum of its probabilities, once by
`map --future`, and once by `predict` on a store of changed features, with no flag. The presences are simulated.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import geolabel
import numpy as np
import polars as pl
import rasterio
import tighnari_model
from scipy.special import expit

SPECIES = {
    "heat-limited, 2 °C warmer": ("bio_5", lambda heat: expit(32 - heat), lambda heat: heat + 2),
    "rain-loving, 25% drier": ("bio_12", lambda rain: expit(5 * np.log(rain / 600)), lambda rain: rain * 0.75),
    "bell-shaped, 3 °C warmer": ("bio_5", lambda heat: 0.9 * np.exp(-((heat - 33) ** 2) / 12), lambda heat: heat + 3),
}


def change(now, future):
    return np.nansum(future) / np.nansum(now) - 1


def first_band(path):
    with rasterio.open(path) as raster:
        return raster.read(1, masked=True).astype(float).filled(np.nan)


def write_changed(source, target, shift):
    with rasterio.open(source) as raster:
        profile = raster.profile | {"dtype": "float32", "nodata": np.nan}
    with rasterio.open(target, "w", **profile) as raster:
        raster.write(shift(first_band(source)).astype("float32"), 1)


def trial(rasters, layer, chance, shift, seed, folder):
    """The changes by `map --future` and by stores."""
    stack = geolabel.Stack.open(rasters)
    sites = geolabel.background(stack, n=600, seed=seed).table
    present = np.random.default_rng(seed).random(600) < chance(
        stack.select([layer]).at(sites["lon"], sites["lat"])[:, 0]
    )
    plots = sites.with_columns(species=pl.Series([["virtual"] if own else [] for own in present]))
    model = tighnari_model.train(pa=plots, rasters=rasters, seed=seed, output=folder / "model")

    write_changed(rasters / f"{layer}.tif", folder / f"{layer}.tif", shift)
    tighnari_model.map(model, rasters=rasters, future=folder / f"{layer}.tif", cell_km=25, output=folder / "maps")
    mapped = change(first_band(folder / "maps/probability.tif"), first_band(folder / "maps/future/probability.tif"))

    cells = geolabel.sample(geolabel.background(stack, n=8000, seed=99), rasters).table
    predicted = []
    for table in cells, cells.with_columns(pl.Series(layer, shift(cells[layer].to_numpy()))):
        store = tighnari_model.prepare(features=table, output=folder / "store")
        predicted.append(tighnari_model.predict(model, store=store, sites=table, probabilities=True).probabilities)
        shutil.rmtree(store)
    return mapped, change(*(table["virtual"].to_numpy() for table in predicted))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    rasters = arguments.data / "australia"
    print("| species | truth | `map --future` | stores |\n| --- | --- | --- | --- |")
    for title, (layer, chance, shift) in SPECIES.items():
        values, found = first_band(rasters / f"{layer}.tif"), []
        for seed in range(arguments.seeds):
            with tempfile.TemporaryDirectory() as folder:
                found.append(trial(rasters, layer, chance, shift, seed, Path(folder)))
        cells = [", ".join(f"{own:+.0%}" for own in way) for way in zip(*found, strict=True)]
        print(f"| {title} | {change(chance(values), chance(shift(values))):+.0%} | {' | '.join(cells)} |", flush=True)
