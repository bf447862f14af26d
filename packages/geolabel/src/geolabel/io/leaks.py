"""The columns of a table of predictors that would give its labels away, or that are no predictors at all."""

import re

import polars as pl

from geolabel.io import added, columns, names, quality, wide
from geolabel.io.columns import ALIASES, Roles, key
from geolabel.io.roles import is_binary
from geolabel.io.tables import RawTable
from geolabel.support.options import ReadOptions

_NAMES_SPECIES = re.compile("|".join(set(ALIASES["species"]) - {"sp"}) + "|vernacularname|originalspecies")
_ABOUT_A_SPECIES = re.compile(
    "|".join([*ALIASES["presence"], *ALIASES["count"], *ALIASES["rank"]])
    + r"|(?:kingdom|phylum|order|family|genus)(?:key|id|name)?|taxon.*|species.*|.*epithet|.*scientificname.*"
    r"|(?:rel|relative|original|pct|perc)?(?:cover|abund|abundance|count)(?:code|class|value|scale|pct|perc|percent)?"
    r"|n|nindividuals|individuals|status|basisofrecord"
)
_RICHNESS = re.compile(r"(?:species)?richness|nspecies")


def by_name(table: RawTable, roles: Roles) -> dict[str, str]:
    """Columns to leave out for what they are called, each with the reason."""
    found = {}
    marks = set(quality.columns_of(table.names).values())
    for name in table.names:
        if _NAMES_SPECIES.fullmatch(key(name)) or ("species" in roles and _ABOUT_A_SPECIES.fullmatch(key(name))):
            found[name] = "labels"
        elif columns.ROW_NUMBER.fullmatch(key(name)) or name in marks:
            found[name] = "bookkeeping"
    if "species" in roles:
        found[roles["species"]] = "labels"
    if "presence" in roles and ("species" in roles or is_binary(table.top[roles["presence"]])):
        found[roles["presence"]] = "labels"
    if "fold" in roles:
        found[roles["fold"]] = "bookkeeping"
    return found


def added_by_geolabel(table: RawTable) -> list[str]:
    """The columns that one of geolabel's commands derived from surveys."""
    candidates = added.candidates(table.names)
    if not candidates:
        return []
    beside = [name for name in ("survey_id", "species") if name in table.names]
    return added.confirmed(table.load([*beside, *candidates]), candidates)


def wide_species(amounts: dict[str, wide.Amounts], table: RawTable, roles: Roles, options: ReadOptions) -> list[str]:
    """The columns that are species.

    A table with places may also be given as the surveys, so it loses whatever they would take for species.
    Any other table loses only columns that are named like species, or that the user named.
    """
    taken = list(wide.species_columns(amounts, table, roles, options))
    named = bool(columns.match_columns(table.names, options.get("species_columns") or ""))
    if named or columns.has_place(roles) or any(map(names.is_latin_binomial, taken)):
        return taken
    return [name for name in amounts if wide.NUMBERED_SPECIES.fullmatch(name) and amounts[name].zeros > 0]


def richness(names: list[str]) -> list[str]:
    """The columns that count a plot's species."""
    return [name for name in names if _RICHNESS.fullmatch(key(name))]


def per_record(table: pl.DataFrame, predictors: list[str]) -> list[str]:
    """The columns of a long table that differ within most surveys, and so describe a record and not its place."""
    repeated = table.filter(pl.col("survey_id").is_duplicated())
    if repeated.is_empty():
        return []
    varies = repeated.group_by("survey_id").agg(pl.selectors.by_name(predictors).drop_nulls().n_unique() > 1)
    return [name for name in predictors if varies[name].sum() * 2 > varies.height]
