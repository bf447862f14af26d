"""What geolabel writes reads back, and a user's columns of the same names are not taken for it."""

import geolabel
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from input_files import said
from polars.testing import assert_frame_equal

KEYS = [
    "Carex flacca",
    "ash oak",
    "oak",
    "ash",
    "A",
    "B",
    "sa01",
    "007",
    "=1+1",
    "'=2",
    "<b>",
    "a,b",
    "x;y",
    'q"r',
    "PIN SYL",
]


@given(
    st.lists(st.sets(st.sampled_from(KEYS), max_size=3), min_size=1, max_size=3),
    st.sampled_from(["csv", "csv", "gpkg", "geojson", "parquet"]),
)
def test_every_output_reads_back_unchanged(tmp_path, lists, suffix):
    lists = [sorted(keys) for keys in [*lists, {"oak"}]]
    table = pl.DataFrame({"survey_id": range(len(lists)), "lon": 8.123456789, "lat": 47.0, "species": lists})
    written = geolabel.convert(table, output=tmp_path / f"out.{suffix}")
    assert geolabel.convert(tmp_path / f"out.{suffix}").table.rows() == written.table.rows() == table.rows()


@pytest.mark.parametrize("suffix", ["csv", "gpkg", "geojson", "parquet"])
def test_added_columns_read_back_too(tmp_path, suffix):
    world, path = geolabel.simulate(pa_surveys=60, po_records=60, test_sites=20), tmp_path / f"out.{suffix}"
    for make in (
        lambda: geolabel.partition(world.test, pa=world.pa, output=path),
        lambda: geolabel.vote(world.test, surveys=world.pa, min_share=0.3, output=path),
        lambda: geolabel.neighbors(world.test, surveys=world.pa, output=path),
        lambda: geolabel.folds(world.pa, buffer_km=5, output=path),
    ):
        written = make().table
        assert_frame_equal(geolabel.convert(path).table, written, check_exact=True)


def test_formulas_stay_text_in_csv(read, tmp_path):
    read("plot,lon,lat,species\n@a,8,47,=1+1\n", output=tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1] == "'@a,8.0,47.0,'=1+1"


@pytest.mark.parametrize(
    ("column", "one", "other"),
    [("partition", "train", "test"), ("weight", 0.5, 1), ("share", 0, 1), ("distance_km", 0, 2)],
)
def test_a_users_column_is_neither_geolabels_nor_a_species(read, tmp_path, column, one, other):
    for head, first, second in ("species", "oak", "ash"), ("oak,ash", "1,0", "0,1"):
        result = read(f"survey_id,lon,lat,{head},{column}\n1,8,47,{first},{one}\n2,9,47,{second},{other}\n")
        assert result.table.rows() == [(1, 8, 47, ["oak"]), (2, 9, 47, ["ash"])]
    geolabel.write_table(result.table.with_columns(pl.Series(column, [other, other])), tmp_path / "a.parquet")
    assert geolabel.convert(tmp_path / "a.parquet").table.equals(result.table)


@pytest.mark.parametrize("folds", [(0, 1, 2), (1, 2, 3), ("f1", "f2", "f10")])
@pytest.mark.parametrize("id_column", ["survey_id", "plot"])
def test_own_folds_are_numbered_from_zero(read, id_column, folds):
    rows = f"1,8,47,oak,{folds[2]}\n1,8,47,ash,{folds[2]}\n2,9,47,oak,{folds[0]}\n3,9,48,oak,{folds[1]}\n"
    result = read(f"{id_column},lon,lat,species,Fold\n{rows}")
    assert result.table["fold"].to_list() == [2, 0, 1]
    assert f"numbered from 0: {folds[0]} is 0, {folds[1]} is 1, {folds[2]} is 2" in said(result)


def test_own_folds_are_numbered_over_all_files(save):
    files = [save(f"lon,lat,oak,fold\n{fold},47,1,{fold}\n", f"{fold}.csv") for fold in (1, 2)]
    assert geolabel.convert(files).table.sort("lon").select("species", "fold").rows() == [(["oak"], 0), (["oak"], 1)]


def test_a_survey_in_two_folds_takes_the_first_and_one_in_none_stays_blank(read):
    result = read("plot,lon,lat,species,fold\n1,8,47,oak,2\n1,8,47,ash,1\n2,9,47,oak,2\n3,9,48,oak,NA\n")
    assert result.table["fold"].to_list() == [0, 1, None]
