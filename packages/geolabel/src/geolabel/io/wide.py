"""Tables with a column for each species: telling those columns from measurements, and reading them."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from geolabel.io import columns, names, values
from geolabel.io.columns import Roles
from geolabel.io.roles import ABSENT, unknown_columns
from geolabel.io.tables import RawTable
from geolabel.io.taxa import Mentions
from geolabel.support.errors import InputError, listing
from geolabel.support.options import ReadOptions

_WORDS = {
    **dict.fromkeys(["x", "+", "r", "2a", "2b", "2m", "p", "y", "yes", "true", "present", "presence", "<1"], 1.0),
    **dict.fromkeys([".", "-", "–", *ABSENT, *values.MISSING], 0.0),
}
del _WORDS["a"]  # on the DAFOR scale it means abundant
NUMBERED_SPECIES = re.compile(r"(?:sp|spp|spec|species|taxon|otu|asv)[ ._-]?\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Amounts:
    """What a column holds, read as presences, counts or cover.

    Attributes:
        present: Which rows are above zero, packed eight to a byte.
        zeros: The share of rows that are zero or blank.
        unread: The first cell that is no amount, if any.
        textual: Whether no cell is an amount.
    """

    present: np.ndarray
    zeros: float
    binary: bool
    highest: float
    unread: object = None
    textual: bool = False
    negative: bool = False


def candidates(table: RawTable, roles: Roles, options: ReadOptions) -> list[str]:
    """The columns that may be species, going by their names: those that the user chose, or else the unknown."""
    if "species" in roles or options.get("species_columns") == "none":
        return []
    placing = {name for role, name in roles.items() if role not in columns.TAXON_ROLES}
    return [name for name in _chosen(table, options) if name not in placing] or unknown_columns(table, roles)


def _chosen(table: RawTable, options: ReadOptions) -> list[str]:
    return columns.match_columns(table.names, options.get("species_columns") or "")


def species_columns(
    amounts: dict[str, Amounts], table: RawTable, roles: Roles, options: ReadOptions
) -> dict[str, Amounts]:
    """Those of the candidates that are species. One with a cell that is no amount is among them, if the rest are."""
    if _chosen(table, options):
        return amounts
    usable = {name: found for name, found in amounts.items() if found.unread is None or _has_a_typo(name, found)}
    taken = _named_like_species(usable) or _holding_species(usable, _is_mostly_measurements(amounts))
    presence = roles.get("presence")
    if presence in amounts and (options.get("presence_column") or _is_the_one_species(presence, usable, taken)):
        taken = [presence]
    return {name: amounts[name] for name in taken}


def wide_species(cells: pl.DataFrame, taken: dict[str, Amounts], options: ReadOptions) -> Mentions:
    """The presences in the `taken` columns. Every row is also mentioned once without a species."""
    for name, found in taken.items():
        if found.unread is not None:
            raise InputError(
                f"{found.unread!r} in column {name!r} is not a presence, count or cover: "
                "correct it, or name the species with --species-columns"
            )
    headers = [unicodedata.normalize("NFC", name) for name in taken]
    respelled = {} if options.get("keep_names") else names.respell(headers)
    keys = values.keys(pl.Series("species", [*(respelled.get(name) or name for name in headers), None]))
    present = [np.flatnonzero(np.unpackbits(found.present)) for found in taken.values()]
    codes = np.repeat(np.arange(len(keys)), [*map(len, present), cells.height])
    return Mentions(keys.gather(codes), np.concatenate([*present, np.arange(cells.height)]))


def note(taken: Sequence[str], table: RawTable, roles: Roles) -> str:
    """The summary's line on the columns taken and skipped."""
    used = {*taken, *(name for role, name in roles.items() if role not in columns.TAXON_ROLES)}
    skipped = listing([name for name in table.names if name not in used and columns.key(name)], 40)
    if not taken:
        return f"no species columns; skipped: {skipped}"
    return f"{len(taken):,} species columns: {listing(taken)}; skipped: {skipped or 'none'}"


def measure(cells: pl.DataFrame, wanted: Sequence[str]) -> dict[str, Amounts]:
    """The amounts in each of the `wanted` columns."""
    by_name = {column.name: column for column in cells}
    found: dict[str, Amounts] = {}
    for group in values.column_groups(wanted, cells.height):
        found |= dict(_measure_group([by_name[name] for name in group]))
    return {name: found[name] for name in wanted}


def _measure_group(group: list[pl.Series]) -> Iterator[tuple[str, Amounts]]:
    by_type: dict[pl.DataType, list[pl.Series]] = {}
    for column in group:
        by_type.setdefault(column.dtype, []).append(column)
    for dtype, alike in by_type.items():
        if dtype.is_numeric() or dtype in (pl.String, pl.Boolean, pl.Null, pl.Categorical):
            numbers = _numbers(values.stacked(pl.DataFrame(alike))).reshape(len(alike), len(alike[0]))
            yield from ((column.name, _describe(column, own)) for column, own in zip(alike, numbers, strict=True))
        else:
            yield from (
                (column.name, Amounts(np.zeros(0, np.uint8), 0, False, 0, dtype, textual=True)) for column in alike
            )


