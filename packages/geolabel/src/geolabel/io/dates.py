"""The year and the calendar day of each record."""

import re
from datetime import date, datetime, timedelta

import polars as pl
lazy from dateutil import parser

from geolabel.io import values
from geolabel.support.errors import InputError

_ISO = r"^(?P<year>[12]\d{3})(?:[-/.]?(?P<month>\d\d?)(?:[-/.]?(?P<day>\d\d?))?)?(?:$|[T /])"
_NUMERIC = r"^(\d\d?)([-/.])(\d\d?)[-/.](\d{4})"
_YEAR_LAST = r"^(\d\d?)(\d\d)((?:1[6-9]|20)\d\d)$"  # 21052020; no month is 16 to 20, so the year cannot be first
_YEARS = r"^\d{4}[-/](?:1[6-9]|20)\d\d$"  # 2020/2021
_FIRST_YEAR = 1500
_DAY = pl.col("year") * 10000 + pl.col("month").fill_null(0) * 100 + pl.col("day").fill_null(0)


def years_and_days(
    frame: pl.DataFrame, roles: dict[str, str], *, need_day: bool, order: str | None
) -> tuple[pl.Series | None, pl.Series | None]:
    """Years, and days as the number YYYYMMDD with zeros for unknown parts. None where the table has neither."""
    needed = ("year", "month", "day") if need_day else ("year",)
    parts = {part: _whole(frame[roles[part]], strict=part == "year") for part in needed if part in roles}
    has_all = len(parts) == len(needed)
    if has_all and need_day:
        _check_parts(pl.DataFrame(parts))
    if "date" in roles and (not has_all or parts["year"].has_nulls()):
        cells = frame[roles["date"]]
        if has_all:
            cells = values.blank(cells, parts["year"].is_not_null())
        days = _days(cells, order if need_day else order or "any")
        for part, found in {"year": days // 10000, "month": days // 100 % 100, "day": days % 100}.items():
            parts[part] = parts[part].fill_null(found) if part in parts else found
    if "year" not in parts:
        return None, None
    table = pl.DataFrame(parts).with_columns(pl.lit(0).alias(part) for part in ("month", "day") if part not in parts)
    return parts["year"].alias("year"), table.select(_DAY).to_series() if need_day else None


def _impossible(parts: pl.DataFrame) -> pl.Series:
    """Which rows of year, month and day are in no calendar. A month or day of 0 is unknown."""
    year, month, day = pl.col("year"), pl.col("month").fill_null(0), pl.col("day").fill_null(0)
    leap = (year % 4 == 0) & ((year % 100 != 0) | (year % 400 == 0))
    february = pl.when(leap).then(29).otherwise(28)
    last_day = pl.when(month == 2).then(february).when(month.is_in([4, 6, 9, 11])).then(30).otherwise(31)
    return parts.select((month > 12) | (day > last_day)).to_series().fill_null(False)


def _check_parts(parts: pl.DataFrame) -> None:
    if len(rows := _impossible(parts).arg_true()):
        year, month, day = parts.row(rows[0])
        raise InputError(f"data row {rows[0] + 1} has year {year}, month {month} and day {day}, which is no date")


def _whole(cells: pl.Series, *, strict: bool) -> pl.Series:
    if not cells.dtype.is_integer():
        cells = values.numbers(cells) if strict else _month_or_day(cells)
    return cells.cast(pl.Int64, strict=False)


def _month_or_day(cells: pl.Series) -> pl.Series:
    parsed = values.try_numbers(cells)
    if cells.dtype != pl.String or parsed.null_count() == cells.null_count():
        return parsed
    months = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
    named = values.text(cells).str.slice(0, 3).str.to_lowercase()
    return parsed.fill_null(named.replace_strict(months, list(range(1, 13)), default=None))


def _days(cells: pl.Series, order: str | None) -> pl.Series:
    if cells.dtype.is_temporal():
        cells = cells.dt.date()
    # Only the day matters, and there are few distinct days.
    cells = values.text(cells).str.replace(r"(?:[T ,]+\d\d?:\d\d.*|\.0)$", "")
    distinct = cells.drop_nulls().unique().sort()
    distinct = distinct.filter(distinct.str.contains(r"[1-9]"))
    spelled = distinct.str.replace(_YEAR_LAST, "$1/$2/$3")
    iso = values.blank(spelled, spelled.str.contains(r"^\d{5}$")).str.extract_groups(_ISO).struct.unnest()
    iso = iso.cast(pl.Int64)
    wrong = distinct.filter((_impossible(iso) | (iso["year"] < _FIRST_YEAR)) & ~distinct.str.contains(_YEARS))
    if len(wrong):
        raise InputError(f"{wrong[0][:60]!r} in column {cells.name!r} is not a date: write 2024-02-01")
    days = iso.select(_DAY).to_series()
    other = days.is_null().arg_true()
    if len(other):
        written = spelled.gather(other).to_list()
        day_first = _day_first(written, cells.name, order)
        days = days.scatter(other, [_parse(cell, cells.name, day_first) for cell in written])
    return cells.replace_strict(distinct, days, default=None, return_dtype=pl.Int64)


def _day_first(written: list[str], column: str, order: str | None) -> bool:
    found = [match for cell in written if (match := re.match(_NUMERIC, cell))]
    if order is not None:
        return order == "dmy"
    if any(int(match[1]) > 12 or match[2] == "." for match in found):
        return True
    doubtful = [match[0] for match in found if int(match[1]) != int(match[3])]
    if doubtful and all(int(match[3]) <= 12 for match in found):
        raise InputError(
            f"{doubtful[0]!r} in column {column!r} may be day first or month first: pass --date-order dmy or mdy"
        )
    return False


def _parse(cell: str, column: str, day_first: bool) -> int:
    if re.fullmatch(r"\d{5}(\.\d+)?", cell):  # a spreadsheet's count of days
        day = date(1899, 12, 30) + timedelta(int(cell[:5]))
    elif not re.search(r"\d{4}", cell):
        raise InputError(f"{cell[:60]!r} in column {column!r} has no four-digit year: save dates as 2024-02-01")
    else:
        try:
            day = parser.parse(cell, dayfirst=day_first, default=datetime(1, 1, 1), ignoretz=True)
        except ValueError, OverflowError:
            raise InputError(f"{cell[:60]!r} in column {column!r} is not a date: write 2024-02-01") from None
    if day.year < _FIRST_YEAR:
        raise InputError(f"{cell[:60]!r} in column {column!r} is not a date: write 2024-02-01")
    return day.year * 10000 + day.month * 100 + day.day
