"""How `0.1.0.zip` was made, from simulated data: `python make_0_1_0.py`, with release 0.1.0 installed."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import geolabel
import numpy as np
import polars as pl
import rasterio
from tighnari_model import predict, prepare, train

CPU = {"device": "cpu", "precision": "float32"}
BLEND = {
    "table": {"members": 2, "width": 16, "embedding": 4},
    "near": {"models": 2, "epochs": 20},
    "far": {"models": 2, "epochs": 10, "second_epochs": 2},
    "decoding": {"trees": 6},
    "runtime": CPU,
}
SWIN = {"patch_size": 4, "embed_dim": 8, "depths": [1, 1], "num_heads": [2, 2], "window_size": 2}
PAPER = {
    "image": {"backbone": "swin_tiny_patch4_window7_224", "pretrained": False, "options": SWIN},
    "cubes": {"width": 8, "depths": [1, 1], "heads": [2, 2]},
    "table": {"members": 2, "width": 16, "blocks": 1},
    "fusion": {"width": 8, "heads": 2, "blocks": 1},
    "training": {"batch": 16},
    "near": {"models": 2, "epochs": 4, "rate": 5e-3},
    "far": {"rate": 5e-3},
    "runtime": CPU,
}


def write_inputs():
    world = geolabel.simulate(species=15, pa_surveys=120, po_records=150, test_sites=30)
    world.pa.write("pa.parquet")
    world.test.write("sites.parquet")
    geolabel.aggregate(world.po, output="po.parquet")
    places = pl.concat(part.table.select("survey_id", "lon", "lat") for part in (world.pa, world.po, world.test))

    lon, lat = np.meshgrid(np.arange(1.05, 9, 0.1), np.arange(48.95, 43, -0.1))
    fields = world.world.environment(lon.ravel(), lat.ravel()).T.reshape(-1, *lon.shape)
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(0.1, 0, 1, 0, -0.1, 49)}
    with rasterio.open("scene.tif", "w", width=80, height=60, count=2, dtype="int16", **place) as raster:
        raster.write((fields[:2] * 20).astype("int16"))
        raster.descriptions = ("red", "nir")
    geolabel.sample(places, "scene.tif", patch_px=8, output="patches.npz")
    os.remove("scene.tif")  # noqa: PTH107

    soil = pl.when(pl.col("soil") > 0).then(pl.lit("clay")).otherwise(pl.lit("sand"))
    table = world.features.with_columns(soil=soil, canopy=pl.when(pl.col("canopy") < 1.5).then("canopy"))
    noise = np.random.default_rng(0).normal(size=(table.height, 2, 4, 4))
    cubes = (noise + table["greenness"].to_numpy()[:, None, None, None]).round(1)
    np.savez_compressed("series.npz", survey_id=table["survey_id"], values=cubes)
    prepare(features=table, cube="series=series.npz", images="patches.npz", output="store")


def write_models():
    given = {"store": "store", "pa": "pa.parquet", "po": "po.parquet"}
    blend = BLEND | {"image": {"backbone": "none"}}
    train(**given, config=blend, output="default")
    train(**given, preset="paper", config=PAPER, output="paper")
    for name in ("default", "paper"):
        outputs = {"output": f"{name}-lists.parquet", "probabilities": f"{name}-probabilities.parquet"}
        predict(name, store="store", sites="sites.parquet", device="cpu", **outputs)

    eager = blend | {"runtime": CPU | {"checkpoint_seconds": 0}}
    stop = mock.patch("tighnari_model.training.stages._record", side_effect=[None] * 5 + [KeyboardInterrupt])
    with stop, contextlib.suppress(KeyboardInterrupt):
        train(**given, config=eager, output="interrupted")


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("0.1.0")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_inputs()
        write_models()
        shutil.make_archive(archive, "zip", folder)
