"""The inputs that a model takes."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from geolabel.support.errors import InputError

from tighnari_model.config import TableSettings
from tighnari_model.data.store import Store

_MANY_CLASSES, _MOST_CLASSES = 100, 2000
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
    bands: dict[str, list[str]] = field(default_factory=dict)
    """The names of the bands, for the arrays that have them."""
    encoded: int = 0
    """How many columns a frozen backbone adds to the image's summaries."""
    embeds_flags: bool = False
    """Whether networks embed classes and gaps as they do numbers, as in format version 1."""

    @property
    def columns(self) -> list[str]:
        return [*self.numeric, *self.categories]

    @property
    def position(self) -> slice:
        """The table's columns that say where a survey lies."""
        return slice(len(self.columns), len(self.columns) + self.directions)

    @property
    def has_table(self) -> bool:
        return bool(self.columns or self.directions or self.encoded or (self.summaries and self.shapes))

    @classmethod
    def infer(cls, store: Store, sets: Sets, config: TableSettings) -> "Schema":
        """The columns that the first set has, and the arrays that any has."""
        lead_name, lead = next(iter(sets.items()))
        numeric, categories, spelt = [], {}, set()
        for source in store.serving(lead_name):
            if not (source.rows(lead["survey_id"]) >= 0).any():
                continue
            for name in [name for name in source.columns if name.casefold() not in spelt]:
                if pa.types.is_floating(source.index[name].type):
                    numeric.append(name)
                else:
                    categories[name] = _classes(store, sets, name)
            spelt |= {name.casefold() for name in source.columns}
        shapes: dict[str, list[int]] = {}
        bands: dict[str, list[str]] = {}
        for set_name, surveys in sets.items():
            for source in store.serving(set_name):
                if source.kind == "array" and (source.rows(surveys["survey_id"]) >= 0).any():
                    shapes[source.name] = list(source.values.shape[1:])
                    if source.bands:
                        bands.setdefault(source.name, source.bands)
        return cls(numeric, categories, shapes, _centre(lead), config.directions, config.summaries, bands)


def _classes(store: Store, sets: Sets, name: str) -> list[str]:
    """A column's classes, each in its first spelling. Among many, one that a single survey has teaches nothing."""
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for set_name, surveys in sets.items():
        for source in store.serving(set_name):
            if (column := source.column(name)) is not None:
                rows = source.rows(surveys["survey_id"])
                found = pc.value_counts(column.take(rows[rows >= 0]).drop_null().cast(pa.large_string()))
                for item in found.to_pylist():
                    counts[spellings.setdefault(item["values"].lower(), item["values"])] += item["counts"]
    classes = sorted(level for level, count in counts.items() if count > 1 or len(counts) <= _MANY_CLASSES)
    if len(classes) > _MOST_CLASSES:
        raise InputError(
            f"{name} has {len(classes):,} classes, over the limit of {_MOST_CLASSES:,}: group or drop them"
        )
    return classes


def _centre(surveys: pa.Table) -> list[float]:
    """The mean longitude, which is right across the antimeridian too, and the mean latitude."""
    direction = np.exp(1j * np.radians(surveys["lon"].to_numpy())).mean()
    return [float(np.angle(direction, deg=True)), float(surveys["lat"].to_numpy().mean())]
