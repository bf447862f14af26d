"""Tables inside `.gz` and `.zip` files, Darwin Core Archives among them."""

import gzip
import shutil
import zipfile
from pathlib import Path, PurePosixPath
from typing import IO
from xml.etree import ElementTree

from geolabel.io.delimited import Dialect
from geolabel.support.errors import InputError, listing
from geolabel.support.limits import check_size, check_zip

_TABLES = (".csv", ".tsv", ".txt", ".tab", ".parquet", ".xlsx", ".gpkg", ".geojson", ".shp")


def gunzip(path: Path, scratch: Path) -> Path:
    """Unpack a `.gz` file into `scratch`."""
    target, packed = scratch / path.stem, path.stat().st_size
    with path.open("rb") as raw, gzip.open(raw) as source, target.open("wb") as copy:
        while block := source.read(1 << 22):
            check_size(copy.tell() + len(block), min(raw.tell(), packed))
            copy.write(block)
    return target


def unzip(path: Path, scratch: Path, member: str | None) -> tuple[Path, Dialect | None]:
    """Unpack an archive's one table into `scratch`. A Darwin Core Archive also tells its dialect."""
    check_zip(path)
    with zipfile.ZipFile(path) as archive:
        files = [PurePosixPath(name) for name in archive.namelist() if not name.startswith("__MACOSX")]
        dialect = None
        if member is None and (meta := next((file for file in files if file.name == "meta.xml"), None)):
            with archive.open(str(meta)) as description:
                location, dialect = _darwin_core(description)
            member = str(meta.parent / location)
        tables = [file for file in files if file.suffix.lower() in _TABLES]
        if member is not None:
            tables = [file for file in files if member in (str(file), file.name)]
        elif len(tables) > 1:  # eBird packs its terms of use beside the table
            prose = (
                "readme",
                "license",
                "licence",
                "terms",
                "citation",
                "recommended",
                "rights",
                "bcr",
                "iba",
                "usfws",
            )
            tables = [
                file for file in tables if not file.name.lower().startswith(prose) and "_sampling" not in file.name
            ]
        if len(tables) != 1:
            raise InputError(f"name the table to read with --layer; the archive holds {listing(files) or 'nothing'}")
        table = tables[0]
        for file in files:
            if file == table or (table.suffix.lower() == ".shp" and file.with_suffix(table.suffix) == table):
                with archive.open(str(file)) as source, (scratch / file.name).open("wb") as copy:
                    shutil.copyfileobj(source, copy, 1 << 22)
    return scratch / table.name, dialect


def _darwin_core(description: IO[bytes]) -> tuple[str, Dialect]:
    core = ElementTree.parse(description).find("{*}core")
    location = None if core is None else core.findtext("{*}files/{*}location")
    if core is None or not location:
        raise InputError("its meta.xml names no core table")
    if not core.get("rowType", "Occurrence").endswith("Occurrence"):
        raise InputError(f"its core table is {core.get('rowType')}, not occurrences; name a table with --layer")
    terms = {
        int(field.attrib["index"]): field.get("term", "").rpartition("/")[2]
        for field in core.iterfind("{*}field[@index]")
    }
    return location.strip(), Dialect(
        separator=core.get("fieldsTerminatedBy", ",").replace("\\t", "\t"),
        names=[terms.get(index, "") for index in range(max(terms, default=0) + 1)],
        skip=int(core.get("ignoreHeaderLines", "0")),
        quoted=core.get("fieldsEnclosedBy", '"') != "",
    )
