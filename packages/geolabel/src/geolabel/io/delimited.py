"""Delimited text: finding the header and the separator, and parsing chosen columns as text."""

import csv
import io
import mmap
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from geolabel.io import lists, values
from geolabel.io.columns import header_score, key, named_roles
from geolabel.io.tables import RawTable, positions_of
from geolabel.support.errors import InputError
from geolabel.support.limits import check_rows
from geolabel.support.options import ReadOptions

HEADER_WITHIN_ROWS = 50
MAX_LINE_BYTES = 1 << 22
MAX_COLUMNS = 100_000
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
_DECIMAL_COMMA = re.compile(r"-?(?:0,\d+|\d+,(?:\d\d?|\d{4,}))")  # 1,234 shows nothing


@dataclass(frozen=True)
class Dialect:
    """`names` are the columns, `skip` counts the lines before the data, and `top` holds its first rows."""

    separator: str
    names: list[str]
    skip: int
    quote: str = '"'
    top: list[list[str]] = field(default_factory=list)


def as_utf8(path: Path, scratch: Path) -> Path:
    """The file itself if it is UTF-8, or else a UTF-8 copy in `scratch`."""
    with path.open("rb") as file:  # plain ASCII says nothing of the encoding, so the sample starts where that ends
        blocks = iter(lambda: file.read(1 << 16), b"")
        sample = next((block + file.readline(MAX_LINE_BYTES) for block in blocks if not block.isascii()), b"")
    if not sample:
        return path
    import chardet

    encoding = chardet.detect(sample, max_bytes=len(sample), include_encodings=ENCODINGS, compat_names=False)[
        "encoding"
    ]
    if encoding is None:
        raise InputError("it is not a text table, nor of a known type")
    if encoding.startswith("utf-8"):
        return path
    copy = Path(tempfile.mkdtemp(dir=scratch)) / path.name
    with path.open(encoding=encoding, newline="") as source, copy.open("w", encoding="utf-8", newline="") as target:
        shutil.copyfileobj(source, target)
    return copy


def open_text(path: Path, dialect: Dialect) -> RawTable:
    """A UTF-8 file as a table of text, if it is within the limits."""
    if size := path.stat().st_size:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            _check_lines(content)
            head = content[: 1 << 20]
        check_rows(size * head.count(b"\n") / len(head))
    commas = any(_DECIMAL_COMMA.fullmatch(cell) for row in dialect.top for cell in row)
    return RawTable(dialect.names, lambda names: _read(path, dialect, names), lambda: dialect.top, decimal_comma=commas)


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


def find_header(rows: Sequence[Sequence[str]], options: ReadOptions) -> tuple[int, int]:
    """The score and position of the first row that fills the most roles."""
    filled = [sum(map(bool, row)) for row in rows]
    scores = [header_score(row, options) if filled[n] > 1 or len(row) == 1 else 0 for n, row in enumerate(rows)]
    best = scores.index(max(scores))
    # With plots in columns, rows such as "latitude, 47.1, 47.2" have a role each, and the header is above them.
    if scores[best] == 1 and set(named_roles(rows[best][:1], options)) - {"id", "species"}:
        best = next((n for n in range(best) if filled[n] >= max(filled[best] - 1, 2)), best)
    elif scores[best] == 0:
        best = next((n for n, count in enumerate(filled) if count >= max(filled) - 1 and count > 0), 0)
    return max(scores), best


def sniff(path: Path, options: ReadOptions) -> Dialect:
    """The separator and header under which most column names are known."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        head = file.read(MAX_LINE_BYTES)
    if not head.strip():
        raise InputError("the file is empty")
    if "\0" in head:
        raise InputError("it is not a text table, nor of a known type")
    lines = list(islice(io.StringIO(head, newline=""), HEADER_WITHIN_ROWS))
    if len(lines[0]) == MAX_LINE_BYTES:
        raise InputError(f"line 1 is longer than the limit of {MAX_LINE_BYTES >> 20} MB")
    best_rank, best = (-1, 0), Dialect(",", [], 0)
    for separator in ",\t;| ":
        rows = [split_line(line, separator) for line in lines]
        score, line = find_header(rows, options)
        # Any sentence splits at spaces, so they must do better than the rest.
        rank = (score - 1, 0) if separator == " " else (score, len(rows[line]))
        if rank > best_rank:
            top = [row for row in rows[line + 1 :] if any(row)]
            names = ["", *rows[line]] if _has_row_numbers(rows[line], top) else rows[line]
            best_rank, best = rank, Dialect(separator, names, line + 1, top=top)
    if len(best.names) > MAX_COLUMNS:
        raise InputError(f"it has more columns than the limit of {MAX_COLUMNS:,}")
    return best


def _has_row_numbers(header: list[str], rows: list[list[str]]) -> bool:
    """Whether each row starts with its number, for which R's write.table writes no name."""
    one_longer = len(rows) > 1 and all(len(row) == len(header) + 1 and row[-1] for row in rows)
    return one_longer and [row[0] for row in rows] == [str(n + 1) for n in range(len(rows))]


