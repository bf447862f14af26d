"""Tables of predictors by survey id."""

from collections.abc import Callable, Collection
from typing import Unpack

import polars as pl

from geolabel.io import values
from geolabel.io.columns import DERIVED, find_layout, key, names_degrees
from geolabel.io.tables import open_table
from geolabel.support.errors import InputError, listing, name_of
from geolabel.support.options import ReadOptions, Source
from geolabel.support.parallel import imap


def read_predictors(
    source: Source,
    *,
    is_categorical: Callable[[str], bool] = lambda _: False,
    only: Collection[str] | None = None,
    threads: int | None = None,
    **options: Unpack[ReadOptions],
) -> pl.DataFrame:
    """A table's `survey_id`, any `lon` and `lat`, and its predictors or `only` some, sorted by id.

    Numbers become Float32 with nulls for gaps. Text columns are categories, and stay text.
    """
    with open_table(source, options) as table:
        roles = find_layout(table.names, options).roles
        if "id" not in roles:
            raise InputError(f"found no survey id column, such as surveyId, among {listing(table.names)}")
        located = all(names_degrees(roles.get(role, "")) for role in ("lon", "lat"))
        place = {role: roles[role] for role in ("lon", "lat") if located and not table.crs}
        # Labels are never features, and nor is what geolabel derives from them.
        skipped = {roles["id"], roles.get("species"), roles.get("date"), "lon", "lat", *place.values()}
        skipped |= {*DERIVED} if roles["id"] == "survey_id" and table.provenance.get("command") != "sample" else set()
        names = [name for name in table.names if key(name) and name not in skipped and (only is None or name in only)]
        if len(set(names)) < len(names) or not names:
            raise InputError("two of its columns have one name" if names else "it has no column of predictors")
        frame = table.load([roles["id"], *place.values(), *names])
        if frame[roles["id"]].has_nulls():
            frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
        ids = values.keys(frame[roles["id"]]).alias("survey_id")
        if ids.has_nulls() or ids.is_empty():
            raise InputError(
                f"data row {ids.is_null().arg_true()[0] + 1} has no survey id" if len(ids) else "it has no rows"
            )
        columns = [values.coordinates(frame[name]).alias(role) for role, name in place.items()]
        columns += imap(
            lambda name: _predictor(frame[name], is_categorical(name), table.decimal_comma),
            names,
            threads,
            f"Reading {name_of(source)}",
        )
        index = pl.DataFrame([ids, *columns])
        if not ids.is_unique().all():
            index = index.unique("survey_id" if only is not None else None, keep="first", maintain_order=True)
            refuse_repeats(index["survey_id"])
    return index.sort("survey_id")


def _predictor(cells: pl.Series, categorical: bool, decimal_comma: bool) -> pl.Series:
    """Float32 with nulls for gaps, or text for categories. A class code is the same as 3, 3.0 or "3"."""
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        raise InputError(f"column {cells.name!r} holds neither numbers nor text")
    if not categorical and cells.dtype not in (pl.Categorical, pl.Enum):
        numbers = values.try_numbers(cells, decimal_comma=decimal_comma)
        unread = pl.Series(dtype=pl.String)
        if numbers.null_count() > cells.null_count() and not cells.dtype.is_numeric():
            text = values.text(cells)
            unread = text.filter(numbers.is_null() & ~values.is_missing(text) & text.str.contains(r"\w"))
            if len(unread) and text.str.contains(r"^(?i:true|false|na)$").all():
                return (text.str.to_lowercase().replace_strict({"true": 1, "false": 0}, default=None)).cast(pl.Float32)
        if unread.is_empty():
            numbers = numbers.cast(pl.Float32)
            return values.blank(numbers, ~numbers.is_finite())
        if numbers.count() > len(unread):
            raise InputError(
                f"{unread[0]!r} in column {cells.name!r} is not a number like the rest: "
                f"correct it, or pass --categorical {cells.name}"
            )
    return values.keys(cells).cast(pl.String)


def refuse_repeats(ids: pl.Series) -> None:
    """Refuse ids that are not distinct."""
    if len(repeated := ids.filter(ids.is_duplicated())):
        raise InputError(
            f"survey {repeated[0]} appears twice; if sets reuse ids, give each its own source, as in po=FILE"
        )
