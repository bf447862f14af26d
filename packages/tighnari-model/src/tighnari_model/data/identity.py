"""Sets reuse ids, and no survey may get the features of another with the same id."""

import numpy as np
import polars as pl
from geolabel import earth
from geolabel.earth import points_of
from geolabel.io.grouping import SAME_PLACE_M
from geolabel.labels import comparable
from geolabel.support.errors import InputError

from tighnari_model.data.store import PLACE, Source, Store
from tighnari_model.model_folder import ModelFolder


def check_places(
    store: Store, sets: dict[str, pl.DataFrame], trained: ModelFolder | None = None
) -> dict[str, list[str]]:
    """Refuse a store that would confuse surveys of these sets, or of those that a model was `trained` on.

    Return, by set, the digests of the unnamed sources that it draws on.
    """
    shared = dict(trained.manifest["shared_sources"]) if trained else {}
    others = [
        (name, pl.read_parquet(trained.path / f"{name}.parquet", columns=[*PLACE]), digests)
        for name, digests in shared.items()
        if trained
    ]
    for name, table in sets.items():
        used = _used_sources(store, name, table)
        for source, rows in used:
            mine = table.filter(rows)
            if "lon" in source.index.column_names:
                if len(clashes := _clashes(mine, pl.DataFrame(source.index.select(PLACE)))):
                    raise InputError(
                        f"{store.folder}: {source.name} has survey {clashes[0]} at another place than set {name} has. "
                        f"If sets reuse ids, give each its own source, as in --features {name}=FILE"
                    )
            elif source.set is None:
                for other, theirs, digests in others:
                    if source.digest in digests and len(clashes := _clashes(mine, theirs)):
                        raise InputError(
                            f"{store.folder}: id {clashes[0]} is at one place in set {name} and another in set "
                            f"{other}, but {source.name} serves both. Give each its own, as in --features {name}=FILE"
                        )
        if unnamed := [source.digest for source, _ in used if source.set is None]:
            shared[name] = unnamed
            others.append((name, table, unnamed))
    return shared


def _clashes(a: pl.DataFrame, b: pl.DataFrame) -> pl.Series:
    """The ids that two tables put at different places."""
    ids = comparable(a["survey_id"], b["survey_id"])
    both = (
        a.select(ids[0], "lon", "lat").join(b.select(ids[1], "lon", "lat").drop_nulls(), "survey_id").sort("survey_id")
    )
    apart = earth.distance_km(points_of(both), points_of(both.select(lon="lon_right", lat="lat_right")))
    return both["survey_id"].filter(apart * 1000 > SAME_PLACE_M)


def _used_sources(store: Store, name: str, table: pl.DataFrame) -> list[tuple[Source, np.ndarray]]:
    """The sources that supply something to a set, each with a mask of the surveys that it supplies."""
    ids, used = table.select("survey_id").to_arrow()["survey_id"], []
    supplied: dict[str, np.ndarray] = {}
    for source in store.serving(name):
        has, new = source.rows(ids) >= 0, np.zeros(len(ids), bool)
        for item in source.columns or [source.name]:
            new |= has & ~supplied.setdefault(item, np.zeros(len(ids), bool))
            supplied[item] = supplied[item] | has
        if new.any():
            used.append((source, new))
    return used
