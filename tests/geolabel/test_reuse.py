"""scikit-learn, rasters, grids and the report."""

import geolabel
import geopandas
import numpy as np
import polars as pl
import pytest
import rasterio
import shapely
from geolabel.rasters import pixels
from pyproj import Transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, cross_val_score


@pytest.fixture(scope="module")
def world():
    return geolabel.simulate(species=30, pa_surveys=300, po_records=500, test_sites=50)


def test_simulation_is_seeded_and_has_what_the_method_needs(world):
    assert geolabel.simulate(species=30, pa_surveys=300, po_records=500, test_sites=50).po.digest == world.po.digest
    assert set(world.po.to_sparse()[1]) - set(world.pa.to_sparse()[1])
    assert set(geolabel.partition(world.test, pa=world.pa).table["partition"]) == {"near", "far"}


@pytest.mark.parametrize("dense", [False, True])
def test_the_estimator_is_the_vote_and_tunes_in_a_grid_search(world, dense):
    y, vocabulary = world.pa.to_sparse()
    y = y.toarray() if dense else y
    grid = {"k": [5, 15], "min_share": [0.3, 0.99]}
    search = GridSearchCV(
        geolabel.VoteClassifier(), grid, cv=geolabel.BlockKFold(3), scoring=geolabel.f1_scorer, error_score="raise"
    )
    assert search.fit(world.pa.coordinates, y).best_params_["min_share"] == 0.3
    predicted = search.predict(world.test.to_geopandas().to_crs(3035))
    lists = [[vocabulary[at] for at in np.flatnonzero(row)] for row in (predicted if dense else predicted.toarray())]
    assert lists == geolabel.vote(world.test, surveys=world.pa, **search.best_params_).table["species"].to_list()
    expected = f1_score(y, search.predict(world.pa.coordinates), average="samples", zero_division=1)
    assert search.score(world.pa.coordinates, y) == pytest.approx(expected)


def test_the_splitter_is_the_folds_and_serves_other_estimators(world):
    table, y = geolabel.folds(world.pa).table, world.pa.to_sparse()[0].toarray()
    for fold, (train, test) in enumerate(geolabel.BlockKFold().split(world.pa.to_pandas())):
        assert test.tolist() == (table["fold"] == fold).arg_true().to_list()
        assert (
            train.tolist() == ((table["fold"] != fold) & ~table["buffer_of"].list.contains(fold)).arg_true().to_list()
        )
    X, trees = world.features[:300, 1:].to_numpy(), ExtraTreesClassifier(10, random_state=0)
    scores = cross_val_score(
        trees, X, y, groups=world.pa.coordinates, cv=geolabel.BlockKFold(), scoring=geolabel.f1_scorer
    )
    commonest = DummyClassifier().fit(X, y)
    assert scores.min() > geolabel.f1_scorer(commonest, X, y)


@pytest.mark.parametrize("size", [None, 5, 40])
def test_sample_equals_rasterio_and_reads_each_block_once(tmp_path, monkeypatch, size):
    rng = np.random.default_rng(0)
    place = {"crs": "EPSG:3035", "transform": rasterio.Affine(100, 0, 4e6, 0, -100, 2.7e6), "nodata": -1}
    blocks = {"tiled": True, "blockxsize": 16, "blockysize": 16}
    with rasterio.open(
        tmp_path / "r.tif", "w", width=70, height=50, count=2, dtype="int16", **place, **blocks
    ) as raster:
        raster.write(rng.integers(-1, 30, (2, 50, 70)).astype("int16"))
        raster.scales = (1, 0.5)
    rows, columns = rng.integers(-5, 75, (2, 60))
    lon, lat = Transformer.from_crs(3035, 4326, always_xy=True).transform(
        4e6 + 100 * columns + 50, 2.7e6 - 100 * rows - 50
    )
    with rasterio.open(tmp_path / "r.tif") as raster:
        padded = np.pad(
            raster.read(masked=True).astype(float).filled(np.nan), [(0, 0), (50, 50), (50, 50)], constant_values=np.nan
        )
    side, inside = size or 1, (rows >= 0) & (rows < 50) & (columns >= 0) & (columns < 70)
    expected = np.stack(
        [
            padded[:, r : r + side, c : c + side]
            for r, c in zip(rows + 50 - side // 2, columns + 50 - side // 2, strict=True)
        ]
    )
    expected[~inside] = np.nan
    expected[:, 1] /= 2
    windows, read = [], rasterio.DatasetReader.read
    monkeypatch.setattr(pixels, "_WINDOW_PIXELS", 256)
    monkeypatch.setattr(
        rasterio.DatasetReader, "read", lambda self, **k: windows.append(k["window"]) or read(self, **k)
    )
    result = geolabel.sample(
        pl.DataFrame({"survey_id": range(60), "lon": lon, "lat": lat}), tmp_path / "r.tif", patch_px=size
    )
    found = result.patches if size else result.table.select("r_1", "r_2").to_numpy()[..., None, None]
    np.testing.assert_array_equal(found, expected)
    assert len(windows) == len(set(windows)) > 1 and f"{(~inside).sum()} sites outside" in result.summary[-1]


def test_grids_cover_boxes_and_polygons(tmp_path):
    across = geolabel.grid(bbox="179.9,10,-179.9,10.1", cell_km=2)
    assert across.table["lon"].abs().min() > 179.9 and across.table["lon"].min() < 0
    assert geolabel.partition(across, pa=across).table["distance_km"].to_numpy() == pytest.approx(2, rel=1e-3)
    disc = geopandas.GeoSeries([shapely.Point(4e6, 2.7e6).buffer(20000)], crs=3035)
    disc.to_file(tmp_path / "disc.gpkg")
    assert len(geolabel.grid(tmp_path / "disc.gpkg")) == pytest.approx(np.pi * 400, rel=0.02)
    with pytest.raises(geolabel.InputError, match="limit"):
        geolabel.grid(bbox=(-180, -80, 180, 80), cell_km=0.1)


def test_the_report_is_self_contained_and_keeps_text_as_text(world, tmp_path):
    world.po.write(tmp_path / "<b>$x^$.csv")
    page = geolabel.report([tmp_path / "<b>$x^$.csv"], pa=world.pa, output=tmp_path / "report.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;$x^$.csv" in page
    assert page.count("src=") == page.count('src="data:image/png') == 6


def test_the_report_takes_a_table_with_a_train_and_test_partition(world, tmp_path):
    table = world.test.table.drop("species").with_columns(partition=pl.lit("train"))
    assert "Near and far" not in geolabel.report(table, output=tmp_path / "report.html").read_text()
