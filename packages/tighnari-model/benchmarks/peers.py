"""Whole jobs on real data beside the tools that users would otherwise pick, as whole processes on every core.

    uv run --group benchmarks python packages/tighnari-model/benchmarks/peers.py DATA [JOB...]

Each job runs once. Maxent is elapid's, with its defaults. It maps each species that has five records, in parallel
processes, where we map every species.
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import geolabel
import numpy as np
import polars as pl
import real

# A child's peak memory starts from its parent's, so a small process stands between.
PEAK = "import resource as r, subprocess, sys; subprocess.check_call(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)"
WITHOUT_BFLOAT16 = """import torch, tighnari_model.cli
torch.cpu._is_avx512_bf16_supported = lambda: False
tighnari_model.cli.main()"""


def measure(*commands):
    """The seconds that some Python commands take in all, and the most gigabytes."""
    start, peak = time.perf_counter(), 0
    for command in commands:
        done = subprocess.run(
            [sys.executable, "-c", PEAK, sys.executable, *map(str, command)], cwd=FOLDER, capture_output=True, text=True
        )
        assert not done.returncode, done.stderr
        peak = max(peak, int(done.stdout.split()[-1]) / 2**20)
    return time.perf_counter() - start, peak


def ours(command, *arguments, **options):
    flags = [
        f"--{name}={own}" for name, given in options.items() for own in (given if isinstance(given, list) else [given])
    ]
    return [*LAUNCH, command, *arguments, *flags]


def peer(function, *arguments):
    return [Path(__file__).resolve(), DATA, "--peer", function.__name__, *arguments]


def row(work, own, name, other):
    print(
        f"| {work} | {own[0]:.1f} s, {own[1]:.1f} GB | {name}: {other[0]:.1f} s | {other[0] / own[0]:.2f}× |",
        flush=True,
    )


def one_maxent(background, cells, presences):
    return real.maxent(presences, background).predict(cells).astype(np.float32)


def maxent_values(x, present, background, cells):
    with ProcessPoolExecutor() as pool:
        common = [x[own > 0] for own in present.toarray().T if own.sum() >= 5]
        return np.array(list(pool.map(partial(one_maxent, background, cells), common)))


def maxent_maps(records, rasters):
    records, stack = geolabel.convert(DATA / records), geolabel.Stack.open(DATA / rasters)
    grid, x = stack.grid(), stack.at(*records.coordinates.T)
    cells, on_land = stack.read(grid, grid.whole), np.isfinite(x).all(axis=1)
    land = np.isfinite(cells).all(axis=1)
    background = np.random.default_rng(0).permutation(cells[land])[:10_000]
    values = maxent_values(x[on_land], records.to_sparse()[0][on_land], background, cells[land])
    bands = np.full((len(values), len(cells)), np.nan, np.float32)
    bands[:, land] = values
    with geolabel.write_raster("maxent.tif", grid, range(len(bands)), dtype="float32", nodata=np.nan) as write:
        write(grid.whole, bands.reshape(-1, *grid.shape))


def maxent_at_sites(name):
    case = real.load(DATA, name, None)
    x, sites = (case.matrix(own, coordinates=False) for own in (case.surveys["po"], case.sites))
    np.save("maxent.npy", maxent_values(x, case.surveys["po"].to_sparse()[0], np.unique(x, axis=0), sites))


def with_places(lon, lat, values):
    return np.nan_to_num(np.column_stack([lon, lat, values]))


def grow_trees():
    plots = geolabel.convert(DATA / "eu-forest/train.parquet")
    x = with_places(*plots.coordinates.T, geolabel.Stack.open(real.eu_rasters(DATA)).at(*plots.coordinates.T))
    Path("trees.pickle").write_bytes(pickle.dumps(real.extra_trees(x, plots.to_sparse()[0].toarray(), 100)))


def map_trees():
    trees, stack = pickle.loads(Path("trees.pickle").read_bytes()), geolabel.Stack.open(real.eu_rasters(DATA))
    grid, species = stack.grid(), range(trees.n_outputs_)
    with geolabel.write_raster("trees.tif", grid, species, dtype="uint16", nodata=65535, scale=1e-4) as write:
        for window in grid.windows(1 << 16):
            values = stack.read(grid, window)
            land = np.isfinite(values[:, -1])
            if land.any():
                bands = np.full((len(species), len(land)), 65535, np.uint16)
                bands[:, land] = (trees.predict(with_places(*grid.centres(window), values)[land]) * 1e4).T
                write(window, bands.reshape(-1, window.height, window.width))


def orchids():
    rasters = DATA / "australia"
    own = measure(
        ours("train", po=rasters / "orchids.csv", rasters=rasters, output="orchids"),
        ours("map", "orchids", rasters=rasters),
    )
    row(
        "3,000 orchid records and 4 rasters, to maps",
        own,
        "Maxent",
        measure(peer(maxent_maps, "australia/orchids.csv", "australia")),
    )


def nceas():
    for name in ("nceas/sa", "nceas/swi"):
        folder, model = DATA / name, name.replace("/", "-")
        features = {"features": folder / "features.csv"}
        predict = ours("predict", model, **features, sites=folder / "test_sites.csv", probabilities="values.parquet")
        own = measure(ours("train", po=folder / "po.csv", **features, output=model), predict)
        row(f"{name}, records to values at the test sites", own, "Maxent", measure(peer(maxent_at_sites, name)))


def sloth():
    rasters, torch = DATA / "sloth", min(measure(["-c", "import torch"]) for _ in range(3))
    train = ours("train", po=rasters / "bradypus.csv", rasters=rasters, categorical="biome", output="sloth")
    own = measure(train, ours("map", "sloth", rasters=rasters))
    row("the sloth, training and map", own, "Maxent", measure(peer(maxent_maps, "sloth/bradypus.csv", "sloth")))
    row("the same", own, "importing torch", torch)


def predict():
    folder = DATA / "nceas/swi"
    pl.read_csv(folder / "test_sites.csv").head(800).write_csv(FOLDER / "800.csv")
    measure(ours("train", po=folder / "po.csv", features=folder / "features.csv", output="nceas-swi"))
    own = measure(ours("predict", "nceas-swi", features=folder / "features.csv", sites="800.csv"))
    row("`predict` for 800 sites", own, "importing torch", min(measure(["-c", "import torch"]) for _ in range(3)))


def forest():
    rasters = real.eu_rasters(DATA)
    own = measure(
        ours("train", pa=DATA / "eu-forest/train.parquet", rasters=rasters, categorical="landsystem", output="forest")
    )
    row("training on eu-forest", own, "100 extra trees", measure(peer(grow_trees)))
    own = measure(ours("map", "forest", rasters=rasters, output="forest-maps"))
    row("its species on 4.9 million cells", own, "the trees", measure(peer(map_trees)))


if __name__ == "__main__":
    JOBS = {job.__name__: job for job in (sloth, orchids, nceas, predict, forest)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--float32", action="store_true", help="run as on a processor without bfloat16")
    parser.add_argument("--peer", nargs="+", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    DATA, LAUNCH = asked.data.resolve(), ["-c", WITHOUT_BFLOAT16] if asked.float32 else ["-m", "tighnari_model"]
    if asked.peer:
        peers = {own.__name__: own for own in (maxent_maps, maxent_at_sites, grow_trees, map_trees)}
        sys.exit(peers[asked.peer[0]](*asked.peer[1:]))
    print("| work | tighnari-model | peer | ratio |\n| --- | --- | --- | --- |")
    for name in asked.jobs:
        with tempfile.TemporaryDirectory() as scratch:  # or `train` might find another job's model finished
            FOLDER = Path(scratch)
            JOBS[name]()
