"""The species of each row, from a species column, a list column or the columns of a wide table."""

import re

import numpy as np
import polars as pl

from geolabel.io import lists, values
from geolabel.io.columns import SCIENTIFIC, Layout, key
from geolabel.support.errors import InputError, listing

_HIGH_RANK = (
    r"^(?:(?:sub|super|infra|parv|epi|notho)?(?:genus|family|order|class|phylum|division|kingdom|tribe|section"
    r"|series|domain)|genushybrid|complex|stateofmatter|spuh|slash)$"
)
_ABSENT = ["absent", "absence", "a", "no", "n", "false", "not detected", "notdetected"]
_NOT_EPITHETS = {"sp", "spp", "spec", "species", "indet", "sect", "subg", "subgen", "de", "van", "von", "ex", "et"}
_WIDE_WORDS = {
    **dict.fromkeys(["x", "+", "r", "2a", "2b", "2m", "p", "y", "yes", "true", "present", "<1"], 1.0),
    **dict.fromkeys([".", "-", "–", "n", "no", "false", "absent", *values.MISSING], 0.0),
}


def species_name(name: str) -> str | None:
    """The species in a scientific name, or None when it names a genus or above.

    >>> species_name("Carex flacca subsp. erythrostachys (Hoppe) Holub"), species_name("Carex sp.")
    ('Carex flacca', None)
    >>> species_name("Mentha x piperita L."), species_name("Salix alba L. × S. fragilis L.")
    ('Mentha × piperita', 'Salix alba × S. fragilis')
    """
    spaced = re.sub(r"(?<=\s)[xX](?=\s)|^x(?=\s)|×", " × ", name.replace("_", " "))
    words = [word for word in re.sub(r"\([^)]*\)", " ", spaced).split() if word not in ("cf.", "cf", "aff.")]
    kept = [words.pop(0)] if words[:1] == ["×"] else []
    if len(words) > 1 and words[1] == "×":
        words[:2] = [f"{words[0]} ×"]
    if len(words) < 2 or not _is_epithet(words[1]):
        return None
    kept += [words[0].capitalize(), words[1]]
    if "×" in words[2:]:  # a formula: the second parent follows
        parent = words[words.index("×", 2) + 1 :]
        kept += ["×", *parent[: 1 if parent and _is_epithet(parent[0]) else 2]]
    return " ".join(kept)


def _is_epithet(word: str) -> bool:
    return len(word) > 1 and word.islower() and word.replace("-", "").isalpha() and word not in _NOT_EPITHETS


def long_species(
    frame: pl.DataFrame, layout: Layout, ids: pl.Series | None, separator: str | None
) -> tuple[pl.Series, np.ndarray | None, dict[str, pl.Series]]:
    """Species keys, the row that each came from (None if one each), and masks of rows that are no presence."""
    roles = layout.roles
    cells = frame[roles["species"]]
    refused = {}
    if "status" in roles:
        refused["absent"] = _zero(frame[roles["status"]]) | _lower(frame[roles["status"]]).is_in(_ABSENT)
    if "count" in roles:
        refused["absent"] = _zero(frame[roles["count"]]) | refused.get("absent", False)
    coarse = _lower(frame[roles["rank"]]).str.contains(_HIGH_RANK) if "rank" in roles else None
    scientific = key(cells.name) in SCIENTIFIC
    if cells.dtype == pl.String and separator != "none" and (separator or not scientific):
        separator = separator or _separator(cells, layout, ids)
        cells = lists.split(values.text(cells), separator) if separator else cells
    rows = None
    if cells.dtype == pl.List:
        rows = np.repeat(np.arange(len(cells)), cells.list.len().fill_null(0).clip(1).to_numpy())
        cells = cells.explode(empty_as_null=True)
    species = values.keys(cells)
    if species.dtype == pl.String and scientific:
        distinct = species.drop_nulls().unique()
        # Capitals mark authors, unless the whole column is in Title Case or UPPER CASE.
        cased = distinct.str.contains(r"\s\p{Ll}{3}").any()
        names = pl.Series([species_name(name if cased else name.lower()) for name in distinct], dtype=pl.String)
        named = species.replace_strict(distinct, names, default=None, return_dtype=pl.String)
        if rows is None:
            coarse = (named.is_null() & species.is_not_null()) | (coarse if coarse is not None else False)
        species = named
    elif "genus" in roles and rows is None and _epithets_alone(species):
        coarse = species.str.contains(r"^spp?\.?$") | (coarse if coarse is not None else False)
        species = values.text(frame[roles["genus"]]) + " " + species
    if coarse is not None:
        refused["not identified to species"] = coarse
    return species, rows, refused


