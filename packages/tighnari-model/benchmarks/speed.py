"""Training and prediction speed of the `paper` network beside the usual loop, and packing beside the usual one.

    uv run --group benchmarks python packages/tighnari-model/benchmarks/speed.py

It simulates its own files. On a bare GPU image, where only tabm is to be added, run it with
PYTHONPATH=packages/geolabel/src:packages/tighnari-model/src; packing is then skipped.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile
import torch
from geolabel.support.parallel import thread_count
from tighnari_model import presets
from tighnari_model.data.batches import Batch, Loader
from tighnari_model.data.features import Features
from tighnari_model.data.labels import Sparse
from tighnari_model.data.schema import Schema
from tighnari_model.data.store import Source, Store
from tighnari_model.hardware import Hardware
from tighnari_model.nn.losses import asymmetric_loss
from tighnari_model.nn.network import Network
from tighnari_model.nn.scoring import mean_scores
from tighnari_model.plan import Stage
from tighnari_model.training.loop import Trainer

SPECIES = 11_255
SHAPES = {"image": (4, 64, 64), "landsat": (6, 4, 21), "climate": (4, 19, 12)}


def paths(folder, row):
    nest = f"PA-train/{row % 100}"
    cubes = (folder / f"{name}/{nest}/GLC25-PA-train-{name}_{row}_cube.pt" for name in ("landsat", "bioclimatic"))
    return [folder / f"SatelitePatches/{nest}/{row}.tiff", *cubes]


def read_files(folder, row):
    """One survey's arrays, as the organisers' notebooks read them."""
    patch, *cubes = paths(folder, row)
    if find_spec("rasterio"):
        import rasterio

        with rasterio.open(patch) as raster:
            image = raster.read()
    else:
        image = tifffile.imread(patch).transpose(2, 0, 1)
    return [image, *(torch.load(cube, weights_only=True).numpy() for cube in cubes)]


def simulate(folder, count):
    """Files as in the download, and the same values as a store."""
    rng = np.random.default_rng(0)
    arrays = {name: rng.random((count, *shape), np.float32) for name, shape in SHAPES.items()}
    arrays["image"] = (arrays["image"] * 500 + 500).astype(np.int16)
    georeference = [
        (33550, "d", 3, (10, 10, 0)),
        (33922, "d", 6, (0, 0, 0, 4e6, 3e6, 0)),
        (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 3035)),
    ]
    for row in range(count):
        patch, *cubes = paths(folder, row)
        for path in (patch, *cubes):
            path.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(
            patch, arrays["image"][row].transpose(1, 2, 0), photometric="minisblack", planarconfig="contig",
            rowsperstrip=16, compression="lzw" if find_spec("imagecodecs") else "zlib", extratags=georeference,
        )  # fmt: skip
        for path, name in zip(cubes, ("landsat", "climate"), strict=True):
            torch.save(torch.tensor(arrays[name][row]), path)
    rows = "".join(f"{row},8,47,2020,1\n" for row in range(count))
    (folder / "GLC25_PA_metadata_train.csv").write_text("surveyId,lon,lat,year,speciesId\n" + rows)
    sources, ids = [], {"survey_id": np.arange(count)}
    for name in (*SHAPES, "table"):
        (home := folder / ".store" / name).mkdir(parents=True)
        columns = {f"x{number}": rng.random(count) for number in range(64 * (name == "table"))}
        pq.write_table(pa.table(ids | columns), home / "index.parquet")
        if name in arrays:
            np.save(home / "values.npy", arrays[name])
        sources.append(Source(home, "array" if name in arrays else "table", name, None, ""))
    store, sets = (Store(sources), {"pa": pa.table(ids | {"lon": rng.random(count), "lat": rng.random(count)})})
    each = max(17, -(-SPECIES // count))  # every species must occur, or the network would be smaller
    columns = (np.arange(count * each) % SPECIES).astype(np.int32)
    labels = Sparse(np.arange(count + 1) * each, columns, np.ones(len(columns), np.float32))
    return Features.of(store, sets, Schema.infer(store, sets, presets.resolve("paper", {}).table)), labels


class Files(torch.utils.data.Dataset):
    def __init__(self, folder, table, labels):
        self.folder, self.table, self.labels = folder, table, labels

    def __len__(self):
        return 10**7

    def __getitem__(self, row):
        row %= len(self.table)
        arrays = [array.astype(np.float32) for array in read_files(self.folder, row)]
        return self.table[row], self.labels.dense(np.array([row]), SPECIES)[0], *arrays


def baseline(network, files, batch_size, hardware):
    """Eager steps on batches from DataLoader workers, with dense labels."""
    optimiser = torch.optim.AdamW(network.to(hardware.device).train().parameters(), 1e-4)
    workers = min(thread_count(None), 8)
    for tensors in torch.utils.data.DataLoader(files, batch_size, num_workers=workers, pin_memory=hardware.cuda):
        table, labels, *arrays = (tensor.to(hardware.device) for tensor in tensors)
        everyone = torch.arange(batch_size, device=hardware.device)
        masks = dict.fromkeys(SHAPES, everyone >= 0), dict.fromkeys(SHAPES, everyone), dict.fromkeys(SHAPES, everyone)
        batch = network.scale(Batch(table, dict(zip(SHAPES, arrays, strict=True)), *masks))
        with hardware.autocast():
            logits = network(batch)
        loss = asymmetric_loss(logits, labels[:, None], network.config.loss).sum() / batch_size
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.item()


def rate(steps, size, hardware):
    """Surveys a second, after warming up."""
    for count in (10, 60) if hardware.cuda else (2, 4):
        start, done = time.perf_counter(), len(list(islice(steps, count)))
        if hardware.cuda:
            torch.cuda.synchronize()
    return done * size / (time.perf_counter() - start)


def plain_packing(folder, count):
    """rasterio and torch.load on every core, into memory maps."""
    outputs = [
        np.lib.format.open_memmap(folder / f".{name}.npy", "w+", "i2" if name == "image" else "f4", (count, *shape))
        for name, shape in SHAPES.items()
    ]
    torch.set_num_threads(1)
    with get_context("fork" if sys.platform == "linux" else None).Pool(thread_count(None)) as pool:  # the quickest
        for first in range(0, count, 2048):
            for row, arrays in enumerate(
                pool.starmap(read_files, [(folder, row) for row in range(first, min(first + 2048, count))]), first
            ):
                for output, array in zip(outputs, arrays, strict=True):
                    output[row] = array


def packing(folder, count):
    seconds = []
    for command in (
        [__file__, "--plain-packing", folder, "--surveys", count],
        ["-m", "tighnari_model", "prepare", "--glc", folder, "-o", folder / ".packed"],
    ):
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, command)], check=True, capture_output=True)
        seconds.append(time.perf_counter() - start)
    for source in Store.open(folder / ".packed").sources:
        assert source.kind == "table" or np.array_equal(source.values, np.load(folder / f".{source.name}.npy"))
    theirs, ours = seconds
    print(f"| packing {count:,} surveys | {ours:.1f} s | plain loop: {theirs:.1f} s | {theirs / ours:.1f}× |")


def cold_reading(features):
    """The bytes that come from the disk for a few batches of images, when none is in memory. Linux alone tells."""
    packed, rows = features.arrays["image"].sources[0], np.random.default_rng(0).permutation(len(features))[:256]

    def from_disk():
        return int(re.search(r"^read_bytes: (\d+)", Path("/proc/self/io").read_text(), re.M)[1])

    figures = []
    for fetching in (True, False):
        with (packed.folder / "values.npy").open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        source, before, start = replace(packed), from_disk(), time.perf_counter()
        if fetching:
            source.fetch(rows)
        needed = source.values[rows].nbytes
        figures.append(f"{(from_disk() - before) / needed:.1f}× the bytes, {time.perf_counter() - start:.3f} s")
        del source  # a mapped page stays in memory
    print(f"| 256 images from a cold store | {figures[0]} | a plain memory map: {figures[1]} | |")


def training(folder, features, labels, options):
    settings = {
        "image": {"pretrained": False},
        "training": {"batch": options.batch},
        "runtime": {"compile": options.compile, "precision": options.precision},
    }
    config, rows = presets.resolve("paper", settings), np.arange(len(features))
    hardware = Hardware.choose(config.runtime)

    def network():
        return Network.for_training(config, features, labels, rows, neighbors=False, effort=None)

    files = Files(folder, features.table, labels)
    theirs = {
        name: rate(baseline(network(), files, options.batch, replace(hardware, dtype=dtype)), options.batch, hardware)
        for name, dtype in {"baseline": torch.float32, "baseline with autocast": hardware.dtype}.items()
    }
    loader = Loader(features, hardware, SPECIES, labels=labels)  # not resident: the full store would not be
    trainer = Trainer(network(), loader, Stage(("pa",), 1000, 1e-4), np.tile(rows, 100), [0])
    ours = rate(trainer.epoch(), options.batch, hardware)
    where = torch.cuda.get_device_name() if hardware.cuda else f"{torch.get_num_threads()} cores"
    for name, other in theirs.items():
        print(f"| training on {where} | {ours:,.1f} /s | {name}: {other:,.1f} /s | {ours / other:.1f}× |", flush=True)
    sites, loader = rows[: 8192 if hardware.cuda else 256], Loader(features, hardware, SPECIES)
    trainer.network.eval().narrow(torch.arange(SPECIES, device=hardware.device))
    predictions = (mean_scores([trainer.network], loader, sites, SPECIES) for _ in range(100))
    print(f"| prediction by one network on {where} | {rate(predictions, len(sites), hardware):,.0f} /s | | |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--surveys", type=int, default=20_000)
    parser.add_argument("--batch", type=int, default=presets.resolve("paper", {}).training.batch)
    parser.add_argument("--compile", default="auto", choices=["auto", "on", "off"])
    parser.add_argument("--precision", default="auto", choices=["auto", "float32", "bfloat16", "float16"])
    parser.add_argument("--only", choices=["packing", "training"])
    parser.add_argument("--plain-packing", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.plain_packing:
        sys.exit(plain_packing(options.plain_packing, options.surveys))
    with tempfile.TemporaryDirectory() as scratch:
        features, labels = simulate(Path(scratch), options.surveys)
        print("| work | tighnari-model | peer | ratio |\n| --- | --- | --- | --- |")
        if options.only != "training" and find_spec("rasterio") and find_spec("polars"):
            packing(Path(scratch), options.surveys)
        if options.only != "training" and sys.platform == "linux":
            cold_reading(features)
        if options.only != "packing":
            training(Path(scratch), features, labels, options)
