"""A real Dask cluster on loopback must give exactly one machine's result."""

import os
import signal

import geolabel
import numpy as np
import polars as pl
import pytest
import references
from distributed import LocalCluster
from geolabel import shards

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield cluster


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Clusters, and roads whose ids ascend, so that each survey's fate hangs on the last across many tiles."""
    monkeypatch.setattr(shards, "TASK_ROWS", 600)
    rng = np.random.default_rng(0)
    parts = [references.scatter(rng, 300, centre, 2500) for centre in references.CENTRES[:5]]
    for east, north in (0.002, 0.0), (0.0, 0.002), (-0.002, 0.001):
        steps = np.arange(300) - 150
        parts.append(parts[0].with_columns(lon=8 + east * steps, lat=47 + north * steps, species=[1]))
    table = pl.concat(parts).with_columns(survey_id=pl.int_range(pl.len())).explode("species", empty_as_null=True)
    (tmp_path / "records").mkdir()
    for index, part in enumerate(table.sample(fraction=1, shuffle=True, seed=0).iter_slices(1000)):
        part.write_parquet(tmp_path / f"records/{index}.parquet")
    return tmp_path / "records"


def assert_same(function, cluster, folder, **options):
    alone, spread = (function(folder, **options), function(folder, scheduler=cluster.scheduler_address, **options))
    assert spread.table.equals(alone.table)
    assert (spread.provenance, spread.summary) == (alone.provenance, alone.summary)


@pytest.mark.parametrize("strategy", ["loose", "balanced", "strict"])
def test_aggregate(cluster, folder, strategy):
    assert_same(geolabel.aggregate, cluster, folder, strategy=strategy, rare_below=5)


def test_text_ids_years_a_grid_and_members(cluster, folder, tmp_path):
    pl.DataFrame({"survey_id": ["x"], "lon": 8.0, "lat": 47.0, "species": "oak", "year": 2016}).write_parquet(
        folder / "text.parquet"
    )
    options = {"max_year_gap": 1, "patch_crs": "EPSG:3035", "rare_below": 5}
    assert_same(geolabel.aggregate, cluster, folder, members=tmp_path / "spread.csv", **options)
    geolabel.aggregate(folder, members=tmp_path / "alone.csv", **options)
    assert (tmp_path / "spread.csv").read_text() == (tmp_path / "alone.csv").read_text()


def test_bare_points_and_own_folds_under_a_path_with_brackets(cluster, tmp_path):
    folder = tmp_path / "oak [2020]"
    folder.mkdir()
    for fold in 1, 2:
        pl.DataFrame({"lon": [8.0 + fold], "lat": 47.0, "fold": fold}).write_parquet(folder / f"{fold}.parquet")
    assert_same(geolabel.aggregate, cluster, folder)
    assert_same(geolabel.partition, cluster, folder, pa=pl.DataFrame({"lon": [8.0], "lat": 47.0}))
    assert geolabel.aggregate(folder).table["species"].to_list() == [["oak [2020]"]] * 2


def test_partition_and_vote(cluster, folder):
    pa = references.scatter(np.random.default_rng(1), 50, (8, 47), 20000)
    assert_same(geolabel.partition, cluster, folder, pa=pa)
    assert_same(geolabel.vote, cluster, folder, surveys=pa, min_share=0.2)


@pytest.mark.parametrize("step", ["Settling tiles", "Settling borders"])
def test_a_worker_killed_midway(cluster, folder, monkeypatch, step):
    victims = [next(iter(cluster.workers.values())).pid]

    def kill_once(task, done, total):
        if task == step and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    monkeypatch.setattr(shards, "report_progress", kill_once)
    assert_same(geolabel.aggregate, cluster, folder, strategy="strict")
    assert not victims
    cluster.wait_for_workers(2)
