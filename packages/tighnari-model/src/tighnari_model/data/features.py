"""Looking up a model's inputs for a list of surveys."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from geolabel.support.errors import InputError
from geolabel.support.parallel import report_progress, slices

from tighnari_model.data.bands import band_order
from tighnari_model.data.gathered import Gathered
from tighnari_model.data.schema import Schema, Sets
from tighnari_model.data.store import IMAGE, Source, Store, modality_of
from tighnari_model.data.summaries import summarise

Encode = Callable[[torch.Tensor], torch.Tensor]
Found = list[tuple[Source, np.ndarray]]
"""The sources that serve a set, best first, each with its row for every survey of the set, or -1."""


@dataclass(frozen=True)
class Features:
    """Surveys' raw inputs: a float32 `table` with NaN for gaps, and `arrays` by name."""

    schema: Schema
    table: np.ndarray
    arrays: dict[str, Gathered]
    summaries: dict[str, slice] = field(default_factory=dict)
    """The table's columns that summarise each array."""

    @classmethod
    def of(cls, store: Store, sets: Sets, schema: Schema, encode: Encode | None = None) -> "Features":
        """Without `encode`, any columns of a frozen backbone are gaps."""
        found = {name: [(own, own.rows(sets[name]["survey_id"])) for own in store.serving(name)] for name in sets}
        arrays = {name: _gather(name, schema, found, sets) for name in schema.shapes}
        parts = [np.vstack([_table(schema, found[name], surveys) for name, surveys in sets.items()])]
        summaries = {}
        for name, array in arrays.items():
            start = sum(part.shape[1] for part in parts)
            if schema.summaries:
                parts.append(_described(array, partial(summarise, modality=modality_of(name)), None))
            if schema.encoded and name == IMAGE:
                gaps = np.full((len(array.rows), schema.encoded), np.nan, np.float32)
                parts.append(gaps if encode is None else _described(array, encode, "Encoding the images"))
            summaries[name] = slice(start, sum(part.shape[1] for part in parts))
        return cls(schema, np.hstack(parts) if len(parts) > 1 else parts[0], arrays, summaries)

    def take(self, rows: np.ndarray) -> "Features":
        return replace(
            self, table=self.table[rows], arrays={name: own.subset(rows) for name, own in self.arrays.items()}
        )

    def with_arrays(self, names: list[str]) -> "Features":
        return replace(self, arrays={name: self.arrays[name] for name in names})

    def without_position(self) -> "Features":
        table = self.table.copy()
        table[:, self.schema.position] = np.nan
        return replace(self, table=table)

    @property
    def named(self) -> np.ndarray:
        """The table's numeric columns, and then its classes by number. A class that training never saw is -1."""
        return self.table[:, : len(self.schema.columns)]

    @property
    def has_predictors(self) -> np.ndarray:
        """A mask of the surveys that have anything but their position."""
        return np.any([np.isfinite(self.named).any(axis=1), *(own.present for own in self.arrays.values())], axis=0)

    def unseen_classes(self) -> dict[str, int]:
        """How many surveys have a class that training never saw, for each column in which any has."""
        counts = (self.named[:, len(self.schema.numeric) :] < 0).sum(axis=0).tolist()
        return {name: count for name, count in zip(self.schema.categories, counts, strict=True) if count}

    def __len__(self) -> int:
        return len(self.table)


def _table(schema: Schema, found: Found, surveys: pa.Table) -> np.ndarray:
    table = np.full((len(surveys), len(schema.columns) + schema.directions), np.nan, np.float32)
    for source, rows in reversed(found):
        supplied = np.flatnonzero(rows >= 0)
        for number, name in enumerate(schema.columns):
            column = source.column(name)
            if column is None:
                continue
            values = column.take(rows[supplied]).combine_chunks()
            if name in schema.categories:
                table[supplied, number] = _class_numbers(values, schema.categories[name])
            elif pa.types.is_floating(values.type):
                table[supplied, number] = values.to_numpy(zero_copy_only=False)
            else:
                raise InputError(f"column {name!r} of {source.name} holds categories, but the model has it as numbers")
    table[:, schema.position] = _position(schema, surveys)
    return table


def _class_numbers(values: pa.Array, classes: list[str]) -> np.ndarray:
    """Each value's place among the classes, in any case. It is -1 for an unknown class, and NaN for a gap."""
    number_of = {name.lower(): at for at, name in enumerate(classes)} | {name: at for at, name in enumerate(classes)}
    encoded = values.dictionary_encode()
    names = encoded.dictionary.cast(pa.large_string()).to_pylist()
    numbers = [number_of.get(name, number_of.get(name.lower(), -1)) for name in names]
    return np.array([*numbers, np.nan])[encoded.indices.fill_null(-1).to_numpy()]


def _position(schema: Schema, surveys: pa.Table) -> np.ndarray:
    """Position along several compass directions, so that boundaries need not follow a meridian or a parallel."""
    centre_lon, centre_lat = schema.centre
    east = ((surveys["lon"].to_numpy() - centre_lon + 180) % 360 - 180) * np.cos(np.radians(centre_lat))
    north = surveys["lat"].to_numpy() - centre_lat
    angles = np.linspace(0, np.pi, schema.directions, endpoint=False)
    return np.outer(east, np.cos(angles)) + np.outer(north, np.sin(angles))


def _gather(name: str, schema: Schema, found: dict[str, Found], sets: Sets) -> Gathered:
    sources: list[Source] = []
    parts, shape = [], schema.shapes[name]
    for set_name, surveys in sets.items():
        which, at = np.full((2, len(surveys)), -1)
        for source, rows in reversed(found[set_name]):
            if source.kind != "array" or source.name != name:
                continue
            if list(source.values.shape[1:]) != shape:
                raise InputError(f"{name} has the shape {source.values.shape[1:]}, but the model's is {tuple(shape)}")
            if source not in sources:
                sources.append(source)
            which[rows >= 0], at[rows >= 0] = sources.index(source), rows[rows >= 0]
        parts.append((which, at))
    which, at = np.hstack(parts)
    orders = [band_order(name, schema.bands.get(name), source.bands) for source in sources]
    return Gathered(shape, sources, which, at, orders)


def _described(array: Gathered, describe: Encode, task: str | None) -> np.ndarray:
    """Columns that describe each survey's array, with gaps for a survey that has none."""
    width = describe(torch.zeros(1, *array.shape)).shape[1]
    columns = np.full((len(array.rows), width), np.nan, np.float32)
    for part in slices(len(array.holders), 512) if len(array.holders) else []:
        rows = array.holders[part]
        columns[rows] = describe(array.floats(torch.from_numpy(array.take(rows)))).numpy()
        if task is not None:
            report_progress(task, part.stop, len(array.holders))
    return columns
