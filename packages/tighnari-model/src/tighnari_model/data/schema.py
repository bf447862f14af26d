"""The inputs that a model takes."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tighnari_model.config import TableSettings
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

    @property
    def columns(self) -> list[str]:
        return [*self.numeric, *self.categories]

    @property
    def position(self) -> slice:
        """The table's columns that say where a survey lies."""
        return slice(len(self.columns), len(self.columns) + self.directions)

    @property
    def has_table(self) -> bool:
        return bool(self.columns or self.directions or (self.summaries and self.shapes))

    @classmethod
    def infer(cls, store: Store, sets: Sets, config: TableSettings) -> "Schema":
        """The columns that the first set has, and the arrays that any has."""
        lead_name, lead = next(iter(sets.items()))
        numeric, categories, shapes = [], {}, {}
        for source in store.serving(lead_name):
            for name in source.columns:
                if not pa.types.is_floating(source.index[name].type):
                    categories[name] = _classes(store, sets, name)
                elif name not in numeric:
                    numeric.append(name)
        for set_name, surveys in sets.items():
            for source in store.serving(set_name):
                if source.kind == "array" and (source.rows(surveys["survey_id"]) >= 0).any():
                    shapes[source.name] = list(source.values.shape[1:])
        return cls(numeric, categories, shapes, _centre(lead), config.directions, config.summaries)


def _classes(store: Store, sets: Sets, column: str) -> list[str]:
    counts: Counter[str] = Counter()
    for set_name, surveys in sets.items():
        for source in store.serving(set_name):
            if column in source.columns:
                rows = source.rows(surveys["survey_id"])
                found = pc.value_counts(source.index[column].take(rows[rows >= 0]).drop_null())
                counts.update({item["values"]: item["counts"] for item in found.to_pylist()})
    return sorted(sorted(counts, key=lambda level: (-counts[level], level))[:MOST_LEVELS])


def _centre(surveys: pa.Table) -> list[float]:
    """The mean longitude, which is right across the antimeridian too, and the mean latitude."""
    direction = np.exp(1j * np.radians(surveys["lon"].to_numpy())).mean()
    return [float(np.angle(direction, deg=True)), float(surveys["lat"].to_numpy().mean())]
