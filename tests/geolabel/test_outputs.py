"""Outputs never destroy what was there: on full disks, as inputs, or after a kill."""

import os
import subprocess
import sys
import time

import geolabel
import numpy as np
import polars as pl
import pytest
from disks import files_limited_to
from geolabel import InputError
from geolabel.support import html
from geolabel.support.files import check_output, whole
from geolabel.support.parallel import imap, report_progress

RNG = np.random.default_rng(0)
SITES = pl.DataFrame({"survey_id": range(300), "lon": RNG.uniform(8, 9, 300), "lat": RNG.uniform(47, 48, 300)})
PIXELS = RNG.random((2, 60, 60), np.float32)


def write(path, rasters):
    if path.suffix == ".tif":
        grid = geolabel.Grid.of_sites(range(60), range(60))
        with geolabel.write_raster(path, grid, ["a", "b"], dtype="float32", nodata=np.nan) as put:
            put(grid.whole, PIXELS)
    elif path.suffix == ".npz":
        geolabel.sample(SITES, rasters, patch_px=3, output=path)
    elif path.suffix == ".html":
        html.write(path, "page", ["words " * 2000])
    else:
        geolabel.write_table(SITES, path)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "gpkg", "geojson", "tif", "npz", "html"])
def test_a_full_disk_is_reported_and_the_old_file_survives(raster, tmp_path, suffix):
    rasters, path = raster("in/r.tif", [[1]]), tmp_path / "out" / f"result.{suffix}"
    write(path, rasters)
    size = path.stat().st_size
    path.write_text("old")
    for room in (0, 100, size // 2, size - 1):
        with pytest.raises((OSError, InputError), match="space"), files_limited_to(room):
            write(path, rasters)
        assert path.read_text() == "old" and list(path.parent.iterdir()) == [path]


def test_an_output_that_cannot_be_written_is_refused_before_the_input_is_read(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file, not a folder"):
        geolabel.folds("missing.csv", output=tmp_path / "file" / "folds.csv")
    check_output(tmp_path / "new" / "folds.csv")
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]


def test_an_output_may_not_be_a_raster_that_is_read_under_any_name(raster, tmp_path):
    path = raster("climate/soil.tif", 1)
    os.link(path, tmp_path / "link.tif")
    for output in (path, tmp_path / "link.tif"):
        with pytest.raises(InputError, match="overwrite the input"):
            check_output(output, geolabel.Stack.open(path.parent), suffixes=(".tif",))


def test_a_killed_commands_scratch_is_removed_but_never_a_live_ones(tmp_path):
    (tmp_path / ".partial-notes").mkdir()
    code = "from geolabel.support.files import whole\nwith whole('a.csv') as path: print(path, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, text=True, **pipes) as other:
        scratch = (tmp_path / other.stdout.readline().strip()).parent
        with whole(tmp_path / "b.csv") as own:
            geolabel.write_table(SITES, tmp_path / "c.csv")
            own.touch()
        assert scratch.name.startswith(".partial-") and scratch.exists()
        other.kill()
    geolabel.write_table(SITES, tmp_path / "c.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".partial-notes", "b.csv", "c.csv"]


def test_work_on_other_threads_stops_once_one_part_fails():
    steps = []

    def work(fails):
        if fails:
            raise KeyboardInterrupt
        for step in range(500):
            report_progress("Working", step, 500)
            steps.append(time.sleep(0.01))

    with pytest.raises(KeyboardInterrupt):
        list(imap(work, [True, False], 2, None))
    assert len(steps) < 400