def _epithets_alone(species: pl.Series) -> bool:
    return species.dtype == pl.String and species.str.contains(r"^[a-z-]+\.?$").all()


def _separator(cells: pl.Series, layout: Layout, ids: pl.Series | None) -> str | None:
    if not cells.str.contains_any([" ", "|", ";", ","]).any():
        return None
    cells = cells.unique()
    one_row_each = ids is not None and ids.drop_nulls().n_unique() == ids.count()
    own = layout.own or key(cells.name) in ("predictions", "specieslist", "speciesids")
    return lists.find_separator(values.text(cells), one_row_each=one_row_each, own_layout=own)


def _lower(cells: pl.Series) -> pl.Series:
    cells = cells.cast(pl.String)
    distinct = cells.drop_nulls().unique()
    return cells.replace_strict(distinct, values.text(distinct).str.to_lowercase(), default=None).cast(pl.String)


def _zero(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.contains(r"^\s*0+(?:[.,]0*)?\s*%?\s*$").fill_null(False)


def wide_species(
    frame: pl.DataFrame, layout: Layout, *, chosen: bool
) -> tuple[pl.Series | None, np.ndarray | None, str]:
    """A wide table's species keys, the row that each came from, and a note of the columns taken and skipped.

    Every row appears, with a null key if it has no species. Unless the user has `chosen` the columns, those
    that read like measurements are skipped.
    """
    amounts = {}
    for name in layout.wide:
        amount, unread = _amounts(frame[name])
        if amount is not None and unread is None:
            amounts[name] = amount
        elif chosen or (amount is not None and (_is_binomial(name) or (amount == 0).mean() > 0.5)):
            raise InputError(
                f"{unread!r} in column {name!r} is not a presence, count or cover: "
                "correct it, or name the species with --species-columns"
            )
    taken = list(amounts) if chosen else _likely_species(amounts)
    if not taken:
        return None, None, ""
    skipped = [name for name in [*layout.metadata, *layout.wide] if key(name) and name not in taken]
    note = f"{len(taken):,} species columns: {listing(taken)}; skipped: {listing(skipped, 40) or 'none'}"
    present = [np.flatnonzero(amounts[name] > 0) for name in taken]
    codes = np.repeat(np.arange(len(taken) + 1), [*map(len, present), frame.height])
    names = values.keys(pl.Series("species", [*taken, None]))
    return names.gather(codes), np.concatenate([*present, np.arange(frame.height)]), note


def _amounts(cells: pl.Series) -> tuple[np.ndarray | None, object]:
    """A column's amounts, and the first cell that is none."""
    if not (cells.dtype.is_numeric() or cells.dtype in (pl.String, pl.Boolean, pl.Null, pl.Categorical)):
        return None, cells.dtype
    amount = cells.cast(pl.Float64, strict=False) if cells.dtype != pl.Categorical else None
    if amount is None or amount.null_count() > cells.null_count():
        cells = _lower(cells).str.strip_suffix("%")
        worded = cells.replace_strict(_WIDE_WORDS, default=None, return_dtype=pl.Float64)
        amount = worded.fill_null(values.try_numbers(cells, ungrouped=True))
    unread = cells.filter((amount.is_null() & cells.is_not_null()) | (amount.fill_nan(0) < 0))
    numbers = amount.fill_nan(0).fill_null(0).to_numpy()
    if len(unread) and (amount.null_count() == len(amount) or (numbers < 0).any()):
        return None, unread[0]
    return numbers, unread[0] if len(unread) else None


def _is_binomial(name: str) -> bool:
    return bool(re.match(r"[A-Z][a-z]+[ ._][a-z]{3}", name))


def _likely_species(amounts: dict[str, np.ndarray]) -> list[str]:
    def shape(name: str) -> str:
        return re.sub("[A-Z]+", "A", re.sub("[a-z]+", "a", re.sub(r"\d+", "0", name)))

    binomials = [name for name in amounts if _is_binomial(name)]
    binary = [name for name, amount in amounts.items() if np.isin(amount, (0, 1)).all()]
    if 2 * len(binomials) > len(amounts):
        return [name for name in amounts if name in binomials or name in binary]
    sometimes_absent = [name for name, amount in amounts.items() if not amount.all()]
    sure = {*binomials, *binary, *sometimes_absent}
    if 2 * len(sure) < len(amounts):  # mostly measurements
        return []
    shapes = {shape(name) for name in sure}
    return [name for name, amount in amounts.items() if name in sure or (shape(name) in shapes and amount.max() <= 100)]
