"""Species as names and codes, in long and wide tables, present and absent."""

import time

import geolabel
import polars as pl
import pytest
from input_files import by_place, said, species


def test_wide_tables_list_their_columns_and_take_advice(read):
    text = "site,lon,lat,year,elevation,nitrogen,sp1,sp2,sp3\n1,8,47,2020,0,3.5,1,0,4\n2,9,47,2020,5,2.5,0,,0\n"
    result = read(text)
    assert species(result) == [[], ["sp1", "sp3"]]
    assert "3 species columns: sp1, sp2, sp3; skipped: elevation, nitrogen" in said(result)
    assert species(read(text, species_columns="nitrogen:sp1")) == [["nitrogen"], ["nitrogen", "sp1"]]


def test_plots_without_species_are_kept(read):
    result = read("plot,lon,lat,species,count\n1,8,47,,\n2,8,47,oak,0\n3,8,47,oak,2\n4,8,47,ash,\n")
    assert result.table["species"].to_list() == [[], [], ["oak"], ["ash"]]


def test_scientific_names_are_cut_and_codes_are_not(read):
    names = [
        "Poa annua L.",
        "Poa annua subsp. x",
        "Poa",
        "Poa sp.",
        "Poa L.",
        "Mentha ×piperita L.",
        "Salix alba × fragilis",
    ]
    rows = "".join(f"8,47,{name}\n" for name in names)
    assert species(read("lon,lat,scientificName\n" + rows)) == [
        ["Mentha × piperita", "Poa annua", "Salix alba × fragilis"]
    ]
    assert species(read("lon,lat,speciesCode\n" + rows)) == [sorted(names)]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["10113.0", "0"], [0, 10113]),
        (["007", "8"], ["007", "8"]),
        (["NA", "QR"], ["NA", "QR"]),
        (["NA", "5"], [5]),
        (["1e+05", "5"], [5, 100000]),
        (["1E5", "5"], ["1E5", "5"]),
        (["5"] * 1_000_000 + ["6QX"], ["5", "6QX"]),
    ],
    ids=["floats", "padded", "NA-code", "NA-blank", "R-exponent", "exponent-code", "late-text"],
)
def test_keys_are_opaque(read, keys, expected):
    assert species(read("lon,lat,speciesKey\n" + "".join(f"8,47,{key}\n" for key in keys))) == [expected]


@pytest.mark.parametrize("column", ["occ", "pr_ab", "Pres.Abs", "detected", "count"])
def test_an_absence_is_an_empty_survey_and_no_record(read_as, column):
    text = f"species,lon,lat,{column}\nPoa annua,8,47,1\nPoa annua,9,47,0\n"
    surveys, records = read_as("surveys", text), read_as("records", text)
    assert by_place(surveys) == [["Poa annua"], []] and "2 kept" in said(surveys)
    assert by_place(records) == [["Poa annua"]] and "dropped: 1 absent" in said(records)
    assert len(read_as("sites", text)) == 2


def test_an_unknown_binary_column_is_named_and_can_be_used(read):
    text = "species,lon,lat,gefunden\nPoa annua,8,47,1\nPoa annua,9,47,0\n"
    assert "--presence-column gefunden" in said(read(text))
    assert by_place(read(text, presence_column="gefunden")) == [["Poa annua"], []]


def test_a_presence_column_among_predictors_is_one_species(read):
    result = read("lon,lat,presence,TempMean,LAIMean,serpentine\n8,47,1,8.25,2.5,0\n9,47,0,7.9,3.1,1\n")
    assert by_place(result) == [["presence"], []]


def test_a_code_that_reads_like_presence_is_a_species_among_codes(read):
    assert by_place(read("lon,lat,PA,QR,BE\n8,47,1,0,1\n9,47,0,1,0\n")) == [["BE", "PA"], ["QR"]]


def test_bare_points_are_records_of_a_species_named_for_the_file(read_as, save):
    assert species(read_as("records", "lon,lat\n8,47\n", "B. variegatus.csv")) == [["B. variegatus"]]
    files = [save("lon,lat\n8,47\n", "oak.csv"), save("lon,lat\n9,47\n", "ash.csv")]
    assert by_place(geolabel.aggregate(files)) == [["oak"], ["ash"]]


