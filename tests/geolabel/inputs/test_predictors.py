"""Tables of predictors: what is read, and that labels never are."""

import logging

import geolabel
import pytest
from input_files import CLEAN, workbook


@pytest.fixture
def predictors(save, caplog):
    caplog.set_level(logging.INFO)
    return lambda content, name="input.csv", **options: geolabel.read_predictors(save(content, name), **options)


@pytest.mark.parametrize("labels", ["Abies alba,Poa annua", "oak,ash", "sp01,sp02"])
def test_a_plot_sheet_loses_its_species(predictors, caplog, labels):
    table = predictors(f"plot,lon,lat,MAT,grazed,richness,{labels}\n1,8,47,8.5,1,1,3,0\n2,9,47,7,0,1,0,+\n")
    assert table.columns == ["survey_id", "lon", "lat", "MAT", "grazed"]
    assert labels.replace(",", ", ") in caplog.text and "richness" in caplog.text


def test_species_without_places_are_known_by_name_or_named(predictors):
    text = "plot,MAT,{}\n1,8.5,1,0\n2,7,0,1\n"
    assert predictors(text.format("Abies alba,Poa annua")).columns == ["survey_id", "MAT"]
    assert predictors(text.format("oak,ash"), species_columns="oak:ash").columns == ["survey_id", "MAT"]


def test_a_plain_table_keeps_binary_and_two_word_predictors(predictors):
    names = ["Mean temperature", "Basal area", "grazed", "serpentine", "cover", "weight", "distance_km", "Dominant"]
    table = predictors(f"survey_id,{','.join(names)}\n1,8,0,1,0,5,0.5,2,Abies alba\n2,7,9,0,1,0,1,0,Pinus nigra\n")
    assert table.columns == ["survey_id", *names]


def test_measurements_with_zeros_stay_beside_coordinates(predictors):
    table = predictors("plot,lon,lat,ddeg,swb,sfro,ccc\n1,8,47,2700,-82,0,0\n2,9,47,2644,3,0,9\n3,9,48,900,5,2,70\n")
    assert table.columns[3:] == ["ddeg", "swb", "sfro", "ccc"]


def test_a_long_table_gives_each_plot_its_predictors_and_no_labels(predictors, caplog):
    table = predictors(
        "plot,speciesName,speciesId,family,presence,cover,height,elevation,habitat\n"
        "2,oak,5,F,1,20,12,400,wood\n2,ash,6,O,0,0,3,400,\n1,oak,5,F,1,5,9,650,hedge\n"
    )
    assert table.rows() == [(1, 650, "hedge"), (2, 400, "wood")]
    assert "speciesName, speciesId, family, presence, cover" in caplog.text and "height" in caplog.text


def test_one_plot_whose_rows_disagree_is_refused(predictors):
    rows = "".join(f"{plot},oak,400\n{plot},ash,{400 + (plot == 3)}\n" for plot in (1, 2, 3))
    with pytest.raises(geolabel.InputError, match="survey 3 differ in column 'elevation'"):
        predictors("plot,species,elevation\n" + rows)


def test_a_plain_table_with_an_id_twice_is_refused(predictors):
    with pytest.raises(geolabel.InputError, match="survey 1 appears twice"):
        predictors("plot,elevation\n1,400\n1,500\n")


def test_visits_have_the_ids_and_years_of_their_surveys(predictors):
    text = "plot,year,snow\n1,2019,5\n1,2020,9\n"
    assert predictors(text, repeat_visits="split").drop("year").rows() == [("1_2019", 5), ("1_2020", 9)]
    assert predictors(text, repeat_visits="merge").drop("year").rows() == [(1, 9)]
    assert predictors(text, max_year=2019).drop("year").rows() == [(1, 5)]


@pytest.mark.parametrize("labels", ["presence", "species"])
def test_rows_without_ids_get_those_of_their_surveys(save, labels):
    rows = "2600000,1200000,2020-05-01,1,8.5\n2500000,1200000,2020-05-01,0,7\n,,2020-05-01,1,6\n"
    path = save(f"x,y,date,{labels},temp\n{rows}")
    table = geolabel.read_predictors(path, crs="EPSG:2056")
    assert table.drop("temp").equals(geolabel.convert(path, crs="EPSG:2056").table.select("survey_id", "lon", "lat"))
    assert table.sort("lon")["temp"].to_list() == [7, 8.5]


def test_reading_options_apply(predictors):
    book = workbook(one="Nr,temp\n1,8\n", other="Nr,rain\n007a,900\n")
    assert predictors(book, "a.xlsx", layer="other", id_column="Nr").rows() == [("007a", 900)]


def test_what_geolabel_derived_from_surveys_is_left_out(read, tmp_path):
    plots = read(CLEAN)
    table = geolabel.partition(plots, pa=plots).table.drop("species").with_columns(temp=8.0)
    assert "distance_km" in table.columns
    assert geolabel.read_predictors(table).columns == ["survey_id", "lon", "lat", "temp"]


def test_units_and_bounds_in_cells(predictors, caplog):
    table = predictors("plot,cover,depth,nitrate,age\n1,5%,10 cm,<0.5,<5\n2,12 %,25cm,0.75,>5\n3,0,NA,>2,<5\n")
    assert table.rows() == [(1, 5, 10, 0.25, "<5"), (2, 12, 25, 0.75, ">5"), (3, 0, None, 2, "<5")]
    assert "categorical: age" in caplog.text


@pytest.mark.parametrize(("cell", "cause"), [("1 m", "mixes the units cm and m"), ("deep", "'deep' in column 'depth'")])
def test_cells_that_do_not_fit_their_column_are_refused(predictors, cell, cause):
    with pytest.raises(geolabel.InputError, match=f"{cause}.*--categorical depth"):
        predictors(f"plot,depth\n1,10 cm\n2,20 cm\n3,{cell}\n")


def test_classes_take_their_commonest_spelling(predictors):
    table = predictors("plot,habitat\n1,forest\n2,Forest \n3, Forest\n4,FOREST\n5,bog\n")
    assert table["habitat"].to_list() == ["Forest"] * 4 + ["bog"]


def test_no_data_values_are_gaps_and_are_counted(predictors, caplog):
    text = "plot,temp,soil,balance,rain\n1,-9999,3,-999,-999\n2,-3.4e38,-9999,-950,900\n3,8,4,20,0\n"
    table = predictors(text, is_categorical=lambda name: name == "soil")
    assert table.rows() == [(1, None, "3", -999, None), (2, None, None, -950, 900), (3, 8, "4", 20, 0)]
    assert "'temp': 2 no-data values" in caplog.text


def test_only_the_columns_asked_for_are_read_without_guessing(predictors):
    table = predictors("plot,lon,lat,oak,ash,depth\n1,8,47,1,0,x\n2,9,47,0,1,3\n", only=["oak"])
    assert table.rows() == [(1, 8, 47, 1), (2, 9, 47, 0)]
