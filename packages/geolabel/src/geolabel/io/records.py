"""One table's rows, cleaned into records: a survey, a place and at most one species each."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import polars as pl

from geolabel.io import added, columns, places, quality, taxa, values, wide
from geolabel.io.columns import Roles
from geolabel.io.places import Rows
from geolabel.io.roles import find_roles, is_binary, unknown_columns
from geolabel.io.tables import RawTable
from geolabel.io.taxa import Mentions
from geolabel.support.errors import InputError, listing
from geolabel.support.options import ReadOptions

Kind = Literal["surveys", "records", "mergeable", "sites", "predictions"]
"""What a table is read as.

- surveys: presence and absence. Unusable rows go, and a place where nothing was found stays.
- records: presence only. Absences and surveys without species go too, and bare points are one species.
- mergeable: like records, but a plot that has an id and no species stays.
- sites: every row must have a place.
- predictions: species by id, with no need of a place.
"""
PRESENCE_ONLY = ("records", "mergeable")
_BAD_PLACE = [quality.OBSCURED, quality.MISPLACED]
_BAD_RECORD = [*_BAD_PLACE, quality.FOSSIL, quality.NOT_WILD]
_MARKS_HEEDED = {
    "surveys": [*_BAD_RECORD, quality.INCOMPLETE],
    "records": _BAD_RECORD,
    "mergeable": _BAD_RECORD,
    "sites": _BAD_PLACE,
    "predictions": [],
}


@dataclass
class Tally:
    """How many rows were read, why some were dropped, and which choices were made."""

    read: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def add(self, other: Tally) -> None:
        self.read += other.read
        self.dropped += other.dropped
        self.notes += [note for note in other.notes if note not in self.notes]

    def drop(self, kept: pl.Series, mask: pl.Series | None, reason: str) -> pl.Series:
        """The mask `kept` without the rows in `mask`, which are counted."""
        if mask is None or not mask.any():
            return kept
        mask = mask.fill_null(False) & kept
        self.dropped[reason] += int(mask.sum())
        return kept & ~mask

    def reasons(self) -> str:
        return ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.most_common() if count)


def clean(table: RawTable, kind: Kind, options: ReadOptions, lone_species: str) -> tuple[pl.DataFrame, Tally]:
    """Records with the survey table's columns, and `counted`: true once for each row that was kept.

    `lone_species` is what the species of a presence-only table of bare points is called.
    """
    roles = find_roles(table, options)
    places.require(table, roles, *(["id"] if kind == "predictions" else ["lon", "lat"]))
    placing = {role: name for role, name in roles.items() if kind != "predictions" or role not in ("lon", "lat")}
    maybe_species = wide.candidates(table, roles, options)
    rows = places.identify(_load(table, roles, maybe_species), table, placing, options)
    tally = Tally(rows.cells.height, notes=list(table.notes))
    usable = _usable(rows, table, kind, options, tally)
    surveys = rows.surveys.with_columns(_extra_columns(rows.cells, table, roles))

    if "species" in roles:
        mentions: Mentions | None = taxa.long_species(rows, roles, options, ours=bool(table.provenance))
        tally.notes += _unused_binary_notes(rows.cells, table, roles)
    else:
        mentions = _wide_species(rows.cells, maybe_species, table, roles, kind, options, tally)
    if mentions is None and kind in PRESENCE_ONLY:
        mentions = _lone_species(rows.cells, maybe_species, lone_species, options)
    if mentions is None:
        return surveys.with_columns(counted=True).filter(usable), tally
    tally.notes += mentions.notes
    fates = _fates(rows, mentions, usable, kind, tally, is_long="species" in roles)
    return _records(surveys.hstack(fates), mentions), tally


def _load(table: RawTable, roles: Roles, maybe_species: list[str]) -> pl.DataFrame:
    """Only the columns that matter: an export has hundreds."""
    needed = [name for role, name in roles.items() if "species" in roles or role not in columns.TAXON_ROLES]
    needed += [*maybe_species, *added.candidates(table.names), *quality.columns_of(table.names).values()]
    columns.refuse_twins(table.names, needed)
    coordinates = [roles[role] for role in ("lon", "lat") if role in roles and needed.count(roles[role]) == 1]
    return table.load([*needed, *_maybe_binary(table, roles)], numbers=coordinates)


def _usable(rows: Rows, table: RawTable, kind: Kind, options: ReadOptions, tally: Tally) -> pl.Series:
    """A mask of the rows that have a place, and that neither their publisher's marks nor a filter leave out."""
    usable = pl.repeat(True, rows.cells.height, eager=True)
    if kind == "sites":
        places.require_places(rows)
    elif kind != "predictions":
        for reason, mask in places.unplaced(rows.surveys).items():
            usable = tally.drop(usable, mask, reason)
    if not options.get("keep_flagged"):
        for reason, mask in quality.marked(rows.cells, quality.columns_of(table.names), _MARKS_HEEDED[kind]):
            usable = tally.drop(usable, mask, reason)
    return tally.drop(usable, places.outside_years(rows.surveys, options), "outside the years")