def test_points_with_an_unknown_column_of_words_are_not_taken_for_one_species(read_as):
    text = "lon,lat,Baum\n8,47,Eiche\n9,47,Esche\n"
    with pytest.raises(geolabel.InputError, match="--species-column Baum"):
        read_as("records", text)
    assert species(read_as("records", text, species_column="none")) == [["input"], ["input"]]


def test_records_lose_plots_without_species_even_after_convert(read):
    plots = read("plot,lon,lat,species\n1,8,47,oak\n2,9,47,\n")
    records = geolabel.Reader({}).read(plots, "records")
    assert species(records) == [["oak"]] and "dropped: 1 without a species" in said(records)


def test_columns_named_like_species_win(read):
    result = read(
        "plot,x_wgs84,y_wgs84,MAT,MAP,twi,ungulates,Basal area,Abies alba,Poa.annua,Carex sp.,Sphagnum\n"
        "1,8,47,8.2,1200,0,1,0,1,0,0,1\n2,9,47,7.9,1350,6.3,0,12,0,1,1,0\n"
    )
    assert by_place(result) == [["Abies alba", "Sphagnum"], ["Carex sp.", "Poa annua"]]


def test_a_common_name_that_looks_latin_does_not_push_the_others_out(read):
    result = read("lon,lat,Great skua,Water vole,Red fox,Wren\n8,47,1,1,0,1\n9,47,0,0,1,0\n")
    assert by_place(result) == [["Great skua", "Water vole", "Wren"], ["Red fox"]]


@pytest.mark.parametrize("column", ["species", "taxon", "Art"])
def test_spellings_of_a_scientific_name_are_one_species(read, column):
    spellings = [
        "Poa annua L.",
        "poa annua",
        "POA ANNUA",
        "Poa_annua",
        "Poa alpina subsp. vivipara",
        "Poa sp.",
        "Poa sp. 2",
    ]
    text = f"{column},lon,lat\n" + "".join(f"{name},8,47\n" for name in spellings)
    result = read(text)
    assert species(result) == [["Poa alpina", "Poa annua", "Poa sp. 2"]]
    assert "1 dropped; 1 surveys, 3 species" in said(result)
    assert species(read(text, keep_names=True)) == [sorted(spellings)]


def test_common_names_are_not_cut(read):
    birds = ["Blackbird", "Great crested grebe", "Great crested newt", "Great skua", "Great tit"]
    assert species(read("species,lon,lat\n" + "".join(f"{name},8,47\n" for name in birds))) == [birds]


def test_names_that_were_kept_read_back_as_they_were(read, tmp_path):
    kept = read("plot,lon,lat,species\n1,8,47,Poa annua L.\n2,8,47,Poa\n", keep_names=True, output=tmp_path / "out.csv")
    assert geolabel.convert(tmp_path / "out.csv").table.equals(kept.table)


def test_twenty_thousand_species_columns_are_quick(read):
    names = [f"sp{n}" for n in range(20_000)]
    rows = [f"{plot},8,47," + ",".join(str(int(n % 3 == plot)) for n in range(20_000)) for plot in range(3)]
    start = time.process_time()
    result = read("\n".join(["plot,lon,lat," + ",".join(names), *rows]))
    assert time.process_time() - start < 8
    assert result.table["species"].to_list() == [sorted(names[plot::3]) for plot in range(3)]


def test_real_presences_and_absences(data):
    result = geolabel.convert(data / "australia/species.csv", crs="EPSG:7845")
    matrix, vocabulary = result.to_sparse()
    assert matrix.shape == (500, 1) and vocabulary == ["occ"]
    assert matrix.sum() == pl.read_csv(data / "australia/species.csv")["occ"].sum()


def test_places_and_communities_are_not_species(read):
    result = read("lon,lat,Ort,Gesellschaft\n8,47,Monte Rosa,Caricetum firmae\n9,47,Santa Maria,Nardetum strictae\n")
    assert "species" not in result.table.columns
