"""What real imagery adds, on 20,000 plots of eu-forest with 32-pixel patches of Blue Marble.

    uv run python packages/tighnari-model/benchmarks/images.py DATA

It downloads ResNet-18's weights. To save time, each model has two networks in place of five.
"""

import argparse
import tempfile
import time
from pathlib import Path

import accuracy
import geolabel
import polars as pl
import real
import tighnari_model

SHORT = {"near": {"models": 2}}
WITHOUT_PLACE = {"table": {"directions": 0}, "decoding": {"soft_vote_k": 0}}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        case = real.load(data, "eu-forest", folder)
        plots = geolabel.Surveys(case.surveys["pa"].table.sample(20_000, seed=0).sort("survey_id"))
        case.surveys, case.truth = {"pa": plots}, geolabel.Surveys(case.truth.table.gather_every(6))
        places = pl.concat(own.table.select("survey_id", "lon", "lat") for own in (plots, case.truth))
        geolabel.sample(places, data / "rasters/bluemarble.tif", patch_px=32, output=folder / "patches.npz")
        images = {"store": tighnari_model.prepare(images=folder / "patches.npz", output=folder / "store")}

        print("| inputs | F1 | training |\n| --- | --- | --- |")
        usual = accuracy.commonest("eu-forest", case, 0)[1]
        print(f"| commonest species | {geolabel.score(usual, truth=case.truth)['f1']:.4f} | |", flush=True)
        for title, (predictors, options) in {
            "images alone, without position or neighbours": (images, {"config": SHORT | WITHOUT_PLACE}),
            "rasters": (case.predictors, {"config": SHORT, **case.training}),
            "rasters and images": (case.predictors | images, {"config": SHORT, **case.training}),
        }.items():
            start = time.perf_counter()
            model = tighnari_model.train(pa=plots, **predictors, **options, output=None)
            seconds = time.perf_counter() - start
            lists = tighnari_model.predict(model, sites=case.sites, **predictors).table
            f1 = geolabel.score(lists.select("survey_id", pl.col("species").fill_null([])), truth=case.truth)["f1"]
            print(f"| {title} | {f1:.4f} | {seconds:.0f} s |", flush=True)
