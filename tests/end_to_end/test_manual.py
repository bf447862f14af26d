"""The README and the tutorials, as written."""

import json
import re
import tomllib
from dataclasses import asdict
from pathlib import Path

import polars as pl
from commands import run
from manual import blocks, run_blocks
from tighnari_model.config import Config, overlay

ROOT = Path(__file__).parents[2]


def test_the_readme(tmp_path):
    setup, tests, *rest = blocks(ROOT / "README.md")
    installed, _, demo = setup[1].partition(" && python -m uv run ")
    assert (
        installed == "python -m pip install uv" and tests[1].strip().split(" && ")[-1] in (ROOT / ".ci/run").read_text()
    )
    output = run_blocks([("sh", demo), *rest], tmp_path)
    scores = {
        name: list(map(float, figures.split()))
        for name, figures in re.findall(r"^(\D+?) +((?:0\.\d+ *){3})$", output, re.M)
    }
    assert list(scores) == ["commonest species", "near expert", "far expert", "mixture"] and "simulated" in output
    assert all(ours > usual + 0.08 for ours, usual in zip(scores["mixture"], scores["commonest species"], strict=True))
    submission = pl.read_csv(tmp_path / "demo/submission.csv")
    assert submission.columns == ["surveyId", "predictions"] and submission.height == 400
    results = [
        tmp_path / "demo" / name
        for name in ("po-strict.parquet", "store/store.json", "model/model.json", "submission.csv")
    ]
    times = [path.stat().st_mtime_ns for path in results]
    run("tighnari_model", "demo", cwd=tmp_path)
    assert [path.stat().st_mtime_ns for path in results] == times


def test_the_tutorial(tmp_path):
    output = run_blocks(blocks(ROOT / "docs/tutorial.md"), tmp_path)
    assert float(re.search(r"cross-validated F1: (\S+)", output)[1]) > 0.3
    assert {"patches.gpkg", "report.html", "baseline-map.gpkg"} <= {path.name for path in tmp_path.iterdir()}


def test_your_own_data(tmp_path):
    output = run_blocks(blocks(ROOT / "docs/own-data.md"), tmp_path)
    assert json.loads(re.search(r"\{.*\}", output)[0])["f1"] > 0.35


def test_the_documented_settings_are_the_papers():
    documented = tomllib.loads(
        re.search(r"```toml\n(.*?)```", (ROOT / "docs/commands.md").read_text(encoding="utf-8"), re.S)[1]
    )
    assert overlay(Config(), documented) == Config()
    assert {name: set(keys) for name, keys in documented.items()} == {
        name: set(keys) for name, keys in asdict(Config()).items()
    }
