"""Sources that offer the same thing must agree on its form, and must not both offer it for one survey."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl
from geolabel.support.errors import InputError, listing

from tighnari_model.data.store import PLACE
from tighnari_model.ingest.packing import ArrayForm
from tighnari_model.ingest.pending import Pending


def check_agreement(sources: Sequence[Pending], forms: Sequence[ArrayForm | None]) -> None:
    """`forms` has each array's form, and None for a table."""
    offered: dict[str, list[tuple[Pending, str]]] = defaultdict(list)
    for source, form in zip(sources, forms, strict=True):
        for item, kind in _offers(source, form).items():
            for other, other_kind in offered[item]:
                if kind != other_kind:
                    raise InputError(f"{item} is {kind} in {source.name} but {other_kind} in {other.name}")
                if other.set == source.set:
                    _check_disjoint(other, source, item)
            offered[item].append((source, kind))


def _offers(source: Pending, form: ArrayForm | None) -> dict[str, str]:
    if form is not None:
        return {source.name: f"of shape {form.shape}"}
    columns = source.index.drop(PLACE, strict=False).schema
    return {f"column {name.casefold()}": "text" if kind == pl.String else "numbers" for name, kind in columns.items()}


def _check_disjoint(first: Pending, second: Pending, item: str) -> None:
    ids, others = (source.index["survey_id"].cast(pl.String) for source in (first, second))
    if len(both := ids.filter(ids.is_in(others.implode()))):
        raise InputError(
            f"{first.name} and {second.name} both give {item} for survey {both[0]}; if they are for "
            "different sets, say so, as in pa=FILE and po=FILE"
        )


def check_categorical(names: Sequence[str], columns: Sequence[str]) -> None:
    """Refuse a `--categorical` that names no predictor."""
    known = {name.casefold() for name in columns}
    if unknown := [name for name in names if name.casefold() not in known]:
        raise InputError(f"there is no categorical column {unknown[0]!r}; there are {listing(sorted(columns), 20)}")
