"""Time geolabel beside its peers, as whole processes from file to file, and check that the results agree.

uv run --group benchmarks python packages/geolabel/benchmarks/run.py [SECTION...]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import datasets
import polars as pl

GEOLABEL = [str(Path(sys.executable).with_name("geolabel"))]
PEER = [sys.executable, str(Path(__file__).with_name("peers.py"))]
# A child's peak memory starts from its parent's, so a small process launches each and reports on it.
LAUNCHER = """import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20))
sys.exit(bool(status))"""
MILLION = 1_000_000


@dataclass
class Timing:
    seconds: float
    gigabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.gigabytes:.2f} GB"


def measure(*command, repeats=5, env=None):
    """The median of several runs, or of fewer once they have taken half a minute."""
    runs = []
    while len(runs) < repeats and sum(seconds for seconds, _ in runs) < 30:
        done = subprocess.run(
            [sys.executable, "-c", LAUNCHER, *map(str, command)], capture_output=True, text=True, env=env
        )
        if done.returncode:
            sys.exit(done.stderr)
        runs.append([float(figure) for figure in done.stdout.split()])
    return Timing(*map(statistics.median, zip(*runs, strict=True)))


def ours(*arguments):
    return measure(*GEOLABEL, *arguments, "-o", OURS)


def differing_share(path):
    """The share of rows in which a peer's result differs from ours."""
    a, b = pl.read_parquet(OURS), pl.read_parquet(path)
    assert a["survey_id"].equals(b["survey_id"]), "the peer found other surveys"
    wrong = pl.repeat(False, a.height, eager=True)
    for name in b.columns:
        mine, theirs = a[name], b[name].cast(a[name].dtype)
        if mine.dtype == pl.List(pl.Float64):
            wrong |= ((mine * mine).list.sum() - (theirs * theirs).list.sum()).abs() > 1e-6
        else:
            wrong |= (mine - theirs).abs() > 1e-5 if mine.dtype == pl.Float64 else mine != theirs
    return wrong.mean()


def compare(work, timing, name, *peer, tolerance=0.0):
    other = measure(*PEER, *peer, THEIRS)
    share = differing_share(THEIRS)
    assert share <= tolerance, f"{name} differs in {share:.3%} of rows"
    note = f" ({share:.2%} of rows differ)" if share else ""
    row(work, timing, f"{name}: {other}{note}", f"{other.seconds / timing.seconds:.1f}×")


def row(*cells):
    print("|", " | ".join(map(str, [*cells, "", ""][:4])), "|", flush=True)


def aggregate():
    for layout, strategy in [
        ("towns", "balanced"),
        ("towns", "strict"),
        ("uniform", "balanced"),
        ("roads", "balanced"),
    ]:
        for count in (10_000, 5 * MILLION) if strategy == "balanced" and layout == "towns" else (5 * MILLION,):
            records = datasets.records(FOLDER, layout, count)
            timing = ours("aggregate", records, "--strategy", strategy)
            compare(f"`{strategy}`, {count:,} records, {layout}", timing, "STRtree", "strtree", strategy, records)


def csv():
    pl.read_parquet(datasets.records(FOLDER, "towns", 5 * MILLION)).write_csv(text := FOLDER / "towns.csv")
    compare(
        "`balanced`, 5,000,000 records, towns, from CSV",
        ours("aggregate", text),
        "STRtree",
        "strtree",
        "balanced",
        text,
    )


def loose():
    records = datasets.records(FOLDER, "towns", MILLION // 2)
    timing = ours("aggregate", records, "--strategy", "loose")
    for name in ("DuckDB", "SedonaDB"):
        compare("`loose`, 500,000 records, towns", timing, name, name.lower(), records)
    row(
        "`loose`, 5,000,000 records, towns",
        ours("aggregate", datasets.records(FOLDER, "towns", 5 * MILLION), "--strategy", "loose"),
    )


def stacks():
    for strategy in ("balanced", "strict"):
        stacked, spread = (
            ours("aggregate", datasets.records(FOLDER, layout, 400_000), "--strategy", strategy)
            for layout in ("stacks", "uniform")
        )
        row(
            f"`{strategy}`, 300,000 surveys on three coordinates",
            stacked,
            f"spread out: {spread}",
            f"{stacked.seconds / spread.seconds:.1f}× the time",
        )


def nearest():
    plots = datasets.plots(FOLDER)
    for command, flag in {"partition": "--pa", "vote": "--surveys"}.items():
        for count in (15_000, 4 * MILLION):
            sites = datasets.sites(FOLDER, count)
            work, timing = f"`{command}`, {count:,} sites", ours(command, sites, flag, plots)
            compare(work, timing, "kd-tree", command, "kdtree", sites, plots, tolerance=1e-5)
            if count > MILLION:  # a sphere ranks a few near ties differently
                compare(work, timing, "BallTree", command, "balltree", sites, plots, tolerance=0.02)


def neighbors():
    plots = datasets.plots(FOLDER)
    compare(
        "`neighbors`, 89,000 surveys",
        ours("neighbors", plots, "--surveys", plots),
        "kd-tree",
        "neighbors",
        plots,
        tolerance=1e-4,
    )


def scale():
    from distributed import LocalCluster

    small = ours("aggregate", datasets.records(FOLDER, "towns", 5 * MILLION))
    large = ours("aggregate", records := datasets.records(FOLDER, "towns", 50 * MILLION))
    growth = f"{large.seconds / small.seconds:.1f}× the time, {large.gigabytes / small.gigabytes:.1f}× the memory"
    row("`balanced`, 50,000,000 records, towns", large, f"5,000,000: {small}", growth)
    with LocalCluster(
        n_workers=2, threads_per_worker=1, memory_limit="4GB", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        timing = measure(
            *GEOLABEL, "aggregate", records, "--scheduler", cluster.scheduler_address, "-o", THEIRS, repeats=1
        )
        peaks = [
            int(Path(f"/proc/{nanny.pid}/status").read_text().split("VmHWM:")[1].split()[0])
            for nanny in cluster.workers.values()
        ]
    assert pl.read_parquet(OURS).equals(pl.read_parquet(THEIRS))
    row("the same on Dask, two workers of 4 GB", timing, f"largest worker: {max(peaks) / 2**20:.2f} GB")


def startup():
    text = FOLDER / "towns.csv"
    pl.read_parquet(datasets.records(FOLDER, "towns", 1000)).write_csv(text)
    row("`--help`", measure(*GEOLABEL, "--help"))
    row("`aggregate`, a CSV of 1,000 rows", ours("aggregate", text))
    cold = os.environ | {"NUMBA_CACHE_DIR": str(FOLDER / f"cache-{time.time_ns()}")}
    row("the same, compiling", measure(*GEOLABEL, "aggregate", text, "-o", OURS, repeats=1, env=cold))


if __name__ == "__main__":
    SECTIONS = {
        section.__name__: section for section in (startup, aggregate, csv, loose, stacks, nearest, neighbors, scale)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "geolabel-benchmark"))
    options = parser.parse_args()
    FOLDER = options.folder
    OURS, THEIRS = FOLDER / "ours.parquet", FOLDER / "theirs.parquet"
    print("| work | geolabel | peer | ratio |\n| --- | --- | --- | --- |")
    for name in options.sections or SECTIONS:
        SECTIONS[name]()
