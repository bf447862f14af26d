"""Opening whatever a user gives, by its type, as raw tables."""

import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import ParseError

import polars as pl
import pyarrow as pa

from geolabel.io import archives, darwin, delimited, joining, tables, workbooks
from geolabel.io.columns import has_place, header_score, named_roles
from geolabel.io.reshaping import reshape
from geolabel.io.tables import RawTable, RowGroups
from geolabel.support.errors import InputError, listing, name_of, naming
from geolabel.support.limits import check_size, check_zip
from geolabel.support.options import ReadOptions, Source

_UNREADABLE = (
    OSError,
    EOFError,
    UnicodeError,
    RuntimeError,  # GDAL's errors, and encrypted archives
    ParseError,
    zipfile.BadZipFile,
    zlib.error,
    pa.ArrowException,
    pl.exceptions.PolarsError,
)


def blaming(source: str) -> AbstractContextManager[None]:
    """A context in which errors, the libraries' too, become input errors that name `source`."""
    return naming(source, *_UNREADABLE)


@contextmanager
def open_table(source: Source, options: ReadOptions) -> Iterator[RawTable]:
    """Open a file or frame. Errors inside the block are given its name."""
    with open_tables([source], options) as (table,), blaming(table.source):
        yield table


@contextmanager
def open_tables(sources: Sequence[Source], options: ReadOptions) -> Iterator[list[RawTable]]:
    """Open files or frames. A table of plots and the tables of its species come out joined."""
    with tempfile.TemporaryDirectory(prefix="geolabel-") as scratch:
        opened = []
        for source in sources:
            with blaming(name_of(source)):
                opened.append(replace(_open(source, Path(scratch), options), source=name_of(source)))
        with blaming(name_of(sources)):
            plots_of = joining.pair_up(opened, options)
            joined = [joining.join(opened[plots], opened[species], options) for species, plots in plots_of.items()]
        used = {*plots_of, *plots_of.values()}
        yield joined + [table for position, table in enumerate(opened) if position not in used]


def _open(source: Source, scratch: Path, options: ReadOptions) -> RawTable:
    if isinstance(source, RowGroups):
        return reshape(tables.from_parquet(source.path, source.start, source.rows), options)
    if isinstance(source, str | os.PathLike):
        return _file(Path(source), scratch, options)
    return reshape(tables.from_frame(source), options)


def _file(path: Path, scratch: Path, options: ReadOptions) -> RawTable:
    check_size(path.stat().st_size)
    if not path.is_file():
        raise InputError("it is not a regular file")
    if path.suffix.lower() == ".zip":
        return _zip(path, scratch, options)
    if path.suffix.lower() == ".gz":
        path = archives.gunzip(path, scratch)
    return _unpacked(path, scratch, options)


def _unpacked(path: Path, scratch: Path, options: ReadOptions) -> RawTable:
    suffix = path.suffix.lower()
    if path.stat().st_size == 0:
        raise InputError("the file is empty")
    if suffix in tables.PARQUET_SUFFIXES:
        return reshape(tables.from_parquet(path), options)
    if suffix in tables.VECTOR_SUFFIXES:
        return tables.from_frame(tables.read_vector(path, options.get("layer")))
    if suffix in workbooks.SUFFIXES:
        sheets = {name: reshape(sheet, options) for name, sheet in workbooks.open_sheets(path, options).items()}
        return _choose(sheets, "sheet", options)
    return reshape(delimited.open_delimited(path, scratch, options), options)


def _zip(path: Path, scratch: Path, options: ReadOptions) -> RawTable:
    check_zip(path)
    with zipfile.ZipFile(path) as archive:
        layer = options.get("layer")
        descriptions = [member for member in archives.members(archive) if member.name == "meta.xml"]
        if descriptions and layer is None:
            return darwin.open_archive(archive, descriptions[0], scratch)
        members, opened = archives.table_members(archive, layer), {}
        for member in members:
            file = archives.unpack(archive, member, scratch)
            if file.stat().st_size or len(members) == 1:
                opened[str(member)] = _unpacked(file, scratch, {**options, "layer": None})
    if not opened:
        raise InputError("its tables are empty")
    return _choose(opened, "table", options)


def _choose(parts: dict[str, RawTable], what: str, options: ReadOptions) -> RawTable:
    """The one part of a workbook or archive that holds records, or its plots joined with its species."""
    candidates = list(parts.values())
    placed = [table for table in candidates if has_place(named_roles(table.names, options))]
    if len(placed) == 1 and len(plots_of := joining.pair_up(candidates, options)) == 1:
        return joining.join(placed[0], candidates[next(iter(plots_of))], options)
    scores = {name: min(header_score(table.names, options), 2) for name, table in parts.items()}
    best = [name for name in parts if scores[name] == max(scores.values())]
    if len(best) > 1:
        raise InputError(f"name the {what} to read with --layer: {listing(best)}")
    return parts[best[0]]
