"""Rows that their publisher marks as not wild, not where they seem, or not a whole list."""

from collections.abc import Collection, Sequence

import polars as pl

from geolabel.io import values
from geolabel.io.columns import key

FOSSIL = "fossil"
NOT_WILD = "cultivated or captive"
OBSCURED = "with obscured coordinates"
MISPLACED = "with coordinates flagged as wrong"
INCOMPLETE = "in incomplete checklists"
REASONS = (FOSSIL, NOT_WILD, OBSCURED, MISPLACED, INCOMPLETE)

_TRUE = r"^(?:true|t|1|1\.0|yes|y|wahr|vrai)$"
_FALSE = r"^(?:false|f|0|0\.0|no|n|falsch|faux)$"
_HIDDEN = r"^(?:obscured|private)$"
_KEPT_BY_PEOPLE = r"^(?:managed|cultivated|captive)$"
# What GBIF counts as a geospatial issue, by its names and by rgbif's codes. It has corrected the other kinds.
_GEOSPATIAL = (
    r"\b(?:zero_coordinate|coordinate_invalid|coordinate_out_of_range|country_coordinate_mismatch"
    r"|zerocd|cdiv|cdout|cucdmis)\b"
)
_MARKS = [  # a column's key, what it holds in a marked row, and what that means
    ("basisofrecord", r"^fossil", FOSSIL),
    ("basisofrecord", r"^living", NOT_WILD),
    ("captivecultivated", _TRUE, NOT_WILD),
    ("captive", _TRUE, NOT_WILD),
    ("establishmentmeans", _KEPT_BY_PEOPLE, NOT_WILD),
    ("degreeofestablishment", _KEPT_BY_PEOPLE, NOT_WILD),
    ("coordinatesobscured", _TRUE, OBSCURED),
    ("geoprivacy", _HIDDEN, OBSCURED),
    ("taxongeoprivacy", _HIDDEN, OBSCURED),
    ("informationwithheld", r"^coordinate uncertainty increased", OBSCURED),
    ("issue", _GEOSPATIAL, MISPLACED),
    ("issues", _GEOSPATIAL, MISPLACED),
    ("hasgeospatialissues", _TRUE, MISPLACED),
    ("allspeciesreported", _FALSE, INCOMPLETE),
]
_PUBLIC_ACCURACY, _OWN_ACCURACY = "publicpositionalaccuracy", "positionalaccuracy"
_OBSCURING_CELL_M = 20_000  # iNaturalist hides a place in a cell of 0.2°, whose diagonal is longer than this


def columns_of(names: Sequence[str]) -> dict[str, str]:
    """The columns that can mark a row, by their keys."""
    known = {column for column, _, _ in _MARKS} | {_PUBLIC_ACCURACY, _OWN_ACCURACY}
    return {bare: name for name in names if (bare := key(name)) in known}


def marked(cells: pl.DataFrame, columns: dict[str, str], reasons: Collection[str]) -> list[tuple[str, pl.Series]]:
    """Masks of the rows that are marked for one of `reasons`, each with its reason."""
    masks = []
    for column, pattern, reason in _MARKS:
        if column in columns and reason in reasons:
            text = _as_text(cells[columns[column]])
            distinct = text.unique()
            if len(marks := distinct.filter(values.lower(distinct).str.contains(pattern))):
                masks.append((reason, text.is_in(marks.implode())))
    if OBSCURED in reasons and _PUBLIC_ACCURACY in columns and _OWN_ACCURACY in columns:
        public, own = (values.try_numbers(cells[columns[name]]) for name in (_PUBLIC_ACCURACY, _OWN_ACCURACY))
        masks.append((OBSCURED, (public > _OBSCURING_CELL_M) & (public > own.fill_null(0))))
    return masks


def _as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.List:  # GBIF's Parquet snapshots list the issues
        return cells.cast(pl.List(pl.String), strict=False).list.join(";")
    return cells.cast(pl.String)
