"""Coordinates, dates and ids, and how they make surveys."""

import geolabel
import polars as pl
import pytest
from input_files import CLEAN, EXPECTED, said, species


def test_named_and_projected_columns(read):
    text = "p,e,n,what\n1,2600000,1200000,oak\n"
    names = {"lon_column": "e", "lat_column": "n", "species_column": "what", "id_column": "p"}
    assert read(text, crs="EPSG:2056", **names).table.row(0) == (
        1,
        pytest.approx(7.4386, abs=1e-4),
        pytest.approx(46.9511, abs=1e-4),
        ["oak"],
    )
    with pytest.raises(geolabel.InputError, match=r"metres.*--crs"):
        read(text, **names)
    with pytest.raises(geolabel.InputError, match="no input has the column 'taxn'"):
        read(CLEAN, species_column="taxn")


def test_unusable_rows_are_counted_but_a_site_is_an_error(read, tmp_path):
    result = read("lon,lat,species\nNA,NA,a\n,47,a\n8,95,a\n0,0,a\n8,47,\n8,47,b\n")
    assert species(result) == [["b"]] and "6 rows read, 1 kept, 5 dropped" in said(result)
    assert "2 without coordinates, 1 with coordinates out of range, 1 at (0, 0), 1 without a species" in said(result)
    with pytest.raises(geolabel.InputError, match="data row 1 is a site without coordinates"):
        geolabel.partition(tmp_path / "input.csv", pa=result)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("8,5;47;1.500\n9;47;25", [25, 1500]),
        ("8.5;47;1.500\n9;47;25", [1.5, 25]),
        ("8,5;47;1,500\n9;47;25 m", [1.5, 25]),
        ("8;47;1,500\n9;47;2.5", [2.5, 1500]),
        ("8;47;1.500,5\n9;47;1 200", [1200, 1500.5]),
    ],
)
def test_thousands_marks_and_decimal_commas(read, rows, expected):
    assert sorted(read("lon;lat;uncertainty\n" + rows).table["uncertainty_m"]) == expected


@pytest.mark.parametrize("date", ["2020-05-21", "21/05/2020", "5/21/2020 10:00", "21 May 2020", "43972", "21052020"])
def test_the_hashed_id_never_changes(read, date):
    for head, day in ("date", date), ("year,month,day", "2020,5,21"):
        assert read(f"lon,lat,species,{head}\n8.5,47.25,a,{day}\n").table["survey_id"][0] == 7516662950337500114


def test_close_places_take_their_median_even_across_the_antimeridian(read):
    table = read("plot,lon,lat,species\n1,179.9999,47,a\n1,-179.9999,47.0002,b\n1,-179.9998,47.0001,c\n").table
    assert table.select("lon", "lat").row(0) == pytest.approx((-179.9999, 47.0001), abs=1e-9)


def test_repeat_visits_filters_and_several_files(read, tmp_path):
    text = "plot,lon,lat,year,species,uncertainty\n1,8,47,2019,5,10\n1,8,47,2020,6,50\n"
    assert read(text, repeat_visits="merge").table.rows() == [(1, 8, 47, [5, 6], 2020, 50)]
    assert read(text, repeat_visits="split").table["survey_id"].to_list() == ["1_2019", "1_2020"]
    assert species(read(text, min_year=2020)) == [[6]]
    assert species(read(text, repeat_visits="split", max_uncertainty_m=10)) == [[5]]
    read("plot,lon,lat,species\nb,8,47,oak\n", "other.csv")
    both = geolabel.convert([tmp_path / "input.csv", tmp_path / "other.csv"], repeat_visits="merge")
    assert both.table.select("survey_id", "species").rows() == [("1", ["5", "6"]), ("b", ["oak"])]


def test_mismatched_tables_are_pointed_out(read, caplog):
    plots, swapped = read(CLEAN), read(CLEAN.replace("lon,lat", "lat,lon"))
    assert "swapped" in said(geolabel.partition(swapped, pa=plots))
    with caplog.at_level("INFO"):
        geolabel.score(pl.DataFrame({"surveyId": [1, 2], "predictions": ["4 5", "6"]}), truth=plots)
    assert "share only 0 species" in caplog.text


@pytest.mark.parametrize("header", ["x_wgs84,y_wgs84", "GPS longitude,GPS latitude", "Lon (°E),Lat (°N)"])
def test_coordinates_are_known_amid_other_words(read, header):
    assert read(CLEAN.replace("lon,lat", header)).table.rows() == EXPECTED


def test_compact_dates_with_the_year_last(read):
    compact = read("lon,lat,date\n8,47,21052020\n9,47,1022020\n")
    assert compact.table.equals(read("lon,lat,date\n8,47,2020-05-21\n9,47,20200201\n").table)
    with pytest.raises(geolabel.InputError, match="--date-order"):
        read("lon,lat,date\n8,47,12052020\n")


@pytest.mark.parametrize("date", ["2020-13-45", "2021-02-29", "20200431", "120512", "31/02/2020", "45132020"])
def test_an_impossible_date_is_refused(read, date):
    with pytest.raises(geolabel.InputError, match="not a date"):
        read(f"plot,lon,lat,date\n1,8,47,{date}\n")


def test_impossible_months_and_days_in_columns_are_refused(read):
    with pytest.raises(geolabel.InputError, match="data row 2 has year 2020, month 21 and day 5"):
        read("lon,lat,year,month,day\n8,47,2020,2,29\n8,47,2020,21,5\n")


def test_spans_and_unknown_parts_are_dates(read):
    result = read("lon,lat,date\n1,47,2019/2021\n2,47,2020-05/2020-06\n3,47,2018-00-00\n")
    assert result.table.sort("lon")["year"].to_list() == [2019, 2020, 2018]


def test_own_columns_keep_the_rows_and_their_text(save):
    own = geolabel.Reader({}).own_columns(
        save("site,code,longitude,latitude,row\nb,007,9,47,x\na,,8,47,y\nb,1,9,47,z\n")
    )
    assert own.columns == ["survey_id", "lon", "lat", "code", "row"]
    assert own.rows() == [("b", 9, 47, "007", "x"), ("a", 8, 47, None, "y"), ("b", 9, 47, "1", "z")]


def test_own_columns_without_ids_number_the_rows_and_give_the_hashes(save):
    path, reader = save("x,y,row\n2600000,1200000,a\n\n2500000,1200000,b\n"), geolabel.Reader({"crs": "EPSG:2056"})
    own = reader.own_columns(path)
    assert own.select("row", "row_input").rows() == [(1, "a"), (2, "b")]
    assert own.select("survey_id", "lon", "lat").sort("survey_id").equals(reader.read(path, "sites").table)
