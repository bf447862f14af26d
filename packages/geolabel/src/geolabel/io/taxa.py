"""The species of each row of a table that has a species column, which may hold lists."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from geolabel.io import lists, names, values
from geolabel.io.columns import SCIENTIFIC, Roles, key
from geolabel.io.places import Rows
from geolabel.io.roles import ABSENT
from geolabel.support.options import ReadOptions

_HIGH_RANK = (
    r"^(?:(?:sub|super|infra|parv|epi|notho)?(?:genus|family|order|class|phylum|division|kingdom|tribe|section"
    r"|series|domain)|genushybrid|complex|stateofmatter|spuh|slash)$"
)
_NEVER_SCIENTIFIC = ("speciescode", "spcode", "commonname")
_LISTS = ("predictions", "specieslist", "speciesids")


@dataclass(frozen=True)
class Mentions:
    """The species that a table's rows mention.

    Attributes:
        species: Keys, with a null for a row that names none.
        row: The row of each key, or None if each row has one.
        absent: A mask of the rows that say that their species was not there.
        coarse: A mask of the rows that name a genus or above.
    """

    species: pl.Series
    row: np.ndarray | None = None
    absent: pl.Series | None = None
    coarse: pl.Series | None = None
    notes: tuple[str, ...] = ()

    def rows_with_species(self, height: int) -> pl.Series:
        """A mask of the rows that name a species."""
        named = self.species.is_not_null()
        return named if self.row is None else pl.Series(np.bincount(self.row, named.to_numpy(), height) > 0)


def long_species(rows: Rows, roles: Roles, options: ReadOptions, *, ours: bool) -> Mentions:
    """The species in the species column. Those of a table that is `ours` are already as they should be."""
    cells = rows.cells[roles["species"]]
    notes = [f"species from column {cells.name!r}"]
    final = ours or options.get("keep_names") or _is_written_by_us(cells, roles)
    cells = _as_lists(cells, rows, roles, options.get("list_separator"))
    row = None
    if cells.dtype == pl.List:
        row = np.repeat(np.arange(len(cells)), cells.list.len().fill_null(0).clip(1).to_numpy())
        cells = cells.explode(empty_as_null=True)
    species = values.keys(cells)
    coarse = pl.repeat(False, rows.cells.height, eager=True)
    if "rank" in roles:
        coarse = values.lower(rows.cells[roles["rank"]]).str.contains(_HIGH_RANK).fill_null(False)
    if "genus" in roles and row is None and _epithets_alone(species):
        coarse |= species.str.contains(r"^spp?\.?$").fill_null(False)
        species = values.text(rows.cells[roles["genus"]]) + " " + species
    elif species.dtype == pl.String and not final and (changes := _respellings(species)):
        respelled = species.replace(changes)
        above_species = respelled.is_null() & species.is_not_null()
        if row is None:
            coarse |= above_species
        elif above_species.any():
            notes.append("names of a genus or above are left out of the lists")
        if any(changes.values()):
            notes.append("names are cut to their species; --keep-names leaves them as written")
        species = respelled
    return Mentions(species, row, _absences(rows.cells, roles), coarse, tuple(notes))


def _is_written_by_us(cells: pl.Series, roles: Roles) -> bool:
    """Whether cells are a survey table's own lists, or text with the closing bar of `lists.join`."""
    if cells.dtype == pl.String:
        return cells.head(100).str.ends_with("|").all() and cells.str.ends_with("|").all()
    return cells.dtype == pl.List and roles.get("id") == "survey_id"


def _respellings(species: pl.Series) -> dict[str, str | None]:
    if key(species.name) in _NEVER_SCIENTIFIC:
        return {}
    distinct = species.drop_nulls().unique().to_list()
    if key(species.name) not in SCIENTIFIC:
        return names.respell(distinct)
    return {name: cut for name, cut in names.species_names(distinct).items() if cut != name}


def _absences(cells: pl.DataFrame, roles: Roles) -> pl.Series:
    absent = pl.repeat(False, cells.height, eager=True)
    if "presence" in roles:
        stated = values.lower(cells[roles["presence"]])
        absent = _zero(stated) | stated.is_in(ABSENT).fill_null(False)
    if "count" in roles:
        absent |= _zero(cells[roles["count"]])
    return absent


def _zero(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.contains(r"^\s*0+(?:[.,]0*)?\s*%?\s*$").fill_null(False)


def _epithets_alone(species: pl.Series) -> bool:
    if species.dtype != pl.String or key(species.name) in SCIENTIFIC:
        return False
    return species.head(100).str.contains(r"^[a-z-]+\.?$").all() and species.str.contains(r"^[a-z-]+\.?$").all()


def _as_lists(cells: pl.Series, rows: Rows, roles: Roles, separator: str | None) -> pl.Series:
    """Cells as lists if they hold several species each, or else as they are."""
    if cells.dtype != pl.String or separator == "none":
        return cells
    if not separator and key(cells.name) not in SCIENTIFIC and cells.str.contains_any([" ", "|", ";", ","]).any():
        ids = rows.surveys["survey_id"].filter(~rows.hashed)
        separator = lists.find_separator(
            values.text(cells.unique()),
            one_row_each=len(ids) > 0 and ids.n_unique() == len(ids),
            own_layout=roles.get("id") == "survey_id" or key(cells.name) in _LISTS,
        )
    return lists.split(values.text(cells), separator) if separator else cells
