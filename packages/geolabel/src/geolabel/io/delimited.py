"""Delimited text: parsing chosen columns."""

import csv
import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from geolabel.io import lists, margins, values
from geolabel.io.columns import key
from geolabel.io.dialects import MAX_LINE_BYTES, Dialect, as_utf8, csv_reader, sniff, split_line
from geolabel.io.tables import RawTable, positions_of
from geolabel.support.errors import InputError
from geolabel.support.limits import check_rows
from geolabel.support.options import ReadOptions
from geolabel.support.parallel import report_progress

_DECIMAL_COMMA = re.compile(r"-?(?:0,\d+|\d+,(?:\d\d?|\d{4,}))")  # 1,234 shows nothing
_PLAIN_NUMBER = re.compile(r"(?:-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)?")


def open_delimited(path: Path, scratch: Path, options: ReadOptions) -> RawTable:
    """A text file of unknown encoding and dialect, without any row of units or totals."""
    path = as_utf8(path, scratch)
    dialect = sniff(path, options)
    notes = []
    if len(dialect.top) > 1 and margins.is_units_row(*dialect.top[:2]):
        with path.open(encoding="utf-8-sig", newline="") as file:
            below = (any(split_line(line, dialect.separator)) for line in islice(file, dialect.skip, None))
            blank_lines = next(number for number, filled in enumerate(below) if filled)
        dialect = replace(dialect, skip=dialect.skip + blank_lines + 1, top=dialect.top[1:])
        notes.append(margins.UNITS_NOTE)
    if end := _start_of_totals(path, dialect):
        path = Path(shutil.copyfile(path, Path(tempfile.mkdtemp(dir=scratch)) / path.name))
        os.truncate(path, end)
        dialect = replace(dialect, top=[row for row in dialect.top if not margins.is_totals_row(row)])
        notes.append(margins.TOTALS_NOTE)
    return replace(open_text(path, dialect), notes=tuple(notes))


def _start_of_totals(path: Path, dialect: Dialect) -> int | None:
    """The offset of the last row, if that holds totals."""
    with path.open("rb") as file:
        start = file.seek(max(path.stat().st_size - (1 << 18), 0))
        before, _, last = file.read().rstrip(f"\r\n {dialect.separator}".encode()).rpartition(b"\n")
    is_totals = before and margins.is_totals_row(split_line(last.decode(errors="replace"), dialect.separator))
    return start + len(before) + 1 if is_totals else None


def open_text(path: Path, dialect: Dialect) -> RawTable:
    """A UTF-8 file as a table of text, if it is within the limits."""
    if size := path.stat().st_size:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            _check_lines(content)
            if content.find(dialect.quote.encode()) < 0:  # then Arrow can cut it up at any line's end
                dialect = replace(dialect, quote="")
            head = content[: 1 << 20]
        check_rows(size * head.count(b"\n") / len(head))
    commas = any(_DECIMAL_COMMA.fullmatch(cell) for row in dialect.top for cell in row)
    read = partial(_read, path, dialect)
    return RawTable(
        dialect.names, read, lambda: dialect.top, decimal_comma=commas, read_numbers=None if commas else read
    )


