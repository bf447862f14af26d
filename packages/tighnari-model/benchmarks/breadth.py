"""Time every command on a small and a large simulated input, as a whole process and as a Python call.

    uv run python packages/tighnari-model/benchmarks/breadth.py [small large download]

`small` and `large` are an ecologist's tables and time series. `download` has the size of GeoLifeCLEF 2025's tables.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import geolabel
import numpy as np
import polars as pl
import tighnari_model
from peers import PEAK

SIZES = {
    "small": {"plots": 500, "records": 2_000, "species": 100, "cells": 2_000, "config": ""},
    "large": {"plots": 20_000, "records": 200_000, "species": 3_000, "cells": 200_000, "config": "short.toml"},
}
SHORT = "[near]\nmodels = 1\nepochs = 1\n[far]\nmodels = 1\nepochs = 1\nsecond_epochs = 1\n"


def places(rng, count):
    centres = rng.uniform([-5, 40], [20, 58], (count // 50 + 1, 2))
    return rng.choice(centres, count) + rng.normal(0, 0.05, (count, 2))


def predictors(rng, points, columns):
    """Smooth fields under noise. The first two decide the species."""
    waves = np.random.default_rng(0).normal(0, 0.4, (2, columns)).astype(np.float32)
    return np.sin(points.astype(np.float32) @ waves) + 0.1 * rng.standard_normal((len(points), columns), np.float32)


def surveys(rng, count, rows, species, first_id=1):
    """A long table, with Zipf-distributed species whose order changes with the predictors."""
    points = places(rng, count)
    survey = np.sort(np.concatenate([np.arange(count), rng.integers(0, count, rows - count)]))
    habitat = ((predictors(rng, points, 2) * 2).round() @ [1, 7]).astype(np.int64)
    rank = (species ** rng.random(rows)).astype(np.int64) - 1
    table = {"surveyId": first_id + survey, "lon": points[survey, 0], "lat": points[survey, 1], "year": 2020}
    return pl.DataFrame(table | {"speciesId": (rank + 13 * habitat[survey] * (rank > 3)) % species})


def features(rng, table, columns):
    sites = table.unique("surveyId", maintain_order=True)
    values = predictors(rng, sites.select("lon", "lat").to_numpy(), columns)
    return sites.select("surveyId").hstack(pl.DataFrame(values, [f"x{number}" for number in range(columns)]))


def write_own_data(plots, records, species, cells, config):
    """The inputs, in the current folder, and each command's arguments and options."""
    rng = np.random.default_rng(1)
    pa, po = surveys(rng, plots, 15 * plots, species), surveys(rng, records, records, species, plots + 1)
    pa.write_csv("pa.csv")
    po.write_csv("po.csv")
    grid = geolabel.grid(bbox="-5,40,20,58", cell_km=1900 / cells**0.5, output="grid.parquet").table
    for name, table in {"known": pl.concat([pa, po]), "grid": grid.rename({"survey_id": "surveyId"})}.items():
        (own := features(rng, table, 30)).write_csv(f"{name}.csv", float_precision=4)
        values = own["x0"].to_numpy()[:, None, None, None] + rng.standard_normal((len(own), 4, 4, 10), np.float32)
        np.savez(f"{name}.npz", survey_id=own["surveyId"], values=values)
    Path("short.toml").write_text(SHORT)
    tighnari_model.prepare(features="grid.csv", cube="series=grid.npz", output="grid-store")
    training = {"store": "store", "pa": "pa.csv"}
    at_grid = {"store": "grid-store", "sites": "grid.parquet"}
    return {
        "prepare": ([], {"features": "known.csv", "cube": "series=known.npz", "output": "store"}),
        "train": ([], training | {"po": "po.csv", "output": "model"} | ({"config": config} if config else {})),
        "predict": (["model"], at_grid | {"output": "out.csv"}),
        "predict --probabilities": (["model"], at_grid | {"probabilities": "p.parquet", "output": "out.csv"}),
        "map": (["model"], at_grid | {"species": 5, "output": "range.png"}),
        "explain": (["model"], {"species": 5, "output": "explanation"}),
        "export": (["model"], {"output": "exported"}),
        "ablate": ([], training | {"comparison": "fusion", "seeds": 1, "config": "short.toml", "output": "ablation"}),
    }


def write_download():
    rng = np.random.default_rng(1)
    sets = {
        "PA-train": surveys(rng, 88_987, 1_483_637, 5_016),
        "PA-test": surveys(rng, 14_784, 14_784, 2).drop("speciesId"),
        "PO-train": surveys(rng, 3_845_533, 5_079_797, 11_255),
    }
    Path("glc").mkdir()
    for name, table in sets.items():
        table.write_csv(f"glc/GLC25_{name.replace('-', '_metadata_')}.csv")
        features(rng, table, 64).write_csv(f"glc/GLC25-{name}-bioclimatic.csv", float_precision=3)
    # The narrowest network and one epoch leave what `run` costs beside training.
    Path("short.toml").write_text(SHORT + "[table]\nmembers = 1\nwidth = 32\n")
    return {"run": (["glc"], {"config": "short.toml", "output": "run"})}


def as_command(name, arguments, options):
    flags = [f"--{option}={value}" for option, value in options.items()]
    command, start = [sys.executable, "-m", "tighnari_model", name, *arguments, *flags], time.perf_counter()
    done = subprocess.run([sys.executable, "-c", PEAK, *command], capture_output=True, text=True, check=False)
    assert not done.returncode, done.stderr
    return f"{time.perf_counter() - start:.1f} s, {int(done.stdout.split()[-1]) / 2**20:.1f} GB"


def as_call(name, arguments, options):
    function, start = getattr(tighnari_model, name), time.perf_counter()
    function(*arguments, **options)
    return f"{time.perf_counter() - start:.1f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=[*SIZES, "download"])
    parser.add_argument("--keep", type=Path, help="a new folder to leave the files in")
    parser.add_argument("--no-python", action="store_true", help="time only the commands")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = (asked.keep or Path(scratch)).resolve()
        for size in asked.sizes:
            (root / size).mkdir(parents=True)
            os.chdir(root / size)
            print(f"\n| {size} | command | Python |\n| --- | --- | --- |")
            for title, call in (write_own_data(**SIZES[size]) if size in SIZES else write_download()).items():
                figures = []
                for timed in (as_command,) if asked.no_python or size == "download" else (as_command, as_call):
                    shutil.rmtree(call[1]["output"], ignore_errors=True)
                    figures.append(timed(title.split()[0], *call))
                print("|", " | ".join([f"`{title}`", *figures]), "|", flush=True)
        os.chdir(root.parent)
