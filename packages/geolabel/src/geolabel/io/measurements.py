"""The cells of one predictor, as numbers or as classes."""

import polars as pl

from geolabel.io import values
from geolabel.support.errors import InputError

_NO_DATA = [-9999.0, -9999.9, -99999.0, -999999.0, -32768.0, -2147483648.0]
_HUGE = 1e30  # GDAL fills with -3.4e38, and NetCDF with 9.97e36
_FORMULA_ERROR = r"^#[A-Z/0]+[!?]$"
_QUANTITY = rf"^(?P<bound>[<>≤≥])?=?\s*(?P<number>[-+−]?[\d.,]*\d)\s*(?P<unit>{values.UNIT})?$"


def parse(cells: pl.Series, *, categorical: bool, decimal_comma: bool) -> tuple[pl.Series, list[str]]:
    """Float32 with nulls for gaps, or text for classes, and notes of what was changed.

    A class code is the same as 3, 3.0 or "3".
    """
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        raise InputError(f"column {cells.name!r} holds neither numbers nor text")
    notes: list[str] = []
    numbers = None if categorical or cells.dtype in (pl.Categorical, pl.Enum) else _numbers(cells, decimal_comma, notes)
    if numbers is None:
        parsed = _classes(cells)
        no_data = _no_data(parsed.cast(pl.Float64, strict=False))
    else:
        parsed, no_data = numbers.cast(pl.Float32), _no_data(numbers)
    if no_data.any():
        notes.append(f"{no_data.sum():,} no-data values such as {parsed.filter(no_data)[0]} are gaps")
    return values.blank(parsed, no_data).alias(cells.name), notes


def _no_data(numbers: pl.Series) -> pl.Series:
    """A mask of the values that programs write in place of none."""
    if numbers.count() == 0 or (numbers.min() > -999 and numbers.max() < _HUGE):  # type: ignore[operator]
        return pl.repeat(False, len(numbers), eager=True)
    mask = numbers.is_in(_NO_DATA) | (numbers.abs() >= _HUGE)
    # A depth or a water balance can truly be -999, but then other values come near it.
    if (numbers.filter(~mask & (numbers != -999)) > -500).all():
        mask |= numbers == -999
    return mask.fill_null(False)


def _numbers(cells: pl.Series, decimal_comma: bool, notes: list[str]) -> pl.Series | None:
    """The column as Float64, or None if it holds classes."""
    numbers = values.try_numbers(cells, decimal_comma=decimal_comma)
    if numbers.null_count() == cells.null_count() or cells.dtype.is_numeric():
        return numbers
    text = values.text(cells)
    is_unread = (
        numbers.is_null() & ~values.is_missing(text) & text.str.contains(r"\w") & ~text.str.contains(_FORMULA_ERROR)
    )
    unread = text.filter(is_unread)
    if unread.is_empty():
        return numbers
    if text.str.contains(r"^(?i:true|false|na)$").all():
        return text.str.to_lowercase().replace_strict({"true": 1.0, "false": 0.0}, default=None)
    words = unread.filter(~unread.str.contains(_QUANTITY))
    if words.is_empty():
        quantities = _quantities(text, decimal_comma, notes)
        return None if quantities is None else quantities.fill_null(numbers)
    with_unit = unread.str.contains(_QUANTITY) & unread.str.contains(r"^[^<>≤≥]")
    if numbers.count() + with_unit.sum() > len(words):
        raise InputError(
            f"{words[0]!r} in column {cells.name!r} is not a number like the rest: "
            f"correct it, or pass --categorical {cells.name}"
        )
    return None


def _quantities(text: pl.Series, decimal_comma: bool, notes: list[str]) -> pl.Series | None:
    """Numbers written with a unit or as a bound, such as 10 cm or <0.1. Nothing but bounds are classes."""
    parts = text.str.extract_groups(_QUANTITY).struct.unnest()
    if parts["bound"].count() == parts["number"].count():
        return None
    units = parts["unit"].drop_nulls().str.replace_all(" ", "").unique().sort()
    if len(units) > 1:
        raise InputError(
            f"column {text.name!r} mixes the units {units[0]} and {units[1]}: "
            f"convert them to one, or pass --categorical {text.name}"
        )
    numbers = values.numbers(parts["number"].alias(text.name), decimal_comma=decimal_comma)
    below = parts["bound"].is_in(["<", "≤"]).fill_null(False) & (numbers > 0)
    if len(units):
        notes.append(f"numbers in {units[0]}")
    if bounds := parts["bound"].count():
        notes.append(f"{bounds:,} values are bounds: <x is read as half of x, and >x as x")
    return (numbers / 2).zip_with(below, numbers)


def _classes(cells: pl.Series) -> pl.Series:
    """Text in which classes that differ only in case, padding or a full stop have their commonest spelling."""
    classes = values.keys(cells).cast(pl.String).alias("spelling")
    counts = classes.drop_nulls().value_counts().sort(["count", "spelling"], descending=[True, False])
    plain = pl.col("spelling").str.normalize("NFKC").str.to_lowercase().str.strip_suffix(".")
    commonest = counts.select(pl.col("spelling").first().over(plain)).to_series()
    return classes if commonest.equals(counts["spelling"]) else classes.replace(counts["spelling"], commonest)
