"""How a text table is written: its encoding, its separator and where its header is."""

import csv
import io
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

lazy import chardet

from geolabel.io.columns import header_score, named_roles
from geolabel.support.errors import InputError
from geolabel.support.options import ReadOptions

HEADER_WITHIN_ROWS = 50
MAX_LINE_BYTES = 1 << 22
MAX_COLUMNS = 100_000
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")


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
    with path.open("rb", buffering=1 << 22) as file:
        # Plain ASCII says nothing of the encoding, so the sample starts where that ends.
        blocks = iter(lambda: file.read(1 << 16), b"")
        sample = next((block + file.readline(MAX_LINE_BYTES) for block in blocks if not block.isascii()), b"")
    if not sample:
        return path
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
        return [cell.strip() for cell in next(csv_reader([line], separator, quote), [])]
    except csv.Error:
        return []


def csv_reader(lines: Iterable[str], separator: str, quote: str) -> Any:
    """The standard library's reader, which is slow but tells the line that it is at."""
    if not quote:
        return csv.reader(lines, delimiter=separator, quoting=csv.QUOTE_NONE, skipinitialspace=True)
    return csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True)
