"""Lists in the cells of a text table: joining them, and telling them from names that hold spaces."""

import polars as pl

from geolabel.io import names
from geolabel.support.errors import InputError

_BINOMIAL = r"[A-Z][a-z]+ (?:[×x] ?)?[a-z][a-z-]*\.?"
_FORMULA = r"'*[=+\-@]"


def find_separator(cells: pl.Series, *, one_row_each: bool, own_layout: bool) -> str | None:
    """What separates the species in `cells`, or None when each cell is one species.

    A bar always does. Other marks can only where each survey has one row. Spaces must stand between codes,
    or between sorted words in a table laid out as geolabel writes them.
    """
    cells = cells.drop_nulls().unique()
    if cells.str.contains("|", literal=True).any():
        return "|"
    if not one_row_each:
        return None
    for mark in ";,":
        marked = cells.filter(cells.str.contains(mark, literal=True))
        piece = rf"\s*['\"]?(?:[^\s{mark}]+|{_BINOMIAL})?['\"]?\s*"
        if len(marked) and marked.str.contains(rf"^\[?{piece}(?:{mark}{piece})+\]?$").all():
            return mark
    phrases = cells.filter(cells.str.contains(" ", literal=True))
    if phrases.is_empty() or phrases.str.contains(f"^{_BINOMIAL}").any():
        return None
    if phrases.str.contains(r"^\S*\d\S*(?: +\S*\d\S*)+$").all():
        return " "
    words = phrases.str.split(" ")
    if own_layout and (words == words.list.unique().list.sort()).all():
        return " "
    if not phrases.str.contains("[a-z]").any():
        raise InputError(
            f"{phrases.min()!r} in column {cells.name!r} may be one species or several: "
            "pass --list-separator ' ' or --list-separator none"
        )
    return None


def split(cells: pl.Series, separator: str) -> pl.Series:
    """The lists in `cells`, without Python's brackets and quotes. Items may be blank."""
    printed = cells.str.contains(r"^\[.*\]$")
    bare = cells.str.replace_all(r"^\[|\]$|['\"]", "").zip_with(printed, cells) if printed.all() else cells
    return bare.str.split(separator)


def join(lists: pl.Series) -> pl.Series:
    """Lists as text that reads back unchanged. A closing bar marks those that would otherwise be misread."""
    text = lists.cast(pl.List(pl.String))
    if lists.dtype != pl.List(pl.String):
        return text.list.join(" ")
    keys = text.explode().unique()
    if keys.str.contains("|", literal=True).any():
        raise InputError("a species key holds '|', which a text table cannot tell from a list: write Parquet")
    if names.respell(keys.drop_nulls().to_list()):
        return text.list.join("|") + "|"
    separator = "|" if keys.str.contains(r"\s").any() else " "
    cells = text.list.join(separator)
    expected = separator if (text.list.len() > 1).any() else None
    try:
        if find_separator(cells, one_row_each=True, own_layout=True) == expected:
            return cells
    except InputError:
        pass
    return text.list.join("|") + "|"


def defuse(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return cells.str.replace(f"^({_FORMULA})", "'$1")


def restore(cells: pl.Series) -> pl.Series:
    """Undo `defuse`."""
    return cells.str.replace(f"^'({_FORMULA})", "$1") if cells.str.starts_with("'").any() else cells