def _numbers(cells: pl.Series) -> np.ndarray:
    """Cells as amounts: 0 for a blank, and NaN for what cannot be read."""
    if cells.dtype == pl.Categorical:
        cells = cells.cast(pl.String)
    amounts = cells.cast(pl.Float64, strict=False).fill_nan(0)
    others = (amounts.is_null() & cells.is_not_null()).arg_true()
    amounts = amounts.fill_null(0)
    if len(others):
        words = values.lower(cells.gather(others)).str.strip_suffix("%").fill_null("0")
        worded = words.replace_strict(_WORDS, default=None, return_dtype=pl.Float64)
        worded = worded.fill_null(values.try_numbers(words, ungrouped=True)).fill_null(float("nan"))
        amounts = amounts.scatter(others, worded)
    return amounts.to_numpy()


def _describe(cells: pl.Series, numbers: np.ndarray) -> Amounts:
    above = numbers > 0
    count, zeros = np.count_nonzero(above), np.count_nonzero(numbers == 0)
    present, share = np.packbits(above), float(zeros / max(len(numbers), 1))
    highest = float(np.fmax.reduce(numbers, initial=0))
    if count + zeros == len(numbers):
        return Amounts(present, share, bool(np.count_nonzero(numbers == 1) == count), highest)
    unread = np.flatnonzero(~(numbers >= 0))
    textual, negative = len(unread) == cells.count(), bool((numbers < 0).any())
    return Amounts(present, share, False, highest, cells[int(unread[0])], textual and not negative, negative)


def _has_a_typo(name: str, found: Amounts) -> bool:
    return not found.textual and not found.negative and (_is_two_words(name) or found.zeros > 0.5)


def _is_two_words(name: str) -> bool:
    return bool(re.match(r"[A-Z][a-z]+[ ._][a-z]{3}", name))


def _named_like_species(amounts: dict[str, Amounts]) -> list[str]:
    """The columns with scientific names, unless they are a chance few among common names or codes."""
    latin = {name for name in amounts if names.is_latin_binomial(name)}
    rivals = [name for name, found in amounts.items() if name not in latin and (found.binary or found.zeros > 0.5)]
    phrases = [name for name in amounts if name in latin or _is_two_words(name)]
    if not names.look_scientific(phrases) or len(rivals) > 2 * len(latin):
        return []
    return [name for name, found in amounts.items() if name in latin or _is_other_taxon(name, found)]


def _is_other_taxon(name: str, found: Amounts) -> bool:
    """Whether a column among scientific names is a genus, a morphospecies or a name with an unusual ending."""
    words = re.findall(r"[^\W\d_]+", name.lower())
    if not words or not columns.SITE_WORDS.isdisjoint(words):
        return False
    unidentified = not {"sp", "spp", "indet", "cf", "x"}.isdisjoint(words[1:]) or NUMBERED_SPECIES.fullmatch(name)
    genus = name.istitle() and len(words) == 1 and names.ends_like_latin(words[0]) and (found.binary or found.zeros > 0)
    return bool(unidentified or genus or _is_two_words(name) or (len(words) > 1 and found.zeros > 0.5))


def _is_mostly_measurements(amounts: dict[str, Amounts]) -> bool:
    """Whether columns that no species would fill, such as rainfall, outnumber those that are mostly absent."""
    measured = [found.negative or (found.highest > 100 and found.zeros < 0.2) for found in amounts.values()]
    return sum(measured) > sum(found.binary or found.zeros >= 0.5 for found in amounts.values())


def _holding_species(amounts: dict[str, Amounts], among_measurements: bool) -> list[str]:
    """The columns whose values are like those of species, and those named in the same way as they are."""
    phrases = {name for name in amounts if _is_two_words(name)}
    binary = {name for name, found in amounts.items() if found.binary}
    if 2 * len(phrases) > len(amounts):
        return [name for name in amounts if name in phrases or name in binary]
    sure = phrases | binary
    if not among_measurements:  # there, a zero may as well be a day without frost
        sure |= {name for name, found in amounts.items() if found.zeros > 0}
    often_absent = any(found.binary or found.zeros >= 0.2 for found in amounts.values())
    if 2 * len(sure) < len(amounts) or not often_absent:  # mostly measurements
        return [name for name in amounts if NUMBERED_SPECIES.fullmatch(name)]
    shapes = {_shape(name) for name in sure}
    return [
        name for name, found in amounts.items() if name in sure or (_shape(name) in shapes and found.highest <= 100)
    ]


def _shape(name: str) -> str:
    return re.sub("[A-Z]+", "A", re.sub("[a-z]+", "a", re.sub(r"\d+", "0", name)))


def _is_the_one_species(presence: str, amounts: dict[str, Amounts], taken: list[str]) -> bool:
    """Whether a column such as `presence` or `occ` is the table's response, and not one species' code among others."""
    if presence not in amounts or not amounts[presence].binary or any(map(names.is_latin_binomial, taken)):
        return False
    codes = [name for name in taken if len(name) == len(presence) and amounts[name].binary]
    return len(presence) > 3 or len(codes) < 2
