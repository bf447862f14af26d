import geolabel
import geopandas
import numpy as np
import polars as pl
import pytest
import references
from geolabel.aggregation import patches
from hypothesis import given
from hypothesis import strategies as st

STRATEGIES = st.sampled_from(["loose", "balanced", "strict"])


def check(table, strategy, threads, folder, crs=None, gap=None):
    expected = references.aggregate(table, strategy, 3, crs=crs, gap=gap)
    records = table.explode("species", empty_as_null=True).sample(fraction=1, shuffle=True, seed=0)
    result = geolabel.aggregate(
        records, strategy=strategy, rare_below=3, patch_crs=crs, max_year_gap=gap, threads=threads,
        members=folder / "members.parquet",
    )  # fmt: skip
    assert result.table.select("survey_id", "species", "n_merged").rows() == [(a, b, len(c)) for a, b, c in expected]
    assert pl.read_parquet(folder / "members.parquet").rows() == [(a, m) for a, _, c in expected for m in c]


@given(references.tables(900), STRATEGIES, st.sampled_from([1, 4]), st.sampled_from([None, None, 0, 1]))
def test_equals_brute_force(tmp_path, monkeypatch, tables, strategy, threads, gap):
    monkeypatch.setattr(patches, "_CHUNK_LABELS", 40)
    check(tables[0], strategy, threads, tmp_path, gap=gap)


@given(references.tables(900, centres=[(-9.1, 38.7), (25.0, 70.0)]), STRATEGIES)
def test_equals_brute_force_on_a_projected_grid(tmp_path, tables, strategy):
    check(tables[0], strategy, 2, tmp_path, crs="EPSG:3035")


@pytest.mark.parametrize(("metres", "merged"), [(320, 2), (320.001, 1)])
@pytest.mark.parametrize("east", [True, False])
def test_the_edge_is_inside(metres, merged, east):
    w = 1 - references.GEOD.es * np.sin(np.radians(60)) ** 2
    radius = references.GEOD.a * (0.5 / w**0.5 if east else (1 - references.GEOD.es) / w**1.5)
    step = np.degrees(metres / radius)
    table = pl.DataFrame(
        {"survey_id": [1, 2], "lon": [8, 8 + step * east], "lat": [60, 60 + step * (not east)], "species": 1},
        strict=False,
    )
    assert geolabel.aggregate(table, strategy="strict").table["n_merged"][0] == merged


def test_an_aggregate_is_refused(tmp_path):
    geolabel.aggregate(geolabel.simulate(po_records=50).po, output=tmp_path / "once.csv")
    with pytest.raises(geolabel.InputError, match="already aggregated"):
        geolabel.aggregate(tmp_path / "once.csv")


def test_uncertain_surveys_are_left_out_before_and_after_convert():
    table = pl.DataFrame(
        {"lon": [8.0, 8.0001, 8.0002], "lat": 47.0, "species": [1, 2, 3], "positional_accuracy": [320, 321, None]}
    )
    for source in table, geolabel.convert(table):
        result = geolabel.aggregate(source, strategy="strict")
        assert result.table["species"].to_list() == [[1, 3]]
        assert "1 in surveys with uncertainty above 320 m" in "".join(result.summary)


def test_the_file_is_the_same_for_any_row_order_and_threads(tmp_path):
    records = geolabel.simulate(po_records=3000).po.table
    geolabel.aggregate(records, threads=1, output=tmp_path / "a.parquet")
    geolabel.aggregate(records.reverse(), threads=3, output=tmp_path / "b.parquet")
    assert (tmp_path / "a.parquet").read_bytes() == (tmp_path / "b.parquet").read_bytes()


@pytest.mark.parametrize(("lon", "crs"), [(179.999, None), (-9.0, "EPSG:3035")])
@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
def test_footprints_are_the_true_patches(tmp_path, lon, crs, suffix):
    path = tmp_path / f"patches{suffix}"
    result = geolabel.aggregate(
        pl.DataFrame({"lon": [lon], "lat": 39.0, "species": 4}), patch_crs=crs, footprints=True, output=path
    )
    shape = geopandas.read_file(path).geometry
    assert abs(references.GEOD.geometry_area_perimeter(shape[0])[0]) == pytest.approx(640**2, rel=1e-3)
    assert shape[0].geom_type == ("Polygon" if crs else "MultiPolygon")
    assert geolabel.convert(path).table.equals(result.table)
