"""The README and the tutorials, as written."""

import json
import re
import tomllib
import zipfile
from dataclasses import asdict
from pathlib import Path

import geolabel
import polars as pl
import pytest
from commands import run
from manual import blocks, run_blocks
from tighnari_model import presets
from tighnari_model.config import Config, overlay

ROOT = Path(__file__).parents[2]


def test_the_readmes_first_look(tmp_path):
    run_blocks(blocks(ROOT / "README.md")[2:], tmp_path)
    assert pl.read_csv(tmp_path / "model/species.csv")["reliable"].sum() >= 8
    assert pl.read_csv(tmp_path / "maps/change.csv").height == 12


def test_the_readmes_demo(tmp_path):
    setup, tests, *_ = blocks(ROOT / "README.md")
    installed, _, demo = setup[1].partition(" && python -m uv run ")
    assert (
        installed == "python -m pip install uv" and tests[1].strip().split(" && ")[-1] in (ROOT / ".ci/run").read_text()
    )
    output = run_blocks([("sh", demo)], tmp_path)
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


@pytest.mark.parametrize(("page", "output"), [("rasters", "warming.tif"), ("validation", "applicable.csv")])
def test_a_reference_pages_examples(tmp_path, page, output):
    run_blocks(blocks(ROOT / f"docs/{page}.md"), tmp_path)
    assert (tmp_path / output).stat().st_size > 1000


def test_the_tutorial(tmp_path):
    output = run_blocks(blocks(ROOT / "docs/tutorial.md"), tmp_path)
    assert float(re.search(r"cross-validated F1: (\S+)", output)[1]) > 0.3
    assert {"patches.gpkg", "report.html", "baseline-map.gpkg"} <= {path.name for path in tmp_path.iterdir()}


def test_your_own_data(tmp_path):
    output = run_blocks(blocks(ROOT / "docs/own-data.md"), tmp_path)
    assert json.loads(re.search(r"\{.*\}", output)[0])["f1"] > 0.35


def test_the_walk_from_a_gbif_download(tmp_path):
    world = geolabel.simulate(species=5, pa_surveys=10, po_records=400, test_sites=10, output=tmp_path / "data")
    names = dict(enumerate(["Carex flacca", "Carex alba", "Poa alpina", "Salix repens", "Viola biflora"]))
    download = world.po.table.explode("species").select(
        gbifID="survey_id",
        species=pl.col("species").replace_strict(names),
        decimalLatitude="lat",
        decimalLongitude="lon",
        basisOfRecord=pl.lit("HUMAN_OBSERVATION"),
    )
    with zipfile.ZipFile(tmp_path / "gbif.zip", "w") as archive:
        archive.writestr("0001234-270101.csv", download.write_csv(separator="\t"))
    for folder in "climate", "climate-2080":
        coarsen(tmp_path / "data" / folder, tmp_path / folder)
    run_blocks(blocks(ROOT / "docs/maps.md"), tmp_path)
    assert pl.read_csv(tmp_path / "maps/change.csv")["species"].to_list() == sorted(names.values())
    assert pl.read_csv(tmp_path / "model/species.csv")["reliable"].any()
    assert pl.read_csv(tmp_path / "explanation/responses.csv")["species"].unique().to_list() == ["Carex flacca"]
    assert "Carex flacca" in (tmp_path / "shared-maps/index.html").read_text(encoding="utf-8")


def coarsen(source, target):
    """Copy rasters at a ninth of their cells, so that they are mapped sooner."""
    stack = geolabel.Stack.open(source)
    grid = stack.grid(cell_km=3)
    for name, values in zip(stack.names, stack.read(grid, grid.whole).T, strict=True):
        with geolabel.write_raster(target / f"{name}.tif", grid, [name], dtype="float32", nodata=float("nan")) as write:
            write(grid.whole, values.reshape(1, *grid.shape))


def test_the_documented_settings_are_the_defaults():
    documented = tomllib.loads(
        re.search(r"```toml\n(.*?)```", (ROOT / "docs/commands.md").read_text(encoding="utf-8"), re.S)[1]
    )
    assert overlay(Config(), documented) == presets.resolve("default", {}, presets.Sizes(2000, 10_000, 300, 50_000))
    assert {name: set(keys) for name, keys in documented.items()} == {
        name: set(keys) for name, keys in asdict(Config()).items()
    }


def test_every_link_in_the_manual_leads_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    assert len(pages) > 10
    for page in pages:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings], (
                    f"{page.name}: {anchor}"
                )
