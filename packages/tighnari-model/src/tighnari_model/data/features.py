"""Looking up a model's inputs for a list of surveys."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from geolabel.support.errors import InputError, listing
from geolabel.support.parallel import slices

from tighnari_model.data.schema import Schema, Sets
from tighnari_model.data.store import Source, Store, modality_of
from tighnari_model.data.summaries import summarise
from tighnari_model.data.tables import positions

Found = list[tuple[Source, np.ndarray]]
"""The sources that serve a set, best first, each with its row for every survey of the set, or -1."""


@dataclass(frozen=True)
class Gathered:
    """One array for all surveys, left where it lies: survey i is row `rows[i]` of `sources[which[i]]`."""

    shape: list[int]
    sources: list[Source]
    which: np.ndarray
    rows: np.ndarray

    @cached_property
    def present(self) -> np.ndarray:
        return self.which >= 0

    @cached_property
    def _one_nodata(self) -> bool:
        """Whether the sources mark gaps alike. If not, `take` brings them all to NaN."""
        return len({source.nodata for source in self.sources}) == 1

    @cached_property
    def nodata(self) -> float | None:
        return self.sources[0].nodata if self._one_nodata else None

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*(source.values for source in self.sources)) if self._one_nodata else np.dtype("float32")

    def take(self, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The arrays of `rows`. Those that are not `present` are zeros, and must be masked."""
        out = np.empty((len(rows), *self.shape), self.dtype) if out is None else out
        which = self.which[rows]
        out[which < 0] = 0
        for number, source in enumerate(self.sources):
            own = which == number
            if own.all() and source.values.dtype == self.dtype and source.nodata == self.nodata:
                np.take(source.values, self.rows[rows], axis=0, out=out, mode="clip")
            elif own.any():
                values = source.values[self.rows[rows[own]]]
                if source.nodata != self.nodata:
                    values = np.where(values == source.nodata, np.nan, values)
                out[own] = values
        return out

    def floats(self, values: torch.Tensor) -> torch.Tensor:
        """Values as float32, with NaN for no-data."""
        values = values.float()
        return values if self.nodata is None else values.masked_fill(values == self.nodata, torch.nan)


@dataclass(frozen=True)
class Features:
    """Surveys' raw inputs: a float32 `table` with NaN for gaps, and `arrays` by name."""

    schema: Schema
    table: np.ndarray
    arrays: dict[str, Gathered]

    @classmethod
    def of(cls, store: Store, sets: Sets, schema: Schema) -> "Features":
        found = {name: _find(store, name, surveys) for name, surveys in sets.items()}
        arrays = {name: _gather(name, shape, found, sets) for name, shape in schema.shapes.items()}
        table = np.vstack([_table(schema, found[name], surveys) for name, surveys in sets.items()])
        if schema.summaries and arrays:
            table = np.hstack([table, *(_summaries(name, array) for name, array in arrays.items())])
        return cls(schema, table, arrays)

    def take(self, rows: np.ndarray) -> "Features":
        arrays = {name: replace(own, which=own.which[rows], rows=own.rows[rows]) for name, own in self.arrays.items()}
        return Features(self.schema, self.table[rows], arrays)

    def __len__(self) -> int:
        return len(self.table)


def _find(store: Store, set_name: str, surveys: pa.Table) -> Found:
    ids = surveys["survey_id"]
    found = [(source, source.rows(ids)) for source in store.serving(set_name)]
    lacking = np.ones(len(ids), bool)
    for _, rows in found:
        lacking &= rows < 0
    if lacking.any():
        examples = listing(ids.filter(lacking)[:5].to_pylist())
        raise InputError(f"{store.folder}: it has nothing for {lacking.sum():,} surveys of set {set_name}: {examples}")
    return found


def _table(schema: Schema, found: Found, surveys: pa.Table) -> np.ndarray:
    column_of = {name: number for number, name in enumerate(schema.columns)}
    table = np.full((len(surveys), len(column_of) + schema.directions), np.nan, np.float32)
    for source, rows in reversed(found):
        for name in column_of.keys() & source.columns:
            values: Any = source.index[name].take(rows[rows >= 0])
            if name in schema.categories:
                values = positions(values, pa.array(schema.categories[name], pa.large_string()))
            elif not pa.types.is_floating(values.type):
                raise InputError(f"column {name!r} of {source.name} holds categories, but the model has it as numbers")
            table[rows >= 0, column_of[name]] = values
    table[:, schema.position] = _position(schema, surveys)
    return table


def _position(schema: Schema, surveys: pa.Table) -> np.ndarray:
    """Position along several compass directions, so that boundaries need not follow a meridian or a parallel."""
    centre_lon, centre_lat = schema.centre
    east = ((surveys["lon"].to_numpy() - centre_lon + 180) % 360 - 180) * np.cos(np.radians(centre_lat))
    north = surveys["lat"].to_numpy() - centre_lat
    angles = np.linspace(0, np.pi, schema.directions, endpoint=False)
    return np.outer(east, np.cos(angles)) + np.outer(north, np.sin(angles))


def _gather(name: str, shape: list[int], found: dict[str, Found], sets: Sets) -> Gathered:
    sources: list[Source] = []
    parts = []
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
    return Gathered(shape, sources, *np.hstack(parts))


def _summaries(name: str, array: Gathered) -> np.ndarray:
    parts = []
    for part in slices(len(array.rows), 512):
        values = array.floats(torch.from_numpy(array.take(np.arange(part.start, part.stop))))
        parts.append(summarise(values, modality_of(name)))
    return np.where(array.present[:, None], torch.cat(parts).numpy(), np.float32("nan"))
