"""Plots and species in two tables, and vegetation tables with plots in columns."""

import geolabel
import pytest
from input_files import by_place, said, workbook, zipped

PLOTS = "PlotObservationID,Longitude,Latitude,serpentine\n1,8,47,0\n2,9,47,1\n3,10,47,0\n"
LONG = "plot_id,Species,Relative_cover\n1,Abies alba,0.6\n1,Poa annua,0.4\n2,Poa annua,1\n"
JOINED = [(1, 8, 47, ["Abies alba", "Poa annua"]), (2, 9, 47, ["Poa annua"]), (3, 10, 47, [])]
SPECIES_TABLES = {
    "long": LONG,
    "wide": "plot,Abies alba,Poa annua\n1,3,+\n2,0,1\n",
    "row-names": '"","Abies alba","Poa annua"\n"1",3,1\n"2",0,1\n',
    "plots-in-columns": "species,1,2\nAbies alba,3,.\nPoa annua,+,1\n",
}


@pytest.mark.parametrize("layout", SPECIES_TABLES)
def test_two_files_are_joined_in_either_order(save, layout):
    files = [save(PLOTS, "plots.csv"), save(SPECIES_TABLES[layout], "species.csv")]
    assert geolabel.convert(files).table.rows() == geolabel.convert(files[::-1]).table.rows() == JOINED


def test_two_sheets_or_two_members_are_joined(read):
    assert read(workbook(notes="Read me", species=LONG, plots=PLOTS), "a.xlsx").table.rows() == JOINED
    assert read(zipped(plots_csv=PLOTS, species_csv=LONG), "a.zip").table.rows() == JOINED


def test_a_sheet_of_measurements_does_not_replace_the_species(read):
    book = workbook(plots="plot,lon,lat,oak,ash\n1,8,47,1,0\n2,9,47,0,1\n", soil="plot,serpentine\n1,0\n2,1\n")
    assert by_place(read(book, "a.xlsx")) == [["oak"], ["ash"]]


def test_species_of_an_unknown_plot_are_counted(save):
    result = geolabel.convert([save(PLOTS, "plots.csv"), save(LONG + "9,Poa minor,1\n")])
    assert result.table.rows() == JOINED and "dropped: 1 without coordinates" in said(result)


def test_ids_that_never_match_are_refused(save):
    with pytest.raises(geolabel.InputError, match=r"like 'P1'.*like '1'.*--id-column"):
        geolabel.convert([save(PLOTS, "plots.csv"), save("plot,species\nP1,oak\n")])


def test_visits_are_joined_by_year(save):
    plots = save("plot,year,lon,lat\n1,2019,8,47\n1,2020,8,47\n", "plots.csv")
    result = geolabel.convert([plots, save("plot,year,species\n1,2020,oak\n")], repeat_visits="split")
    assert result.table.select("survey_id", "species").rows() == [("1_2019", []), ("1_2020", ["oak"])]


PLACES = "lon,8,9,10\nlat,47,47,47\n"
COVER = "Abies alba,3,.,.\nPoa annua,+,.,\nPoa annua,.,2a,-\n"
VEGETATION_TABLES = {
    "classic": "species,1,2,3\n" + PLACES + COVER,
    "blank-corner": ",1,2,3\nYear,,,\n" + PLACES + COVER,
    "title": "Table 1: beech woods\n\nRelevé,1,2,3\nSlope,5,0,10\n" + PLACES + "Herb layer,,,\n" + COVER,
    "layers": "species,Layer,1,2,3\nlon,,8,9,10\nlat,,47,47,47\nAbies alba,T,3,.,.\nPoa annua,H,+,1,.\n",
    "places-last": "species,1,2,3\n" + COVER + "Poa minor,.,.,.\n" * 60 + PLACES,
}


@pytest.mark.parametrize("layout", VEGETATION_TABLES)
def test_plots_in_columns(read, layout):
    for result in read(VEGETATION_TABLES[layout]), read(workbook(table=VEGETATION_TABLES[layout]), "a.xlsx"):
        assert result.table.select("survey_id", "lon", "lat", "species").rows() == JOINED


def test_a_sheet_of_traits_is_not_a_table_of_plots(read):
    traits = "species,seed,leaf\nAbies alba,70,4\nPoa annua,0.2,30\nPoa minor,0.1,20\n"
    for header in "oak,ash", "Abies alba,Poa annua":
        book = workbook(plots=f"plot,lon,lat,{header}\n1,8,47,1,0\n2,9,47,0,1\n", traits=traits)
        assert by_place(read(book, "a.xlsx")) == [[name] for name in header.split(",")]


def test_a_plots_cover_and_dominant_tree_are_not_its_species(save):
    plots = save("plot,lon,lat,cover,dominant\n1,8,47,90,Abies alba\n", "plots.csv")
    assert by_place(geolabel.convert([plots, save("plot,species,cover\n1,oak,0\n1,ash,5\n")])) == [["ash"]]