def split_line(line: str, separator: str, quote: str = '"') -> list[str]:
    """One line's cells, without padding."""
    try:
        return [cell.strip() for cell in next(_reader([line], separator, quote), [])]
    except csv.Error:
        return []


def _reader(lines: Iterable[str], separator: str, quote: str) -> Any:
    if not quote:
        return csv.reader(lines, delimiter=separator, quoting=csv.QUOTE_NONE, skipinitialspace=True)
    return csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True)


def _read(path: Path, dialect: Dialect, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
    """The `wanted` columns, a few at a time, since Polars holds short text in thrice the space of Arrow."""
    columns, quotes_remain = _parse(path, dialect, wanted)
    for names in values.column_groups(wanted, len(columns[wanted[0]])):
        frame = pl.DataFrame([pl.Series(name, columns.pop(name)) for name in names])
        cells = values.stacked(frame)
        if quotes_remain and cells.str.starts_with('"').any():
            frame = pl.DataFrame([_unquote(column) for column in frame])
            cells = values.stacked(frame)
        if cells.str.starts_with("'").any():
            frame = pl.DataFrame([lists.restore(column) for column in frame])
        yield frame
        pa.default_memory_pool().release_unused()


def _parse(path: Path, dialect: Dialect, wanted: Sequence[str]) -> tuple[dict[str, Any], bool]:
    """Arrow columns of text, and whether cells still have their quotes. Every line must fit the header."""
    position = positions_of(dialect.names)
    places = {name: position[name] for name in wanted}
    if dialect.separator == "\t":
        # GBIF and eBird never quote, so a stray quote is text. Spreadsheets quote whole cells.
        if columns := _parse_fast(path, replace(dialect, quote=""), places):
            return columns, True
        if {"gbifid", "globaluniqueidentifier"} & set(map(key, dialect.names)):
            dialect = replace(dialect, quote="")
    if columns := _parse_fast(path, dialect, places):
        return columns, False
    rows = [[row[place] or None for place in places.values()] for row in _checked_rows(path, dialect)]
    return {name: pa.array([row[n] for row in rows], pa.string()) for n, name in enumerate(places)}, False


def _unquote(cells: pl.Series) -> pl.Series:
    quoted = cells.str.starts_with('"') & cells.str.ends_with('"')
    if not quoted.any():
        return cells
    return cells.str.replace(r'^"(.*)"$', "$1").str.replace_all('""', '"').zip_with(quoted, cells)


def _parse_fast(path: Path, dialect: Dialect, places: dict[str, int]) -> dict[str, Any] | None:
    """Arrow's threaded parser, or None if some line needs a closer look."""
    if dialect.quote and _has_padded_quotes(path, dialect):
        return None
    numbered = [str(place) for place in range(len(dialect.names))]
    included = list(dict.fromkeys([*map(str, places.values()), numbered[-1]]))
    try:
        with pa.OSFile(str(path)) as file:
            table = arrow_csv.read_csv(
                file,
                arrow_csv.ReadOptions(column_names=numbered, skip_rows=dialect.skip, block_size=MAX_LINE_BYTES),
                arrow_csv.ParseOptions(
                    delimiter=dialect.separator,
                    quote_char=dialect.quote or False,
                    newlines_in_values=bool(dialect.quote),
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
    columns = dict(zip(included, table.columns, strict=True))
    if len(table) and "\n" in (columns[numbered[-1]][-1].as_py() or ""):
        return None  # an unclosed quote in the last column would have swallowed the rest of the file
    return {name: columns[str(place)] for name, place in places.items()}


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
        reader = _reader(lines, dialect.separator, dialect.quote)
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
