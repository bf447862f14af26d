"""The inputs that a model takes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tighnari_model.config import Table
from tighnari_model.data.store import Store

MOST_LEVELS = 100
Sets = dict[str, pa.Table]
"""Survey tables by the name of their set. Rows are numbered through them in turn."""


@dataclass(frozen=True)
class Schema:
    """What a model takes. The table's columns are `numeric`, `categories`, location axes, then summaries."""

    numeric: list[str]
    categories: dict[str, list[str]]
    shapes: dict[str, list[int]]
    centre: list[float]
    directions: int
    summaries: bool

    @classmethod
    def infer(cls, store: Store, sets: Sets, config: Table) -> "Schema":
        """The columns that the first set has, and the arrays that any has."""
        lead, first = next(iter(sets.items()))
        numeric, categories, shapes = [], {}, {}
        for source in store.serving(lead):
            for name in source.columns:
                if pa.types.is_floating(source.index[name].type):
                    numeric.append(name)
                    continue
                found = [
                    part.index[name].take(rows[rows >= 0]).drop_null().combine_chunks()
                    for set_name, table in sets.items()
                    for part in store.serving(set_name)
                    if name in part.columns and len(rows := part.rows(table["survey_id"]))
                ]
                counts = pc.value_counts(pa.chunked_array(found)).to_pylist()
                ranked = sorted(counts, key=lambda level: (-level["counts"], level["values"]))
                categories[name] = sorted(level["values"] for level in ranked[:MOST_LEVELS])
        for set_name, table in sets.items():
            for source in store.serving(set_name):
                if source.kind == "array" and (source.rows(table["survey_id"]) >= 0).any():
                    shapes[source.name] = list(source.values.shape[1:])
        mean_direction = np.exp(1j * np.radians(first["lon"].to_numpy())).mean()
        centre = [float(np.angle(mean_direction, deg=True)), float(first["lat"].to_numpy().mean())]
        return cls(list(dict.fromkeys(numeric)), categories, shapes, centre, config.directions, config.summaries)
