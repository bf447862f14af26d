"""Unpacking tables from `.gz` and `.zip` files."""

import gzip
import re
import shutil
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

from geolabel.support.errors import InputError, listing
from geolabel.support.limits import check_size

_TABLES = (".csv", ".tsv", ".txt", ".tab", ".parquet", ".xlsx", ".gpkg", ".geojson", ".shp")
_NO_RECORDS = re.compile(r"readme|licen[sc]e|terms|citation|recommended|rights|ebd_.*_sampling", re.IGNORECASE)


def gunzip(path: Path, scratch: Path) -> Path:
    """Unpack a `.gz` file into `scratch`."""
    target, packed = Path(tempfile.mkdtemp(dir=scratch)) / path.stem, path.stat().st_size
    with path.open("rb") as raw, gzip.open(raw) as source, target.open("wb") as copy:
        while block := source.read(1 << 22):
            check_size(copy.tell() + len(block), min(raw.tell(), packed))
            copy.write(block)
    return target


def members(archive: zipfile.ZipFile) -> list[PurePosixPath]:
    """An archive's files."""
    return [PurePosixPath(name) for name in archive.namelist() if not name.startswith("__MACOSX")]


def table_members(archive: zipfile.ZipFile, layer: str | None) -> list[PurePosixPath]:
    """The member that `layer` names, or else those that may hold records."""
    files = members(archive)
    if layer is not None:
        found = [file for file in files if layer in (str(file), file.name)]
    else:
        found = [file for file in files if file.suffix.lower() in _TABLES]
        found = [file for file in found if not _NO_RECORDS.match(file.name)] or found
    if not found:
        raise InputError(f"name the table to read with --layer; the archive holds {listing(files) or 'nothing'}")
    return found


def unpack(archive: zipfile.ZipFile, member: PurePosixPath, scratch: Path) -> Path:
    """Unpack one member into `scratch`, with its companions if it is a shapefile."""
    files = members(archive)
    if member not in files:
        raise InputError(f"the archive lacks {member}")
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for file in files:
        is_companion = member.suffix.lower() == ".shp" and file.with_suffix(member.suffix) == member
        if file == member or is_companion:
            with archive.open(str(file)) as source, (folder / file.name).open("wb") as copy:
                shutil.copyfileobj(source, copy, 1 << 22)
    return folder / member.name
