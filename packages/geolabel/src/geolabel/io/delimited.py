"""Delimited text: finding the header and the separator, and parsing chosen columns as text."""

import csv
import io
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Literal

import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from geolabel.io.columns import key
from geolabel.support.errors import InputError

HEADER_WITHIN_ROWS = 50
MAX_LINE_BYTES = 1 << 22
MAX_COLUMNS = 100_000
_DECIMAL_COMMA = re.compile(r"-?(?:0,\d+|\d+,(?:\d\d?|\d{4,}))")  # 1,234 shows nothing
HeaderScore = Callable[[Sequence[str]], int]


@dataclass(frozen=True)
class Dialect:
    """`names` are the columns, and `skip` counts the lines before the first row of data."""

    separator: str
    names: list[str]
    skip: int
    quoted: bool = True
    decimal_comma: bool = False


def as_utf8(path: Path, scratch: Path) -> Path:
    """The file itself if it is UTF-8, or else a UTF-8 copy in `scratch`."""
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(1 << 20), b"")
        sample = next((block + file.readline(MAX_LINE_BYTES) for block in blocks if not block.isascii()), b"")
    if not sample:
        return path
    from bs4.dammit import UnicodeDammit

    whole_units = sample + b"\0" * (len(sample) % 2)
    encoding = UnicodeDammit(whole_units, user_encodings=["utf-8", "windows-1252"]).original_encoding
    if encoding == "utf-8":
        return path
    copy = scratch / "utf8.txt"
    with path.open(encoding=encoding, newline="") as source, copy.open("w", encoding="utf-8", newline="") as target:
        shutil.copyfileobj(source, target)
    return copy


def find_header(rows: Sequence[Sequence[str]], score: HeaderScore) -> tuple[int, int]:
    """The score and position of the first row that fills the most roles."""
    scores = [score(row) if sum(map(bool, row)) > 1 or len(row) == 1 else 0 for row in rows]
    return max(scores, default=0), scores.index(max(scores)) if scores else 0


def sniff(path: Path, score: HeaderScore) -> Dialect:
    """The separator and header under which most column names are known."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        head = file.read(MAX_LINE_BYTES)
    lines = list(islice(io.StringIO(head, newline=""), HEADER_WITHIN_ROWS))
    if not head.strip():
        raise InputError("the file is empty")
    if "\0" in head:
        raise InputError("it is not a text table, nor of a known type")
    if len(lines[0]) == MAX_LINE_BYTES:
        raise InputError(f"line 1 is longer than the limit of {MAX_LINE_BYTES >> 20} MB")
    best = (-1, 0), Dialect(",", [], 0)
    for separator in ",\t;| ":
        rows = [_cells(line, separator) for line in lines]
        points, line = find_header(rows, score)
        rank = (points - (separator == " "), len(rows[line]) if separator != " " else 0)
        if rank > best[0]:
            names, data = rows[line], [row for row in rows[line + 1 :] if any(row)]
            if len(data) > 1 and all(len(row) == len(names) + 1 and row[-1] for row in data):
                numbered = [row[0] for row in data] == [str(n + 1) for n in range(len(data))]
                names = ["", *names] if numbered else names  # R's write.table leaves row numbers unnamed
            commas = any(_DECIMAL_COMMA.fullmatch(cell) for row in data for cell in row)
            best = rank, Dialect(separator, names, line + 1, decimal_comma=commas)
    if len(best[1].names) > MAX_COLUMNS:
        raise InputError(f"it has more columns than the limit of {MAX_COLUMNS:,}")
    return best[1]


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return []


def parse(path: Path, dialect: Dialect, wanted: Sequence[str]) -> pl.DataFrame:
    """The `wanted` columns, as text. Every line must have as many cells as the header."""
    if dialect.separator == "\t":
        # GBIF and eBird never quote, so a stray quote is text. Spreadsheets quote whole cells.
        frame = _parse_fast(path, replace(dialect, quoted=False), wanted)
        if frame is not None:
            return frame.with_columns(_unquote(column) for column in frame)
        if {"gbifid", "globaluniqueidentifier"} & set(map(key, dialect.names)):
            dialect = replace(dialect, quoted=False)
    frame = _parse_fast(path, dialect, wanted)
    if frame is not None:
        return frame
    places = [dialect.names.index(name) for name in wanted]
    rows = [[row[place] or None for place in places] for row in _checked_rows(path, dialect)]
    return pl.DataFrame(rows, dict.fromkeys(wanted, pl.String), orient="row")


def _unquote(cells: pl.Series) -> pl.Series:
    quoted = cells.str.starts_with('"') & cells.str.ends_with('"')
    if not quoted.any():
        return cells
    return cells.str.replace(r'^"(.*)"$', "$1").str.replace_all('""', '"').zip_with(quoted, cells)


def _parse_fast(path: Path, dialect: Dialect, wanted: Sequence[str]) -> pl.DataFrame | None:
    """Arrow's threaded parser, or None if some line needs a closer look."""
    numbered = [str(place) for place in range(len(dialect.names))]
    names = {str(dialect.names.index(name)): name for name in wanted}
    included = list(dict.fromkeys([*names, numbered[-1]]))
    try:
        with pa.OSFile(str(path)) as file:
            table = arrow_csv.read_csv(
                file,
                arrow_csv.ReadOptions(column_names=numbered, skip_rows=dialect.skip, block_size=MAX_LINE_BYTES),
                arrow_csv.ParseOptions(
                    delimiter=dialect.separator,
                    quote_char='"' if dialect.quoted else False,
                    newlines_in_values=dialect.quoted,
                ),
                arrow_csv.ConvertOptions(
                    include_columns=included,
                    column_types=dict.fromkeys(included, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
    except pa.ArrowInvalid:
        return None
    if len(table) and "\n" in (table[numbered[-1]][-1].as_py() or ""):
        return None  # an unclosed quote in the last column would have swallowed the rest of the file
    frame = pl.DataFrame([pl.Series(name, table[number]) for number, name in names.items()])
    if dialect.quoted and any(column.head(100).str.starts_with(' "').any() for column in frame):
        return None
    return frame


def _checked_rows(path: Path, dialect: Dialect) -> Iterator[list[str]]:
    """Rows of the header's width. Blank lines and trailing separators are forgiven; other faults are named."""
    width = len(dialect.names)
    named = max(place for place, name in enumerate(dialect.names) if name) + 1
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE
    with path.open(encoding="utf-8-sig", newline="") as file:
        # The closing mark ends up inside a cell if a quote stays open.
        lines = chain(islice(file, dialect.skip, None), ["\n", "\0"])
        reader = csv.reader(lines, delimiter=dialect.separator, quoting=quoting, skipinitialspace=True)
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
