"""The sheets of Excel and OpenDocument workbooks."""

import logging
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl
lazy import fastexcel
lazy from fastexcel import FastExcelError

from geolabel.io import dialects, margins, tables
from geolabel.io.tables import RawTable
from geolabel.support.errors import InputError
from geolabel.support.limits import check_zip
from geolabel.support.options import ReadOptions

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def open_sheets(path: Path, options: ReadOptions) -> dict[str, RawTable]:
    """The sheets that are not empty, by name, or only the one that `layer` names."""
    if zipfile.is_zipfile(path):
        check_zip(path)
    sheets = {}
    with _workbook_errors():
        book = fastexcel.read_excel(path)
        chosen = [name for name in book.sheet_names if name == options.get("layer")]
        for name in chosen or book.sheet_names:
            top = book.load_sheet(
                name, header_row=None, skip_rows=0, n_rows=dialects.HEADER_WITHIN_ROWS, dtypes="string"
            )
            if rows := [[(cell or "").strip() for cell in row] for row in top.to_polars().rows()]:
                sheets[name] = _sheet(book, name, rows, options)
    if not sheets:
        raise InputError("the workbook is empty")
    return sheets


def _sheet(book: Any, name: str, top: list[list[str]], options: ReadOptions) -> RawTable:
    _, header = dialects.find_header(top, options)
    below = top[header + 1 :]
    units_rows = 1 if len(below) > 1 and margins.is_units_row(below[0], below[1]) else 0

    def load(rows: int | None = None) -> pl.DataFrame:
        with _workbook_errors():  # typed this time, as numbers read as text are rounded
            sheet = book.load_sheet(name, header_row=header, skip_rows=units_rows, n_rows=rows, schema_sample_rows=None)
            return sheet.to_polars()

    @cache
    def whole() -> RawTable:
        cells = load()
        if cells.height > 1 and margins.is_totals_row(cells.row(-1)):
            cells = load(cells.height - 1)
        return tables.from_columns(top[header], cells)

    def read(names: Sequence[str]) -> list[pl.DataFrame]:
        return [whole().load(names)]

    return RawTable(top[header], read, lambda: [row for row in below[units_rows:] if not margins.is_totals_row(row)])


@contextmanager
def _workbook_errors() -> Iterator[None]:
    logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it warns of every empty column
    try:
        yield
    except FastExcelError as error:
        raise OSError(str(error)) from error
