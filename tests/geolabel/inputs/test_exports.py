"""Downloads from GBIF, iNaturalist and eBird, and Darwin Core Archives."""

import geolabel
import polars as pl
import pytest
from commands import run
from input_files import by_place, said, species, zipped


def test_gbif_download_with_stray_quotes(read):
    result = read(
        "gbifID\tlocality\tspecies\tscientificName\ttaxonRank\toccurrenceStatus\tdecimalLatitude\tdecimalLongitude\teventDate\n"
        '1\t"Old pond\tPoa annua\tPoa annua L.\tSPECIES\tPRESENT\t47\t8\t2020-05-01\n'
        '2\tby the 5" pipe"\tPoa alpina\tPoa alpina L.\tSPECIES\tPRESENT\t47\t8\t2020-05-01T10:00\n'
        "3\t\tPoa annua\tPoa annua L.\tSPECIES\tPRESENT\t47\t8\t2020-05-02\n"
        "4\t\t\tPoa L.\tGENUS\tPRESENT\t47\t9\t2020\n5\t\tPoa minor\tPoa minor\tSPECIES\tAbsent\t47\t8\t2020-05-02\n"
    )
    assert species(result) == [["Poa alpina", "Poa annua"], ["Poa annua"]]
    assert "5 rows read, 3 kept, 2 dropped" in said(result) and "from column 'species'" in said(result)


@pytest.mark.parametrize("header", [0, 1])
def test_darwin_core_archive(read, header):
    terms = ["decimalLatitude", "decimalLongitude", "scientificName"]
    fields = "".join(f'<field index="{n + 1}" term="http://rs.tdwg.org/dwc/terms/{t}"/>' for n, t in enumerate(terms))
    meta = (
        '<archive xmlns="http://rs.tdwg.org/dwc/text/"><core fieldsTerminatedBy="\\t" fieldsEnclosedBy="" '
        f'ignoreHeaderLines="{header}"><files><location>core.txt</location></files><id index="0"/>'
        f"{fields}</core></archive>"
    )
    core = "a\tb\tc\td\n" * header + "1\t47\t8\tPoa annua L.\n2\t47\t8\tPoa alpina\n"
    result = read(zipped(meta_xml=meta, core_txt=core, verbatim_txt="x"), "dwca.zip")
    assert result.table.select("lon", "species").rows() == [(8, ["Poa alpina", "Poa annua"])]


def test_inaturalist_and_ebird(read):
    result = read(
        "id,observed_on,latitude,longitude,coordinates_obscured,scientific_name,taxon_id,description\n"
        '1,2020-05-01,47,8,false,Poa annua,5,"two\nlines"\n2,2020-05-01,47,8,false,Poa alpina,6,\n'
        "3,2020-05-01,47,9,true,Poa minor,7,\n"
    )
    assert species(result) == [["Poa alpina", "Poa annua"]] and "1 with obscured" in said(result)
    result = read(
        "GLOBAL UNIQUE IDENTIFIER\tCATEGORY\tSCIENTIFIC NAME\tOBSERVATION COUNT\tLATITUDE\tLONGITUDE\t"
        "SAMPLING EVENT IDENTIFIER\t\n"
        "a\tspecies\tPica pica\tX\t47\t8\tS1\t\nb\tslash\tAythya marila/affinis\t2\t47\t8\tS1\t\n",
        "ebd.txt",
    )
    assert result.table.select("survey_id", "species").rows() == [("S1", ["Pica pica"])]


def test_real_exports_add_up(data):
    assert "712 rows read, 705 kept, 7 dropped" in said(geolabel.convert(data / "exports/gbif-simple.csv"))
    assert "15,715 rows read" in said(geolabel.convert(data / "exports/inaturalist.csv"))
    for path in data.glob("nceas/*/test_truth.csv"):
        wide = pl.read_csv(path)
        assert geolabel.convert(path).to_sparse()[0].sum() == wide[:, 3:].to_numpy().sum()


NOT_WILD = """gbifID,species,decimalLatitude,decimalLongitude,basisOfRecord,issue
1,Poa annua,47,1,HUMAN_OBSERVATION,COORDINATE_ROUNDED
2,Ginkgo biloba,47,2,FossilSpecimen,
3,Musa acuminata,47,3,LIVING_SPECIMEN,
4,Poa minor,47,4,HUMAN_OBSERVATION,COORDINATE_ROUNDED;COUNTRY_COORDINATE_MISMATCH
5,Poa alpina,47,5,PRESERVED_SPECIMEN,PRESUMED_SWAPPED_COORDINATE
"""


def test_fossils_collections_and_misplaced_records_are_dropped(read):
    result = read(NOT_WILD)
    assert by_place(result) == [["Poa annua"], ["Poa alpina"]]
    assert "1 fossil, 1 cultivated or captive, 1 with coordinates flagged as wrong; --keep-flagged" in said(result)


def test_the_flag_that_keeps_them(save, tmp_path):
    done = run("geolabel", "convert", save(NOT_WILD), "--keep-flagged", "-o", tmp_path / "all.csv")
    assert "5 rows read, 5 kept, 0 dropped; 5 surveys, 5 species" in done.stdout


