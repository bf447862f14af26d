"""Cells as people type them, to numbers and ids."""

from collections.abc import Sequence

import polars as pl

from geolabel.support.errors import InputError

MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "\\n"]
UNIT = r"%|‰|[°º] ?[CFNE]?|[mcdk]?m[23²³]?|ha|[mkµ]?g|pp[mb]|m a\.?s\.?l\.?|[a-zA-Zµ]+/[a-zA-Z]+[23²³]?"
CELLS_AT_ONCE = 1 << 19
_GROUPED = r"^[-+]?[1-9]\d{0,2}(?:[%s]\d{3})+(?:[%s]\d*)?$"
_SEXAGESIMAL = (
    r"^(?P<before>[NSEW])?\s*(?P<minus>-)?(?P<d>\d+(?:\.\d+)?)\s*[°º]?\s*(?:(?P<m>\d+(?:\.\d+)?)\s*['′’]\s*)?"
    r"(?:(?P<s>\d+(?:\.\d+)?)\s*(?:[\"″”]|''))?\s*(?P<after>[NSEW])?$"
)


def text(cells: pl.Series) -> pl.Series:
    """Cells without padding. Blank ones are null."""
    cells = cells.cast(pl.String).str.strip_chars()
    return blank(cells, cells == "")


def blank(cells: pl.Series, mask: pl.Series) -> pl.Series:
    """`cells`, with nulls where `mask` is true."""
    if not mask.any():
        return cells
    return pl.select(pl.when(mask).then(None).otherwise(cells).alias(cells.name)).to_series()


def lower(cells: pl.Series) -> pl.Series:
    """Like `text`, in lower case. It is quick where there are few distinct values."""
    cells = cells.cast(pl.String)
    distinct = cells.drop_nulls().unique()
    return cells.replace_strict(distinct, text(distinct).str.to_lowercase(), default=None).cast(pl.String)


def stacked(frame: pl.DataFrame) -> pl.Series:
    """Columns of one type, end to end. One step on this is far quicker than a step on each of thousands."""
    return pl.concat(frame.get_columns(), rechunk=frame.height < 10_000)


