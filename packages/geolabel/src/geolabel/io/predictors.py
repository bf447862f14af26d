"""Tables of predictors by survey id."""

import logging
from collections.abc import Callable, Collection
from functools import partial
from typing import Unpack

import polars as pl

from geolabel.io import columns, leaks, measurements, places, wide
from geolabel.io.columns import Roles
from geolabel.io.roles import find_roles
from geolabel.io.sources import open_table
from geolabel.io.tables import RawTable
from geolabel.support.errors import InputError, listing
from geolabel.support.options import ReadOptions, Source
from geolabel.support.parallel import imap, report_progress

log = logging.getLogger(__name__)
_PLACE = ("lon", "lat")
_SPECIES = "species; --species-columns names others, or none"


def read_predictors(
    source: Source,
    *,
    is_categorical: Callable[[str], bool] = lambda _: False,
    only: Collection[str] | None = None,
    keep: Collection[str] = (),
    threads: int | None = None,
    **options: Unpack[ReadOptions],
) -> pl.DataFrame:
    """A table's `survey_id`, any `lon` and `lat`, and its predictors or `only` some, sorted by id.

    Numbers become Float32 with nulls for gaps. Text columns are categories, and stay text. Labels are never
    predictors, and the log names each column that is left out. Those in `keep` never are, in any case.
    Rows have the ids that they have as surveys.

    >>> import geolabel, polars as pl
    >>> plots = pl.DataFrame({"plot": [2, 1], "depth": ["10 cm", "-9999"], "Carex alba": [1, 0]})
    >>> geolabel.read_predictors(plots).rows()
    [(1, None), (2, 10.0)]
    """
    with open_table(source, options) as table:
        roles = _roles(table, options)
        placing = _placing_roles(table, roles, options)
        kept = {name.casefold() for name in keep}
        left_out = _without(_not_predictors(table, roles, placing, guess=only is None), kept)
        used = {placing.get(role) for role in ("id", "group", *_PLACE)}
        names = [name for name in table.names if name not in left_out and name not in used and columns.key(name)]
        names = [name for name in names if only is None or name in only]
        columns.refuse_twins(table.names, names)
        maybe_species = []
        if only is None and table.provenance.get("command") != "sample":
            maybe_species = [name for name in wide.candidates(table, roles, options) if not is_categorical(name)]

        cells, parsed, amounts = _read(table, placing, names, maybe_species, is_categorical, threads)
        left_out |= dict.fromkeys(leaks.wide_species(amounts, table, roles, options), _SPECIES)
        if only is None and {"labels", _SPECIES} & set(left_out.values()):
            left_out |= dict.fromkeys(leaks.richness(names), "labels")
        left_out = _without(left_out, kept)
        predictors = [_checked(parsed[name], name, table) for name in names if name not in left_out]
        rows = _rows(cells, predictors, table, placing, options)
        if "species" in roles and only is None:
            varying = leaks.per_record(rows, [column.name for column in predictors])
            left_out |= dict.fromkeys(varying, "differing within surveys")
            rows = rows.drop(varying)
        if set(rows.columns) <= {"survey_id", *_PLACE}:
            raise InputError(f"it has no column of predictors; left out: {listing(list(left_out), 20) or 'none'}")
        pick_first = only is not None or options.get("repeat_visits") == "merge"
        index = _one_row_each(rows, pick_first=pick_first, is_long="species" in roles or "id" not in roles)
    _log_choices(table.source, index, left_out if only is None else {})
    return index if index["survey_id"].is_sorted() else index.sort("survey_id")


def _without(left_out: dict[str, str], kept: set[str]) -> dict[str, str]:
    return {name: reason for name, reason in left_out.items() if name.casefold() not in kept}


def _roles(table: RawTable, options: ReadOptions) -> Roles:
    """Like `find_roles`. But with one row for each id, a column of scientific names is, say, the dominant tree."""
    roles = find_roles(table, options)
    by_look = "species" in roles and "species" not in columns.named_roles(table.names, options)
    if by_look and "id" in roles and not columns.has_place(roles) and table.load([roles["id"]]).is_unique().all():
        del roles["species"]
    return roles


def _placing_roles(table: RawTable, roles: Roles, options: ReadOptions) -> Roles:
    """The roles that give a row its id and place. Beside an id, x and y in no known CRS are just predictors."""
    if "id" not in roles and not columns.has_place(roles):
        raise InputError(
            f"found no survey id column, such as surveyId, nor coordinates among {listing(table.names)}; "
            "name one with --id-column"
        )
    wanted = {"id", "group"}
    if columns.has_place(roles):
        in_degrees = table.crs is None and all(columns.names_degrees(roles[role]) for role in _PLACE)
        if "id" not in roles or in_degrees or table.crs or options.get("crs"):
            wanted |= {*_PLACE}
    if "lon" in wanted or _years_matter(options):
        wanted |= {"year", "month", "day", "date"}
    return {role: name for role, name in roles.items() if role in wanted}


def _years_matter(options: ReadOptions) -> bool:
    return any(options.get(name) is not None for name in ("repeat_visits", "min_year", "max_year"))


def _not_predictors(table: RawTable, roles: Roles, placing: Roles, *, guess: bool) -> dict[str, str]:
    """The columns that can be left out before they are read, each with the reason."""
    found = {name: "bookkeeping" for name in table.names if name in ("survey_id", *_PLACE, roles.get("date"))}
    if "species" in roles:
        found[roles["species"]] = "labels"
    if guess and table.provenance.get("command") != "sample":
        found |= leaks.by_name(table, roles)
        found |= dict.fromkeys(leaks.added_by_geolabel(table), "added by geolabel")
    used = {placing.get(role) for role in ("id", *_PLACE)}
    return {name: reason for name, reason in found.items() if name not in used and columns.key(name)}