@pytest.mark.parametrize(
    ("columns", "good", "bad"),
    [
        ("captive_cultivated", "false", "true"),
        ("geoprivacy", "open", "obscured"),
        ("taxon_geoprivacy", "", "private"),
        ("positional_accuracy,public_positional_accuracy", "30000,30000", "5,27000"),
        ("informationWithheld", "", "Coordinate uncertainty increased to 28km at the request of the observer"),
    ],
)
def test_cultivated_and_obscured_rows_go_whichever_column_shows_it(read, columns, good, bad):
    rows = f"1,,47,8,Poa annua,{good}\n2,,47,9,Poa minor,{bad}\n"
    result = read(f"id,observed_on,latitude,longitude,scientific_name,{columns}\n{rows}")
    assert species(result) == [["Poa annua"]] and "1 kept, 1 dropped" in said(result)


EBIRD = """GLOBAL UNIQUE IDENTIFIER,SCIENTIFIC NAME,LATITUDE,LONGITUDE,SAMPLING EVENT IDENTIFIER,GROUP IDENTIFIER,\
ALL SPECIES REPORTED,EFFORT DISTANCE KM,
a,Pica pica,47,1,S1,G1,1,0.2,
b,Pica pica,47,1,S2,G1,1,0.2,
c,Parus major,47,1,S2,G1,1,0.2,
d,Pica pica,47,2,S3,,0,,
e,Pica pica,47,3,S4,,1,25,
""".replace(",", "\t")


def test_a_shared_checklist_is_one_survey_and_its_walk_is_uncertainty(read):
    table = read(EBIRD, "ebd.txt").table.select("survey_id", "species", "uncertainty_m")
    assert table.rows() == [("G1", ["Parus major", "Pica pica"], 200), ("S4", ["Pica pica"], 25000)]


def test_an_incomplete_checklist_is_a_record_and_no_plot(read_as):
    assert "1 in incomplete checklists" in said(read_as("surveys", EBIRD))
    assert read_as("records", EBIRD).table["survey_id"].to_list() == ["G1", "S3", "S4"]


def test_an_ebird_zip_needs_no_flag(read):
    others = {
        "Protocols_txt": "PROTOCOL CODE\tPROTOCOL NAME\nP21\tStationary\n",
        "BCRCodes_txt": "BCR CODE\tBCR NAME\n1\tIslands\n",
        "terms_of_use_txt": "Say where and when: latitude, longitude, date",
        "ebd_CH_relMay_sampling_txt": EBIRD,
    }
    assert len(read(zipped(ebd_CH_relMay_txt=EBIRD, **others), "ebd.zip")) == 2


def part(tag, row_type, files, terms, extra=""):
    locations = "".join(f"<location>{name}</location>" for name in files)
    fields = "".join(f'<field index="{n + 1}" term="http://x/{term}"/>' for n, term in enumerate(terms))
    key = '<id index="0"/>' if tag == "core" else '<coreid index="0"/>'
    return f'<{tag} rowType="http://x/{row_type}"><files>{locations}</files>{key}{fields}{extra}</{tag}>'


def meta(*parts):
    return f'<archive xmlns="http://rs.tdwg.org/dwc/text/">{"".join(parts)}</archive>'


def test_every_location_of_an_archive_is_read(read):
    core = part("core", "Occurrence", ["a.txt", "b.txt"], ["decimalLongitude", "decimalLatitude", "scientificName"])
    archive = zipped(meta_xml=meta(core), a_txt="1,8,47,Poa annua\n", b_txt="2,9,47,Poa minor\n")
    assert by_place(read(archive, "a.zip")) == [["Poa annua"], ["Poa minor"]]


def test_defaults_fill_blank_cells_and_missing_columns(read):
    defaults = (
        '<field index="3" term="http://x/occurrenceStatus" default="absent"/>'
        '<field term="http://x/scientificName" default="Poa annua"/>'
    )
    core = part("core", "Occurrence", ["a.txt"], ["decimalLongitude", "decimalLatitude"], defaults)
    archive = zipped(meta_xml=meta(core), a_txt="1,8,47,present\n2,9,47,\n")
    assert by_place(read(archive, "a.zip")) == [["Poa annua"], []]


def test_events_are_plots_and_take_their_parents_place(read):
    events = part("core", "Event", ["event.txt"], ["parentEventID", "decimalLongitude", "decimalLatitude"])
    occurrences = part("extension", "Occurrence", ["occ.txt"], ["occurrenceID", "scientificName"])
    archive = zipped(
        meta_xml=meta(events, occurrences),
        event_txt="hill,,8,47\ne1,hill,,\ne2,hill,9,46\ne3,,10,45\n",
        occ_txt="e1,1,Poa annua L.\ne1,2,Poa minor\ne2,3,Poa annua\n",
    )
    expected = [("e1", 8, 47, ["Poa annua", "Poa minor"]), ("e2", 9, 46, ["Poa annua"]), ("e3", 10, 45, [])]
    assert read(archive, "a.zip").table.rows() == expected
