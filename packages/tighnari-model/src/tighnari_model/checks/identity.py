"""Sets reuse ids, and no survey may get the features of another with the same id."""

import numpy as np
import polars as pl
from geolabel.support.errors import InputError

from tighnari_model.data.store import PLACE, Source, Store
from tighnari_model.data.tables import read_table
from tighnari_model.geography import moved_ids
from tighnari_model.model_folder import ModelFolder


def check_places(
    store: Store, sets: dict[str, pl.DataFrame], trained: ModelFolder | None = None
) -> dict[str, list[str]]:
    """Refuse a store that would confuse surveys of these sets, or of those that a model was `trained` on.

    Return, by set, the digests of the unnamed sources that it draws on.
    """
    earlier: list[tuple[str, pl.DataFrame, list[str]]] = []
    if trained is not None:
        for name, digests in trained.manifest["shared_sources"].items():
            earlier.append((name, pl.DataFrame(read_table(trained.path / f"{name}.parquet", [*PLACE])), digests))
    shared = {}
    for name, table in sets.items():
        supplies = _supplies(store, name, table)
        for source, supplied in supplies:
            rivals = [(other, theirs) for other, theirs, digests in earlier if source.digest in digests]
            _check_source(source, name, table.filter(supplied), rivals)
        if unnamed := [source.digest for source, _ in supplies if source.set is None]:
            shared[name] = unnamed
            earlier.append((name, table, unnamed))
    return shared


def _check_source(source: Source, name: str, surveys: pl.DataFrame, rivals: list[tuple[str, pl.DataFrame]]) -> None:
    """A source is checked by its coordinates or, if it has none, against the other sets that draw on it."""
    advice = f"If sets reuse ids, give each its own source, as in --features {name}=FILE"
    if "lon" in source.index.column_names:
        moved = moved_ids(surveys, pl.DataFrame(source.index.select(PLACE)))
        if len(moved):
            raise InputError(f"{source.name} has survey {moved[0]} at another place than set {name} has. {advice}")
    elif source.set is None:
        for other, theirs in rivals:
            moved = moved_ids(surveys, theirs)
            if len(moved):
                raise InputError(
                    f"id {moved[0]} is at one place in set {name} and another in set {other}, "
                    f"but {source.name} serves both. {advice}"
                )


def _supplies(store: Store, name: str, table: pl.DataFrame) -> list[tuple[Source, np.ndarray]]:
    """The sources that supply something to a set, each with a mask of the surveys that it is the first to supply."""
    ids = table.select("survey_id").to_arrow()["survey_id"]
    nobody = np.zeros(len(ids), bool)
    supplies = []
    covered: dict[str, np.ndarray] = {}
    for source in store.serving(name):
        has, first = source.rows(ids) >= 0, nobody
        for item in source.columns or [source.name]:
            first = first | (has & ~covered.get(item, nobody))
            covered[item] = covered.get(item, nobody) | has
        if first.any():
            supplies.append((source, first))
    return supplies