def _extra_columns(cells: pl.DataFrame, table: RawTable, roles: Roles) -> list[pl.Series]:
    """The columns that geolabel added when it wrote this table, and the user's own folds."""
    ours = added.candidates(table.names) if roles.get("id") == "survey_id" else []
    if ours:
        ours = added.confirmed(cells, ours) if cells["survey_id"].is_unique().all() else []
    extra = [added.parse(cells[name]) for name in ours]
    if "fold" in roles and "fold" not in ours:
        fold = values.keys(cells[roles["fold"]])
        if fold.dtype == pl.String:
            fold = values.blank(fold, values.is_missing(fold))
        if fold.count():
            extra.append(fold.alias("own_fold"))
    return extra


def _maybe_binary(table: RawTable, roles: Roles) -> list[str]:
    """Unknown columns beside a species column that start with nothing but 0 and 1."""
    if "species" not in roles or "presence" in roles or columns.is_record_export(table.names) or "group" in roles:
        return []
    return [name for name in unknown_columns(table, roles) if is_binary(table.top[name])]


def _unused_binary_notes(cells: pl.DataFrame, table: RawTable, roles: Roles) -> list[str]:
    found = [
        name for name in _maybe_binary(table, roles) if is_binary(set(values.lower(cells[name].unique()).drop_nulls()))
    ]
    if not found:
        return []
    return [f"not used, though 0 or 1: {listing(found)}; if a 0 is an absence, pass --presence-column {found[0]}"]


def _wide_species(
    cells: pl.DataFrame,
    maybe_species: list[str],
    table: RawTable,
    roles: Roles,
    kind: Kind,
    options: ReadOptions,
    tally: Tally,
) -> Mentions | None:
    taken = wide.species_columns(wide.measure(cells, maybe_species), table, roles, options)
    if kind == "sites" and any(found.unread is not None for found in taken.values()):
        return None  # sites need no species, so a fault in those is no reason to stop
    if maybe_species:
        tally.notes.append(wide.note(list(taken), table, roles))
    if not taken:
        return None
    mentions = wide.wide_species(cells, taken, options)
    if list(taken) == [roles.get("presence")]:
        return replace(mentions, absent=~mentions.rows_with_species(cells.height))
    return mentions


def _lone_species(cells: pl.DataFrame, unknown: list[str], name: str, options: ReadOptions) -> Mentions:
    """One species for every row, unless a column of words may be the species after all."""
    if "none" not in (options.get("species_column"), options.get("species_columns")):
        for column in unknown:
            words = cells[column].cast(pl.String) if cells[column].dtype in (pl.Categorical, pl.Enum) else cells[column]
            if words.dtype == pl.String and _has_several_words(words):
                raise InputError(
                    f"found no species; if column {column!r} names them, pass --species-column {column}, "
                    "or if all rows are of one species, --species-column none"
                )
    note = f"no species column, so every row is a record of {name!r}"
    return Mentions(pl.repeat(name, cells.height, eager=True), notes=(note,))


def _has_several_words(cells: pl.Series) -> bool:
    distinct = values.text(cells.unique())
    return (distinct.str.contains(r"\p{L}{2}") & ~values.is_missing(distinct)).sum() > 1


def _fates(
    rows: Rows, mentions: Mentions, usable: pl.Series, kind: Kind, tally: Tally, *, is_long: bool
) -> pl.DataFrame:
    """For each row, whether its species is `present`, whether it is `counted` as kept, and whether it `stays`.

    A row that stays holds its survey in the table, even if its species does not count.
    """
    nothing = pl.repeat(False, len(usable), eager=True)
    absent = nothing if mentions.absent is None else mentions.absent
    coarse = nothing if mentions.coarse is None else mentions.coarse
    present = usable & ~absent & ~coarse
    if kind == "sites":
        return pl.DataFrame({"present": present, "counted": usable, "stays": usable})

    looked = nothing  # absences that are all that there is of their survey
    if kind not in PRESENCE_ONLY and absent.any():
        ids = rows.surveys["survey_id"]
        looked = usable & absent & ~ids.is_in(ids.filter(present).implode())
    counted = tally.drop(usable, absent & ~looked, "absent")
    counted = tally.drop(counted, coarse & ~looked, "not identified to species")

    if kind == "records":
        plot = nothing
    elif kind == "mergeable":
        plot = ~rows.hashed & ~absent
    else:
        plot = ~rows.hashed if is_long else usable
    if not plot.all():
        empty = ~mentions.rows_with_species(len(usable))
        counted = tally.drop(counted, empty & ~plot & ~looked, "without a species")
    return pl.DataFrame({"present": present, "counted": counted, "stays": counted | (usable & plot)})


def _records(rows: pl.DataFrame, mentions: Mentions) -> pl.DataFrame:
    """A record for each mention in the rows that stay."""
    if mentions.row is not None:
        rows = rows[mentions.row].with_columns(pl.col("counted") & pl.Series(mentions.row).is_first_distinct())
    records = rows.with_columns(species=values.blank(mentions.species, ~rows["present"]))
    # Each species takes its own share or weight, so that they stay together when species are sorted.
    for name in set(added.PER_SPECIES) & set(records.columns):
        position = 0 if mentions.row is None else np.arange(len(rows)) - np.searchsorted(mentions.row, mentions.row)
        records = records.with_columns(pl.col(name).list.get(pl.lit(position), null_on_oob=True))
    if not records["stays"].all():
        records = records.filter("stays")
    return records.drop("present", "stays")
