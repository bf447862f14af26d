"""Each type of file, as programs save it, and the limits on files."""

import gzip
import io
import time
import unicodedata
from datetime import datetime

import geolabel
import geopandas
import openpyxl
import pandas as pd
import polars as pl
import pytest
import shapely
from geolabel.io import delimited, tables
from geolabel.support import limits
from input_files import CLEAN, EXPECTED, species, workbook, zipped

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
    monkeypatch.setattr(limits, "BYTES_PER_ROW", 10**14)
    with pytest.raises(geolabel.InputError, match="--scheduler local"):
        read(CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["é", "µS²", "Müller’s – ß"])
def test_a_tiny_file_in_each_encoding(read, encoding, name):
    assert species(read(f"lon,lat,speciesCode\n8,47,{name}".encode(encoding))) == [[name]]


@pytest.mark.parametrize("line", [2, 3])
def test_a_row_over_the_limit_is_refused_wherever_it_is(read, line):
    text = "lon,lat,species,notes\n" + "8,47,oak,\n" * (line - 2) + "8,47,oak," + "x" * 5_000_000 + "\n8,47,ash,\n"
    with pytest.raises(geolabel.InputError, match=f"line {line} is longer than the limit of 4 MB"):
        read(text)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.gpkg"])
def test_brackets_and_stars_in_a_path_are_no_pattern(read, tmp_path, name):
    folder = tmp_path / "run [1]*"
    folder.mkdir()
    read(CLEAN, output=folder / f"a[x]{name}")
    assert geolabel.convert(folder / f"a[x]{name}").table.rows() == EXPECTED
    pl.read_csv(CLEAN.encode()).write_parquet(folder / "plain[2].parquet")
    assert geolabel.convert(folder).table.rows() == EXPECTED


def test_well_known_text(read):
    assert read("WKT,species\nPOINT (8.5 47.25),oak\n,ash\n").table.drop("survey_id").rows() == [(8.5, 47.25, ["oak"])]
    metres = "species,shape\noak,{}Point Z (2600000 1200000 5)\n"
    for result in read(metres.format(""), crs="EPSG:2056"), read(metres.format("SRID=2056;")):
        assert result.table["lon"][0] == pytest.approx(7.4386, abs=1e-4)
    with pytest.raises(geolabel.InputError, match="not a point"):
        read("WKT,species\nPOINT (8.5 47.25),oak\nPOINT (8,ash\n")


def test_geoparquet_with_native_points(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    points = geopandas.GeoDataFrame(
        frame[["plot_id", "species"]], geometry=shapely.points(frame.lon, frame.lat), crs=4326
    )
    points.to_crs(2056).to_parquet(tmp_path / "a.parquet", geometry_encoding="geoarrow")
    assert geolabel.convert(tmp_path / "a.parquet").table.with_columns(pl.col("lon", "lat").round(6)).rows() == EXPECTED


@pytest.mark.parametrize("encoding", ["WKB", "geoarrow"])
def test_geoparquet_polygons_are_a_vector_layer(tmp_path, encoding):
    area = geopandas.GeoDataFrame(geometry=[shapely.box(8, 47, 9, 48)], crs=4326)
    area.to_parquet(tmp_path / "[a].parquet", geometry_encoding=encoding)
    assert tables.read_vector(tmp_path / "[a].parquet", None).total_bounds.tolist() == [8, 47, 9, 48]


def test_rows_of_units_and_totals_are_no_data(read):
    text = CLEAN.replace("\n", "\n-,(°E),deg,\n", 1).replace("8.5", "8.512345678912") + "Total,26.5,41,\n,,,\n"
    expected = [(1, 8.512345678912, *EXPECTED[0][2:]), EXPECTED[1]]
    assert read(text).table.rows() == read(workbook(plots=text), "a.xlsx").table.rows() == expected


def test_accents_stored_apart_from_their_letters(read):
    for text in CLEAN, SAME_AS_CLEAN["wide.csv"]:
        assert read(unicodedata.normalize("NFD", text)).table.rows() == EXPECTED


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("late", ["8.5", " 8.5 ", '"8.5"', "+85e-1", "8°30′E", "'8.5"])
def test_numbers_are_the_same_however_a_late_row_writes_them(read, save, late, separator):
    rows = ["id,lon,lat,species,depth", *(f"{row},8.25,47,1,0.1" for row in range(300)), f"300,{late},47,1,NA"]
    text = "\n".join(rows).replace(",", separator)
    assert read(text).table["lon"].to_list() == [8.25] * 300 + [8.5]
    assert geolabel.read_predictors(save(text))["depth"].to_list() == pytest.approx([0.1] * 300 + [None])


def test_a_slow_read_shows_progress(read, monkeypatch, caplog):
    read_csv = delimited.arrow_csv.read_csv
    monkeypatch.setattr(delimited.arrow_csv, "read_csv", lambda *given: time.sleep(0.5) or read_csv(*given))
    with caplog.at_level("DEBUG", "geolabel"):
        read(CLEAN)
    shares = [own.progress[1] / own.progress[2] for own in caplog.records if "Reading input.csv" in own.getMessage()]
    assert shares[0] < 1 and shares[-1] == 1