def _check_lines(content: mmap.mmap) -> None:
    """Refuse an overlong line, by leaping from one line's end to the last within the limit."""
    start = 0
    while len(content) - start > MAX_LINE_BYTES:
        end = content.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            end = content.rfind(b"\r", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            line = content[:start].count(b"\n") + 1
            raise InputError(f"line {line} is longer than the limit of {MAX_LINE_BYTES >> 20} MB")
        start = end + 1


def _read(path: Path, dialect: Dialect, wanted: Sequence[str], numbers: Collection[str] = ()) -> Iterator[pl.DataFrame]:
    """The `wanted` columns, a few at a time, since Polars holds short text in thrice the space of Arrow."""
    columns, quotes_remain = _parse(path, dialect, wanted, numbers)
    for names in values.column_groups(wanted, len(columns[wanted[0]])):
        group = {name: pl.Series(name, columns.pop(name)) for name in names}
        if texts := [name for name in names if group[name].dtype == pl.String]:
            typed = _as_typed(pl.DataFrame([group[name] for name in texts]), quotes_remain)
            group |= {name: column.alias(name) for name, column in zip(texts, typed, strict=True)}
        yield pl.DataFrame(list(group.values()))
        pa.default_memory_pool().release_unused()


def _as_typed(frame: pl.DataFrame, quotes_remain: bool) -> pl.DataFrame:
    """Text without the quotes, and the marks against formulas, that were added on saving."""
    cells = values.stacked(frame)
    if quotes_remain and cells.str.starts_with('"').any():
        frame = pl.DataFrame([_unquote(column) for column in frame])
        cells = values.stacked(frame)
    if cells.str.starts_with("'").any():
        frame = pl.DataFrame([lists.restore(column) for column in frame])
    return frame


def _parse(
    path: Path, dialect: Dialect, wanted: Sequence[str], numbers: Collection[str]
) -> tuple[dict[str, Any], bool]:
    """Arrow columns, and whether cells still have their quotes. Every line must fit the header."""
    position = positions_of(dialect.names)
    places = {name: position[name] for name in wanted}
    plain = [position[name] for name in numbers if _starts_with_numbers(dialect, position[name])]

    def parse_fast(dialect: Dialect) -> dict[str, Any] | None:
        as_numbers = _parse_fast(path, dialect, places, plain) if plain else None
        return as_numbers or _parse_fast(path, dialect, places, [])

    if dialect.separator == "\t":
        # GBIF and eBird never quote, so a stray quote is text. Spreadsheets quote whole cells.
        if columns := parse_fast(replace(dialect, quote="")):
            return columns, True
        if {"gbifid", "globaluniqueidentifier"} & set(map(key, dialect.names)):
            dialect = replace(dialect, quote="")
    if columns := parse_fast(dialect):
        return columns, False
    rows = [[row[place] or None for place in places.values()] for row in _checked_rows(path, dialect)]
    return {name: pa.array([row[n] for row in rows], pa.string()) for n, name in enumerate(places)}, False


def _starts_with_numbers(dialect: Dialect, place: int) -> bool:
    return all(_PLAIN_NUMBER.fullmatch(row[place]) for row in dialect.top if place < len(row))


def _unquote(cells: pl.Series) -> pl.Series:
    quoted = cells.str.starts_with('"') & cells.str.ends_with('"')
    if not quoted.any():
        return cells
    return cells.str.replace(r'^"(.*)"$', "$1").str.replace_all('""', '"').zip_with(quoted, cells)


def _parse_fast(path: Path, dialect: Dialect, places: dict[str, int], numbers: list[int]) -> dict[str, Any] | None:
    """Arrow's threaded parser, or None if some line needs a closer look."""
    if dialect.quote and _has_padded_quotes(path, dialect):
        return None
    numbered = [str(place) for place in range(len(dialect.names))]
    included = list(dict.fromkeys([*map(str, places.values()), numbered[-1]]))
    options = (
        arrow_csv.ReadOptions(column_names=numbered, skip_rows=dialect.skip, block_size=MAX_LINE_BYTES),
        arrow_csv.ParseOptions(
            delimiter=dialect.separator, quote_char=dialect.quote or False, newlines_in_values=bool(dialect.quote)
        ),
        arrow_csv.ConvertOptions(
            include_columns=included,
            column_types=dict.fromkeys(included, pa.string()) | dict.fromkeys(map(str, numbers), pa.float64()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    try:
        table = _read_with_progress(path, options)
    except pa.ArrowInvalid:
        return None
    columns = dict(zip(included, table.columns, strict=True))
    if len(table) and "\n" in str(columns[numbered[-1]][-1].as_py()):
        return None  # an unclosed quote in the last column would have swallowed the rest of the file
    return {name: columns[str(place)] for name, place in places.items()}


def _read_with_progress(path: Path, options: tuple[Any, ...]) -> pa.Table:
    with pa.OSFile(str(path)) as file, ThreadPoolExecutor(1) as pool:
        task, size = f"Reading {path.name}", file.size()
        parsing = pool.submit(arrow_csv.read_csv, file, *options)
        while not wait([parsing], timeout=0.2).done:
            report_progress(task, min(os.lseek(file.fileno(), 0, os.SEEK_CUR), size - 1), size)
        report_progress(task, size, size)
        return parsing.result()


def _has_padded_quotes(path: Path, dialect: Dialect) -> bool:
    """Whether a space stands before an opening quote in the first rows, which Arrow would take for text."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = islice(file, dialect.skip, dialect.skip + 100)
        padded = f" {dialect.quote}"
        return any(dialect.separator + padded in line or line.startswith(padded) for line in lines)


def _checked_rows(path: Path, dialect: Dialect) -> Iterator[list[str]]:
    """Rows of the header's width. Blank lines and trailing separators are forgiven; other faults are named."""
    width = len(dialect.names)
    named = max((place for place, name in enumerate(dialect.names) if name), default=0) + 1
    with path.open(encoding="utf-8-sig", newline="") as file:
        # The closing mark ends up inside a cell if a quote stays open.
        lines = chain(islice(file, dialect.skip, None), ["\n", "\0"])
        reader = csv_reader(lines, dialect.separator, dialect.quote)
        line = dialect.skip + 1
        try:
            for row in reader:
                if row and row[-1].endswith("\n\0"):
                    raise InputError(f"line {line} opens a quote that is never closed")
                if "".join(row).strip(" \t\0\x1a") and not (len(row) < named and row[0].startswith("#")):
                    if len(row) < named or any(map(str.strip, row[width:])):
                        raise InputError(f"line {line} has {len(row)} cells, but the header has {width}")
                    yield row + [""] * (width - len(row))
                line = dialect.skip + reader.line_num + 1
        except csv.Error:
            raise InputError(f"line {line} has an overlong cell, or a quote that is never closed") from None
