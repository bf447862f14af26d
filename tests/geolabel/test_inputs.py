"""Each kind of file that users bring, and the right result for it."""

import gzip
import io
import zipfile
from datetime import datetime

import geolabel
import geopandas
import openpyxl
import pandas as pd
import polars as pl
import pytest
from geolabel.support import limits as tables
from geolabel.support import limits
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

CLEAN = "plot_id,lon,lat,species\n1,8.5,47.25,Carex flacca\n1,8.5,47.25,Isoëtes lacustris\n2,9.5,46.5,Poa annua\n"
EXPECTED = [(1, 8.5, 47.25, ["Carex flacca", "Isoëtes lacustris"]), (2, 9.5, 46.5, ["Poa annua"])]


@pytest.fixture
def read(tmp_path):
    def read(content, name="input.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return geolabel.convert(tmp_path / name, **options)

    return read


def zipped(**files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name.replace("_", "."), content)
    return buffer.getvalue()


def species(surveys):
    return sorted(surveys.table["species"].to_list())


def said(surveys):
    return "\n".join(surveys.summary)


SAME_AS_CLEAN = {
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "quoted-tabs.tsv": CLEAN.replace(",", "\t").replace("Poa annua", '"Poa annua"'),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.zip": zipped(plots_csv=CLEAN, README_txt="hello"),
    "semicolons.csv": CLEAN.replace(",", ";").replace(".", ","),
    "bom-crlf.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "windows.csv": CLEAN.encode("cp1252"),
    "late-windows.csv": CLEAN.replace("\n", "\n" + "2,9.5,46.5,Poa annua\n" * 60000, 1).encode("cp1252"),
    "unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "blank-rows.csv": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title.csv": "Meadow survey, 2020\n\nsep=,\n" + CLEAN,
    "padded.csv": CLEAN.replace(",", " , "),
    "r-index.csv": "".join(f'"{n or ""}",{line}\n' for n, line in enumerate(CLEAN.splitlines())),
    "aliases.csv": CLEAN.replace("plot_id,lon,lat,species", "PLOT ID,lng,decimalLatitude,Scientific_Name"),
    "float-ids.csv": CLEAN.replace("\n1,", "\n1.0,").replace("\n2,", "\n2.0,"),
    "pasted.csv": CLEAN.replace("Poa ", "Poa\u00a0"),
    "capitals.csv": CLEAN.upper().replace("SPECIES", "scientificName"),
    "minutes.csv": CLEAN.replace("47.25", "47°15'N"),
    "wide.csv": "plot,lon,lat,elevation,Carex flacca,Isoëtes lacustris,Poa annua\n"
    "1,8.5,47.25,400,25,+,\n2,9.5,46.5,0,0,,1\n",
    "lists.csv": "plot,lon,lat,species\n1,8.5,47.25,Isoëtes lacustris|Carex flacca\n2,9.5,46.5,Poa annua\n",
}


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_as_the_clean_file(read, name):
    assert read(SAME_AS_CLEAN[name], name).table.rows() == EXPECTED


def test_frames_workbooks_and_gis_files(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    points = geopandas.points_from_xy(frame.lon, frame.lat)
    projected = geopandas.GeoDataFrame(frame[["plot_id", "species"]], geometry=points, crs=4326).to_crs(2056)
    frame.to_parquet(tmp_path / "plain.parquet")
    projected.to_parquet(tmp_path / "geo.parquet")
    for name in "a.gpkg", "a.shp", "a.geojson":
        projected.to_file(tmp_path / name)
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("data")
    for row in [["Meadows"], [], list(frame), *frame.itertuples(index=False)]:
        sheet.append(list(row))
    book.save(tmp_path / "a.xlsx")
    files = [tmp_path / name for name in ("plain.parquet", "geo.parquet", "a.gpkg", "a.shp", "a.geojson", "a.xlsx")]
    for source in frame, frame.set_index("plot_id"), pl.from_pandas(frame), projected, *files:
        assert geolabel.convert(source).table.with_columns(pl.col("lon", "lat").round(6)).rows() == EXPECTED
    (tmp_path / "a.prj").unlink()
    with pytest.raises(geolabel.InputError, match="--crs"):
        geolabel.convert(tmp_path / "a.shp")
    assert geolabel.convert(tmp_path / "a.shp", crs="EPSG:2056").table["lon"][0] == pytest.approx(8.5)


def test_workbooks_keep_their_numbers_and_dates(read, tmp_path):
    book = openpyxl.Workbook()
    rows = [[], [None, "Title"], [], [None, "lon", "lat", None, "date", "species"]]
    for row in [
        *rows,
        [None, -123.4052277778, "48,5", None, datetime(2020, 2, 1), 7],
        [],
        [None, 8, 47, None, "2021-02-01", "x"],
    ]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    clean = read("lon,lat,date,species\n-123.4052277778,48.5,2020-02-01,7\n8,47,2021-02-01,x\n")
    assert geolabel.convert(tmp_path / "a.xlsx").table.rows() == clean.table.rows()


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


def test_wide_tables_list_their_columns_and_take_advice(read):
    text = "site,lon,lat,year,elevation,nitrogen,sp1,sp2,sp3\n1,8,47,2020,0,3.5,1,0,4\n2,9,47,2020,5,2.5,0,,0\n"
    result = read(text)
    assert species(result) == [[], ["sp1", "sp3"]]
    assert "3 species columns: sp1, sp2, sp3; skipped: elevation, nitrogen" in said(result)
    assert species(read(text, species_columns="nitrogen:sp1")) == [["nitrogen"], ["nitrogen", "sp1"]]


def test_plots_without_species_are_kept(read):
    result = read("plot,lon,lat,species,count\n1,8,47,,\n2,8,47,oak,0\n3,8,47,oak,2\n4,8,47,ash,\n")
    assert result.table["species"].to_list() == [[], [], ["oak"], ["ash"]]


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
    ids=range(7),
)
def test_keys_are_opaque(read, keys, expected):
    assert species(read("lon,lat,speciesKey\n" + "".join(f"8,47,{key}\n" for key in keys))) == [expected]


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


def test_the_hashed_id_never_changes(read):
    ids = [read(f"lon,lat,species,{head}\n8.5,47.25,a,{day}\n").table["survey_id"][0] for head, day in [
        ("date", "2020-05-21"), ("date", "21/05/2020"), ("date", "5/21/2020 10:00"), ("date", "21 May 2020"),
        ("date", "43972"), ("year,month,day", "2020,5,21"),
    ]]  # fmt: skip
    assert set(ids) == {7516662950337500114}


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


REFUSED = {
    "empty.csv": ("", "empty"),
    "header.csv": ("lon,lat,species\n", "no rows"),
    "short.csv": (CLEAN + "3,8\n", "line 5 has 2 cells"),
    "long.csv": (CLEAN + "3,8,47,a,b\n", "line 5 has 5 cells"),
    "quote.csv": (CLEAN.replace("Carex", '"Carex'), "line 2 opens a quote"),
    "cut.zip": (zipped(a_csv=CLEAN)[:-30], "zip"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode())[:-12], "ended before"),
    "two.zip": (zipped(a_csv=CLEAN, b_csv=CLEAN), "--layer"),
    "junk.parquet": ("junk" * 9, "cannot be read"),
    "junk.xlsx": ("junk", "cannot be read"),
    "junk.gpkg": ("junk", "cannot be read"),
    "nothing.csv": ("lon,lat,species\n0,0,a\n", r"no usable rows.*\(0, 0\)"),
    "columns.csv": ("a,b\n1,2\n", "--lon-column"),
    "twice.csv": ("lon,lat,lat\n1,2,3\n", "two columns"),
    "typo.csv": (CLEAN.replace("9.5", "9.5.1"), "'9.5.1' in column 'lon'"),
    "apart.csv": (CLEAN + "2,9.5,46.501,a\n", "survey 2 lies at places 111 m apart"),
    "years.csv": ("plot,lon,lat,year,species\n1,8,47,2019,a\n1,8,47,2020,a\n", "--repeat-visits"),
    "dates.csv": ("lon,lat,date,species\n8,47,01/02/2024,a\n", "--date-order"),
    "swapped.csv": ("lon,lat,species\n48,-123,a\n", "swapped"),
    "marks.csv": ("lon;lat;uncertainty\n8;47;1,500\n", "decimal comma or a thousands mark"),
    "codes.csv": ("plot,lon,lat,species\n1,8,47,PIN SYL\n", "--list-separator"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_name_the_file_and_cause(read, tmp_path, name):
    with pytest.raises(geolabel.InputError, match=f"{name}: .*{REFUSED[name][1]}"):
        read(REFUSED[name][0], name, output=tmp_path / "out.csv")
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_limits(read, monkeypatch):
    monkeypatch.setattr(limits, "ANY_RATIO_BYTES", 1000)
    for name, content in {"a.zip": zipped(a_csv="0" * 10**7), "a.csv.gz": gzip.compress(b"0" * 10**7)}.items():
        with pytest.raises(geolabel.InputError, match="500 times"):
            read(content, name)
    monkeypatch.setattr(tables, "BYTES_PER_ROW", 10**14)
    with pytest.raises(geolabel.InputError, match="--scheduler local"):
        read(CLEAN)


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


def test_real_exports_add_up(data):
    assert "712 rows read, 705 kept, 7 dropped" in said(geolabel.convert(data / "exports/gbif-simple.csv"))
    assert "15,715 rows read" in said(geolabel.convert(data / "exports/inaturalist.csv"))
    for path in data.glob("nceas/*/test_truth.csv"):
        wide = pl.read_csv(path)
        assert geolabel.convert(path).to_sparse()[0].sum() == wide[:, 3:].to_numpy().sum()
