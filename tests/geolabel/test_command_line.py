import json
import logging
import os
import shutil
from pathlib import Path

import geolabel
import polars as pl
import pytest
from commands import run
from geolabel.support import progress


def test_from_simulation_to_score(tmp_path):
    def geo(line):
        return run("geolabel", *line.split(), cwd=tmp_path).stdout

    geo("simulate --pa-surveys 300 --po-records 1000 --test-sites 100 -o .world")
    assert "patches (balanced)" in geo("aggregate .world/po.csv --threads 1")
    assert "50 near and 50 far" in geo("partition .world/test_sites.csv --pa .world/pa.csv")
    geo("vote partition.parquet --surveys .world/pa.csv --min-share 0.3 -o votes.csv")
    scores = json.loads(geo("score votes.csv --truth .world/test_truth.csv --pa .world/pa.csv --json"))
    assert scores["f1_near"] > scores["f1"] > scores["f1_far"]
    origin = json.loads(pl.read_parquet_metadata(tmp_path / "partition.parquet")["geolabel"])
    assert (origin["format_version"], origin["command"], origin["parameters"]) == (1, "partition", {"radius_km": 10})
    assert origin["inputs"]["pa"] == geolabel.convert(tmp_path / ".world/pa.csv").digest


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("convert missing.csv", "missing.csv: cannot be read"),
        ("convert a.csv -o a.csv", "overwrite"),
        ("aggregate a.csv --patch-crs EPSG:4326", "projected"),
        ("aggregate a.csv -o out.txt", "must end in"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, line, message):
    (tmp_path / "a.csv").write_text("lon,lat,species\n8,47,a\n")
    error = run("geolabel", *line.split(), cwd=tmp_path, status=1).stderr
    assert message in error and error.count("\n") == 1 and list(tmp_path.iterdir()) == [tmp_path / "a.csv"]


def test_results_are_printed_on_every_rank_of_a_cluster_job(tmp_path):
    (tmp_path / "a.csv").write_text("surveyId,lon,lat,species\n1,8,47,a\n")
    done = run("geolabel", "score", "a.csv", "--truth", "a.csv", "--json", cwd=tmp_path, env=os.environ | {"RANK": "1"})
    assert json.loads(done.stdout) == {"f1": 1}


def test_long_work_tells_the_time_left(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    printer = progress.Printer()
    for now[0], done in (0, 10), (5, 15), (20, 30), (40, 100):
        printer.emit(logging.makeLogRecord({"progress": ("Merging", done, 100)}))
    assert capsys.readouterr().err == "Merging: 30%, about 0:01:10 left\n"


def test_it_runs_where_numba_has_nowhere_to_cache(tmp_path):
    shutil.copytree(Path(geolabel.__file__).parent, tmp_path / "geolabel", ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(tmp_path.rglob("__init__.py")):
        module.with_name("__pycache__").touch()  # files in the way stop even root from writing
    (tmp_path / "a.csv").write_text("lon,lat,species\n8,47,a\n")
    homeless = os.environ | {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull, "NUMBA_CACHE_DIR": ""}
    assert "Compiling" in run("geolabel", "aggregate", "a.csv", cwd=tmp_path, env=homeless).stderr
