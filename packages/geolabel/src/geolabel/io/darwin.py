"""Darwin Core Archives: the tables that a `meta.xml` describes."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import polars as pl

from geolabel.io import archives, delimited, dialects, joining, tables, values
from geolabel.io.tables import RawTable
from geolabel.support.errors import InputError

_EVENT_KEY = "surveyId"
_INHERITED = ("decimalLongitude", "decimalLatitude", "coordinateUncertaintyInMeters", "eventDate", "year")


def open_archive(archive: zipfile.ZipFile, meta: PurePosixPath, scratch: Path) -> RawTable:
    """The occurrences: the core table, or an extension joined to a core of events."""
    with archive.open(str(meta)) as file:
        description = ElementTree.parse(file)

    def open_part(part: ElementTree.Element, key: str | None = None) -> RawTable:
        locations = [(location.text or "").strip() for location in part.iterfind("{*}files/{*}location")]
        if not locations:
            raise InputError("its meta.xml names no file for a table")
        paths = [archives.unpack(archive, meta.parent / location, scratch) for location in locations]
        return _table(part, [dialects.as_utf8(path, scratch) for path in paths], key)

    core = description.find("{*}core")
    if core is None:
        raise InputError("its meta.xml names no core table")
    if _row_type(core) == "Occurrence":
        return open_part(core)
    if _row_type(core) != "Event":
        raise InputError(f"its core table is {core.get('rowType')}, not occurrences; name a table with --layer")
    events = open_part(core, _EVENT_KEY)
    for extension in description.iterfind("{*}extension"):
        if _row_type(extension) == "Occurrence":
            occurrences = open_part(extension, _EVENT_KEY)
            return joining.join(_sampled(events, occurrences), occurrences, {"id_column": _EVENT_KEY})
    return events


def _row_type(part: ElementTree.Element) -> str:
    return part.get("rowType", "Occurrence").rpartition("/")[2]


def _term(field: ElementTree.Element) -> str:
    return field.get("term", "").rpartition("/")[2]


def _index(field: ElementTree.Element) -> int:
    index = field.get("index", "")
    if not index.isdecimal() or int(index) >= dialects.MAX_COLUMNS:
        raise InputError(f"its meta.xml gives a column the index {index!r}")
    return int(index)


def _table(part: ElementTree.Element, files: list[Path], key: str | None) -> RawTable:
    """The rows of all `files` under their terms, with the defaults filled in. The id column is called `key`."""
    index = {_term(field): _index(field) for field in part.iterfind("{*}field[@index]")}
    defaults = {_term(field): field.attrib["default"] for field in part.iterfind("{*}field[@default]")}
    if key is not None:
        id_fields = [*part.iterfind("{*}id"), *part.iterfind("{*}coreid")]
        if not id_fields:
            raise InputError("its meta.xml does not say which column joins occurrences to events")
        index[key] = _index(id_fields[0])
    if not index:
        raise InputError("its meta.xml describes no column")
    pieces = [delimited.open_text(file, _dialect(part, file, max(index.values()) + 1)) for file in files]

    def column(cells: pl.DataFrame, term: str) -> pl.Series:
        if term not in index:
            return pl.repeat(defaults[term], cells.height, eager=True).alias(term)
        found = cells[str(index[term])].alias(term)
        return values.text(found).fill_null(defaults[term]) if term in defaults else found

    def read(terms: Sequence[str]) -> list[pl.DataFrame]:
        numbers = [str(index[term]) for term in terms if term in index] or ["0"]
        cells = pl.concat([piece.load(numbers) for piece in pieces])
        return [pl.DataFrame([column(cells, term) for term in terms])]

    return RawTable(list(index | defaults), read, list)


def _dialect(part: ElementTree.Element, file: Path, described: int) -> dialects.Dialect:
    """The file's dialect, with numbers for names. `meta.xml` need not describe the last columns."""
    separator = part.get("fieldsTerminatedBy", ",").replace("\\t", "\t")
    quote, skip = part.get("fieldsEnclosedBy", '"'), part.get("ignoreHeaderLines", "0")
    if len(separator) != 1 or len(quote) > 1 or not skip.isdecimal():
        raise InputError("its meta.xml gives a separator, quote or count of header lines that cannot be")
    with file.open(encoding="utf-8-sig") as text:
        width = len(dialects.split_line(text.readline(dialects.MAX_LINE_BYTES), separator, quote))
    return dialects.Dialect(separator, [str(number) for number in range(max(width, described))], int(skip), quote)


def _sampled(events: RawTable, occurrences: RawTable) -> RawTable:
    """Events with their parents' place and date where they have none, and without those that only group others."""
    if "parentEventID" not in events.names:
        return events
    cells = events.load(events.names)
    own = cells["eventID" if "eventID" in events.names else _EVENT_KEY]
    first = own.is_first_distinct() & own.is_not_null()
    parent = cells["parentEventID"].replace_strict(own.filter(first), first.arg_true(), default=None)
    for term in set(_INHERITED) & set(events.names):
        known = cells[term]
        while (filled := known.fill_null(known.gather(parent))).null_count() < known.null_count():
            known = filled
        cells = cells.with_columns(known)
    is_parent = own.is_in(cells["parentEventID"].implode())
    has_occurrences = cells[_EVENT_KEY].is_in(occurrences.load([_EVENT_KEY])[_EVENT_KEY].implode())
    grouping = (is_parent & ~has_occurrences).fill_null(False)
    notes = (f"{grouping.sum():,} events only group others, and are no surveys",) if grouping.any() else ()
    return replace(tables.from_frame(cells.filter(~grouping)), notes=notes)