Parsed = tuple[pl.Series, list[str]] | InputError
"""A predictor with its notes, or its fault, which matters only if the column is no species."""


def _read(
    table: RawTable,
    placing: Roles,
    names: list[str],
    maybe_species: list[str],
    is_categorical: Callable[[str], bool],
    threads: int | None,
) -> tuple[pl.DataFrame, dict[str, Parsed], dict[str, wide.Amounts]]:
    """The placing cells, the predictors, and the amounts of possible species. The text is never all held at once."""

    def parse(cells: pl.Series) -> Parsed:
        try:
            return measurements.parse(cells, categorical=is_categorical(cells.name), decimal_comma=table.decimal_comma)
        except InputError as fault:
            return fault

    cells: list[pl.Series] = []
    parsed: dict[str, Parsed] = {}
    amounts: dict[str, wide.Amounts] = {}
    is_placing, is_predictor, may_be_species = set(placing.values()), set(names), set(maybe_species)
    progress = partial(report_progress, f"Checking {table.source}", total=len(names))
    numbers = [name for name in names if name not in is_placing and not is_categorical(name)]
    for group in table.groups([*placing.values(), *names, *maybe_species], numbers):
        cells += [column for column in group if column.name in is_placing]
        predictors = [column for column in group if column.name in is_predictor]
        for column, result in zip(predictors, imap(parse, predictors, threads, None), strict=True):
            parsed[column.name] = result
            progress(len(parsed))
        unsure = [_as_parsed(column, parsed) for column in group if column.name in may_be_species]
        amounts |= wide.measure(pl.DataFrame(unsure), [column.name for column in unsure])
    return pl.DataFrame(cells), parsed, amounts


def _as_parsed(cells: pl.Series, parsed: dict[str, Parsed]) -> pl.Series:
    """A column's numbers if each cell gave one, which spares parsing it again."""
    found = parsed.get(cells.name)
    if isinstance(found, tuple) and found[0].dtype == pl.Float32 and found[0].null_count() == cells.null_count():
        return found[0]
    return cells


def _checked(parsed: Parsed, name: str, table: RawTable) -> pl.Series:
    if isinstance(parsed, InputError):
        raise parsed
    column, notes = parsed
    if notes:
        log.info("%s: column %r: %s", table.source, name, "; ".join(notes))
    return column


def _rows(
    cells: pl.DataFrame, predictors: list[pl.Series], table: RawTable, placing: Roles, options: ReadOptions
) -> pl.DataFrame:
    """The predictors beside each row's id and place, without the rows that are no survey. The latest year is first."""
    beside = [column for column in predictors if column.name not in cells.columns]
    if "id" in placing and not cells[placing["id"]].has_nulls() and not _years_matter(options):
        placing = {role: name for role, name in placing.items() if role in ("id", "group", *_PLACE)}
    found = places.identify(cells.hstack(beside), table, placing, options)
    surveys = found.surveys
    rows = surveys.select(name for name in ("survey_id", *_PLACE) if name in surveys.columns)
    rows = rows.hstack(predictors if found.filled.all() else [column.filter(found.filled) for column in predictors])
    unwanted = pl.repeat(False, rows.height, eager=True)
    if found.hashed.any():
        for mask in places.unplaced(surveys).values():
            unwanted |= found.hashed & mask.fill_null(False)
    if "year" in surveys.columns and (outside := places.outside_years(surveys, options)) is not None:
        ids = surveys["survey_id"]
        unwanted |= outside & ids.is_in(ids.filter(~outside).implode())  # another visit is the one asked for
    if "year" in surveys.columns and options.get("repeat_visits") == "merge":
        order = surveys["year"].arg_sort(descending=True, nulls_last=True)
        rows, unwanted = rows[order], unwanted.gather(order)
    return rows.filter(~unwanted) if unwanted.any() else rows


def _one_row_each(rows: pl.DataFrame, *, pick_first: bool, is_long: bool) -> pl.DataFrame:
    """One row for each survey. Unless the first is to be picked, a survey's rows must agree."""
    if rows["survey_id"].is_unique().all():
        return rows
    if pick_first:
        return rows.unique("survey_id", keep="first", maintain_order=True)
    if not is_long:
        rows = rows.unique(maintain_order=True)
        refuse_repeats(rows["survey_id"])
        return rows
    place = pl.selectors.by_name(_PLACE, require_all=False)
    predictors = ~place & ~pl.selectors.by_name("survey_id")
    differing = rows.group_by("survey_id", maintain_order=True).agg(predictors.drop_nulls().n_unique() > 1)
    for column in differing.drop("survey_id"):
        if column.any():
            raise InputError(
                f"the rows of survey {differing['survey_id'].filter(column)[0]} differ in column {column.name!r}: "
                "correct or remove it, or pass --repeat-visits split if they are of different years"
            )
    settled = rows.group_by("survey_id").agg(place.quantile(0.5, "lower"), predictors.drop_nulls().first())
    return settled.select(pl.selectors.by_name(rows.columns))


def _log_choices(source: str, index: pl.DataFrame, left_out: dict[str, str]) -> None:
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name in left_out if left_out[name] == reason]
        log.info("%s: not predictors (%s): %s", source, reason, ", ".join(names))
    if classes := [name for name, dtype in index.drop("survey_id").schema.items() if dtype == pl.String]:
        log.info("%s: categorical: %s", source, ", ".join(classes))


def refuse_repeats(ids: pl.Series) -> None:
    """Refuse ids that are not distinct."""
    if len(repeated := ids.filter(ids.is_duplicated())):
        raise InputError(
            f"survey {repeated[0]} appears twice; if sets reuse ids, give each its own source, as in po=FILE"
        )
