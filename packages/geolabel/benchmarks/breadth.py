"""Time every command on a small and a large simulated input, as a whole process and as a Python call.

The inputs are unlike those of `run.py`: text CSV with species names and dates, and no survey ids in the records.

    uv run python packages/geolabel/benchmarks/breadth.py [COMMAND...]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import geolabel
import numpy as np
import polars as pl
import rasterio


def write_inputs(folder, records):
    world = geolabel.simulate(species=150, pa_surveys=records // 20, po_records=records, test_sites=records // 20)
    name = "Genus " + pl.col("species").cast(pl.String).str.replace_many(list("0123456789"), list("abcdefghij")) + "us"
    day = pl.date("year", pl.col("survey_id") % 12 + 1, pl.col("survey_id") % 28 + 1)
    world.po.table.explode("species").select("lat", "lon", eventDate=day, scientificName=name + " L.").write_csv(
        folder / "po.csv"
    )
    for file, part in {"pa": world.pa, "test": world.test}.items():
        part.table.explode("species", empty_as_null=True).with_columns(species=name).write_csv(folder / f"{file}.csv")
    side = int(records**0.5 * 4)
    place = {"crs": "EPSG:3035", "transform": rasterio.Affine(6e5 / side, 0, 3.65e6, 0, -6e5 / side, 2.85e6)}
    with rasterio.open(
        folder / "r.tif", "w", width=side, height=side, count=3, dtype="int16", tiled=True, compress="lzw", **place
    ) as raster:
        raster.write(np.random.default_rng(0).integers(0, 50, (3, side, side), np.int16))
    for file, part in {"pa": world.pa, "po": world.po}.items():
        world.features.join(part.table, "survey_id", how="semi").write_csv(folder / f"{file}-features.csv")
    chances = world.world.probability(*world.test.coordinates.T).astype(np.float32)
    names = pl.DataFrame({"species": range(150)}).select(name).to_series().to_list()
    world.test.table[["survey_id"]].hstack(pl.DataFrame(chances, names, orient="row")).write_parquet(
        folder / "probabilities.parquet"
    )


def calls(folder, records):
    """Each command's arguments and options."""
    po, pa, test, out = (folder / name for name in ("po.csv", "pa.csv", "test.csv", "out.parquet"))
    return {
        "convert": ([po], {"output": out}),
        "aggregate": ([po], {"output": out}),
        "partition": ([po], {"pa": pa, "output": out}),
        "vote": ([test], {"surveys": pa, "output": out}),
        "neighbors": ([test], {"surveys": pa, "output": out}),
        "folds": ([po], {"output": out}),
        "score": ([test], {"truth": test, "pa": pa}),
        "folds --like": ([pa], {"like": test, "output": out}),
        "score --per-species": ([folder / "probabilities.parquet"], {"truth": test, "per_species": out}),
        "applicability": ([folder / "po-features.csv"], {"training": folder / "pa-features.csv", "output": out}),
        "background": ([folder / "r.tif"], {"n": records // 20, "output": out}),
        "sample": ([po, folder / "r.tif"], {"output": out}),
        "grid": ([], {"bbox": "2,44,8,48", "cell_km": 450 / records**0.5, "output": out}),
        "report": ([po], {"pa": pa, "output": folder / "out.html"}),
        "simulate": ([], {"po_records": records}),
    }


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return f"{time.perf_counter() - start:.2f}"


if __name__ == "__main__":
    rows = {}
    for records in (5_000, 5_000_000):
        with tempfile.TemporaryDirectory() as scratch:
            write_inputs(Path(scratch), records)
            for name, (arguments, options) in calls(Path(scratch), records).items():
                subcommand = name.split()[0]
                if subcommand in (sys.argv[1:] or [subcommand]):
                    function = getattr(geolabel, subcommand)
                    if records < 10_000:  # so that imports and compilation are not counted
                        function(*arguments, **options)
                    flags = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
                    command = [sys.executable, "-m", "geolabel", subcommand, *arguments, *flags]
                    rows.setdefault(name, []).append(
                        seconds(subprocess.run, command, cwd=scratch, check=True, capture_output=True)
                    )
                    rows[name].append(seconds(function, *arguments, **options))
    print("| seconds | 5,000: command | Python | 5,000,000: command | Python |\n| --- | --- | --- | --- | --- |")
    for name, figures in rows.items():
        print("|", " | ".join([f"`{name}`", *figures]), "|")