def column_groups(names: Sequence[str], rows: int) -> list[Sequence[str]]:
    """Consecutive groups of columns, each small enough to work on at once."""
    size = max(CELLS_AT_ONCE // max(rows, 1), 1)
    return [names[start : start + size] for start in range(0, len(names), size)]


def is_missing(cells: pl.Series) -> pl.Series:
    """Whether cells hold one of the words that programs write for no value."""
    return cells.str.to_lowercase().is_in(MISSING)


def try_numbers(cells: pl.Series, *, decimal_comma: bool = False, ungrouped: bool = False) -> pl.Series:
    """Cells as Float64, null where they hold no number.

    In 1,234 or 1.234 the mark may group thousands. The column's other cells show whether it does, or else the
    file's use of a `decimal_comma`. It never does in `ungrouped` numbers, such as degrees.
    """
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        return cells.cast(pl.Float64).fill_nan(None)
    parsed = cells.cast(pl.String).cast(pl.Float64, strict=False)
    if parsed.null_count() == cells.null_count() and (ungrouped or not decimal_comma):
        return parsed.fill_nan(None)
    cells = text(cells).str.replace_all(r"^'|(\d)[ \u00a0\u202f'’](\d{3})", "$1$2").str.replace("−", "-")
    if not ungrouped and (mark := _thousands_mark(cells, decimal_comma)):
        cells = cells.str.replace_all(mark, "", literal=True)
    return cells.str.replace(",", ".").cast(pl.Float64, strict=False).fill_nan(None)


def _thousands_mark(cells: pl.Series, decimal_comma: bool) -> str | None:
    numeric = cells.filter(cells.str.contains(r"^[-+]?[\d.,]+(?:[eE][-+]?\d+)?$"))
    commas, points = (numeric.filter(numeric.str.contains(mark, literal=True)) for mark in ",.")
    commas_group = commas.str.contains(_GROUPED % (",", ".")).all()
    if points.str.contains(_GROUPED % (".", ",")).all() and (decimal_comma or not commas_group):
        return "."
    if commas.is_empty() or not commas_group:
        return None
    if points.is_empty() and not commas.str.contains(",.*,").any():
        raise InputError(
            f"{commas[0]!r} in column {cells.name!r} may hold a decimal comma or a thousands mark: "
            "save the numbers without grouping"
        )
    return ","


def numbers(cells: pl.Series, *, decimal_comma: bool = False, unit: str = "") -> pl.Series:
    """Like `try_numbers`, but a cell with digits must be a number, with or without its `unit`."""
    if unit and cells.dtype == pl.String and cells.str.ends_with(unit).any():
        cells = cells.str.strip_suffix(unit)
    return _refuse_unread(cells, try_numbers(cells, decimal_comma=decimal_comma))


def coordinates(cells: pl.Series, *, decimal_comma: bool = False) -> pl.Series:
    """Metres, or degrees written as numbers or like 47°30'N."""
    parsed = try_numbers(cells, ungrouped=True)
    if cells.dtype == pl.String and parsed.null_count() > cells.null_count():
        if cells.str.contains(r"\d[.,]\d{3}[.,]\d").any():  # metres, with thousands marked
            return numbers(cells, decimal_comma=decimal_comma)
        parts = text(cells).str.replace_all(",", ".").str.extract_groups(_SEXAGESIMAL).struct.unnest()
        d, m, s = (pl.col(name).cast(pl.Float64) for name in "dms")
        negative = pl.col("minus").is_not_null() | pl.coalesce("before", "after").is_in(["S", "W"])
        angle = (d + m.fill_null(0) / 60 + s.fill_null(0) / 3600) * pl.when(negative).then(-1).otherwise(1)
        parsed = parsed.fill_null(parts.select(angle).to_series())
    return _refuse_unread(cells, parsed)


def _refuse_unread(cells: pl.Series, parsed: pl.Series) -> pl.Series:
    if cells.dtype == pl.String and parsed.null_count() > cells.null_count():
        unread = (parsed.is_null() & cells.str.contains(r"\d")).arg_true()
        if len(unread):
            row = unread[0]
            raise InputError(f"{cells[row][:60]!r} in column {cells.name!r}, data row {row + 1}, is not a number")
    return parsed


def keys(cells: pl.Series) -> pl.Series:
    """Ids or species keys: Int64 when every one is an integer, otherwise text as written.

    `NA` is a key among other codes. Among integers or scientific names it is R's blank.
    """
    if cells.dtype.is_integer() and cells.dtype not in (pl.UInt64, pl.Int128):
        return cells.cast(pl.Int64)
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
        if (cells == cells.round()).all() and (cells.abs() <= 2**53).all():
            return cells.cast(pl.Int64)
    cells = cells.cast(pl.String)
    if (integers := _integers(cells)) is not None:
        return integers
    distinct = cells.drop_nulls().unique().sort()
    cleaned = _typed_keys(distinct)
    return (
        cells if cleaned.equals(distinct, check_dtypes=True) else cells.replace_strict(distinct, cleaned, default=None)
    )


def _typed_keys(cells: pl.Series) -> pl.Series:
    cells = text(cells)
    if cells.str.contains(r"\p{M}").any():  # macOS stores an accent apart from its letter
        cells = cells.str.normalize("NFC")
    if cells.str.contains_any(["\u00a0", "\n", "\t", "  "]).any():  # as pasted from a page or wrapped in a cell
        cells = cells.str.replace_all(r"\s+", " ")
    present = blank(cells, is_missing(cells))
    if (integers := _integers(present)) is not None:
        return integers
    distinct = present.drop_nulls()
    # Spreadsheets write 1E+05 and R writes 1e+05 for a round integer. Beyond that, digits have been lost.
    if distinct.str.contains(r"^(?:0|-?[1-9]\d*)(?:[.,]0+)?$|^[1-9]e\+\d\d$").all():
        expanded = present.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False).cast(pl.String)
        plain = expanded.zip_with(present.str.contains("e"), present).str.replace(r"[.,]0+$", "")
        if plain.null_count() == present.null_count() and (integers := _integers(plain)) is not None:
            return integers
    if len(lost := distinct.filter(distinct.str.contains(r"^\d[.,]\d+E\+\d\d$"))):
        raise InputError(f"a spreadsheet has rounded {lost[0]!r} in column {cells.name!r}: export ids as text")
    return present if 2 * distinct.str.contains(" ", literal=True).sum() > len(distinct) else cells


def _integers(cells: pl.Series) -> pl.Series | None:
    bare = cells.str.strip_suffix(".0") if cells.head(100).str.ends_with(".0").any() else cells
    if bare.head(100).cast(pl.Int64, strict=False).null_count() > bare.head(100).null_count():
        return None
    parsed = bare.cast(pl.Int64, strict=False)
    if parsed.null_count() > cells.null_count():
        return None
    padded = bare.filter(bare < "1")  # only these can start with a zero or a sign
    return parsed if (padded == padded.cast(pl.Int64).cast(pl.String)).all() else None
