"""Looking up a model's inputs for a list of surveys."""

from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from geolabel.support.errors import InputError
from geolabel.support.parallel import slices

from tighnari_model.data.schema import Schema, Sets
from tighnari_model.data.store import IMAGE, Source, Store
from tighnari_model.data.surveys import positions


class Gathered:
    """One modality's arrays for all rows, left in the sources that hold them."""

    def __init__(self, shape: list[int], sources: list[Source], which: np.ndarray, rows: np.ndarray) -> None:
        self.shape, self.sources, self.which, self.rows = shape, sources, which, rows
        self.present = which >= 0
        self.dtype = np.result_type(*(source.values.dtype for source in sources) if sources else [np.float32])
        marks = {source.nodata for source in sources}
        self.nodata = marks.pop() if len(marks) == 1 else None
        if marks:  # sources that disagree on no-data are brought to NaN
            self.dtype = np.dtype(np.float32)

    def take(self, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The arrays of `rows`. Those that are not `present` are zeros, and must be masked."""
        out = np.empty((len(rows), *self.shape), self.dtype) if out is None else out
        which = self.which[rows]
        out[which < 0] = 0
        for number, source in enumerate(self.sources):
            mine = which == number
            if mine.all() and source.values.dtype == self.dtype and source.nodata == self.nodata:
                np.take(source.values, self.rows[rows], axis=0, out=out, mode="clip")
            elif mine.any():
                values = source.values[self.rows[rows[mine]]]
                out[mine] = (
                    values if source.nodata == self.nodata else np.where(values == source.nodata, np.nan, values)
                )
        return out

    def floats(self, values: torch.Tensor) -> torch.Tensor:
        """Values as float32, with NaN for no-data."""
        values = values.float()
        return values if self.nodata is None else values.masked_fill(values == self.nodata, torch.nan)


class Features:
    """The raw inputs of `sets`: a float32 `table` with NaN for gaps, and `arrays` by name."""

    def __init__(self, store: Store, sets: Sets, schema: Schema) -> None:
        self.schema = schema
        found = {name: [(s, s.rows(table["survey_id"])) for s in store.serving(name)] for name, table in sets.items()}
        for name, table in sets.items():
            lacking = np.flatnonzero(
                np.all([rows < 0 for _, rows in found[name]] or [np.ones(len(table), bool)], axis=0)
            )
            if len(lacking):
                examples = ", ".join(map(str, table["survey_id"].take(lacking[:5]).to_pylist()))
                raise InputError(
                    f"{store.folder}: it has nothing for {len(lacking):,} surveys of set {name}, such as {examples}"
                )
        self.arrays = {name: _gather(name, shape, found, sets, store) for name, shape in schema.shapes.items()}
        columns = [np.vstack([_table(schema, found[name], table) for name, table in sets.items()])]
        for name, array in self.arrays.items() if schema.summaries else ():
            parts = [np.arange(part.start, part.stop) for part in slices(len(array.rows), 512)]
            summaries = torch.cat(
                [_summarise(array.floats(torch.from_numpy(array.take(rows))), series=name != IMAGE) for rows in parts]
            )
            columns.append(np.where(array.present[:, None], summaries.numpy(), np.float32("nan")))
        self.table = np.hstack(columns) if len(columns) > 1 else columns[0]

    def __len__(self) -> int:
        return len(self.table)


def _table(schema: Schema, found: list[tuple[Source, np.ndarray]], surveys: pa.Table) -> np.ndarray:
    names = [*schema.numeric, *schema.categories]
    table = np.full((len(surveys), len(names) + schema.directions), np.nan, np.float32)
    for source, rows in reversed(found):
        for name in set(source.columns) & set(names):
            values: Any = source.index[name].take(rows[rows >= 0])
            if name in schema.categories:
                values = positions(values, pa.array(schema.categories[name], pa.large_string()))
            elif not pa.types.is_floating(values.type):
                raise InputError(f"column {name!r} of {source.name} holds categories, but the model has it as numbers")
            table[rows >= 0, names.index(name)] = values
    # Position along several compass directions, so that boundaries need not follow a meridian or a parallel.
    east = ((surveys["lon"].to_numpy() - schema.centre[0] + 180) % 360 - 180) * np.cos(np.radians(schema.centre[1]))
    north = surveys["lat"].to_numpy() - schema.centre[1]
    for number, angle in enumerate(np.linspace(0, np.pi, schema.directions, endpoint=False)):
        table[:, len(names) + number] = east * np.cos(angle) + north * np.sin(angle)
    return table


def _gather(
    name: str, shape: list[int], found: dict[str, list[tuple[Source, np.ndarray]]], sets: Sets, store: Store
) -> Gathered:
    sources: list[Source] = []
    parts = []
    for set_name, table in sets.items():
        which, at = np.full((2, len(table)), -1)
        for source, rows in reversed(found[set_name]):
            if source.kind == "array" and source.name == name:
                if list(source.values.shape[1:]) != shape:
                    raise InputError(
                        f"{store.folder}: {name} has the shape {source.values.shape[1:]}, not {tuple(shape)}"
                    )
                sources += [] if source in sources else [source]
                which[rows >= 0], at[rows >= 0] = sources.index(source), rows[rows >= 0]
        parts.append((which, at))
    return Gathered(shape, sources, *np.hstack(parts))


def _summarise(values: torch.Tensor, *, series: bool) -> torch.Tensor:
    """Statistics of (survey, channel, height, width) that a small model would need many surveys to learn.

    Each channel, and the normalised difference of each pair (as in NDVI), gives its level and spread. In a
    `series` they also give their profile along the shorter axis, usually the season, and channels along the longer.
    """
    pairs = [(values[:, a], values[:, b]) for a, b in combinations(range(min(values.shape[1], 6)), 2)]
    layers = torch.cat([values, *(((a - b) / (a.abs() + b.abs() + 1e-6))[:, None] for a, b in pairs)], dim=1)
    mean = layers.nanmean((2, 3))
    parts = [mean, (layers - mean[..., None, None]).square().nanmean((2, 3)).sqrt()]
    if series:
        short, long = (2, 3) if values.shape[2] <= values.shape[3] else (3, 2)
        for profile, most in (layers.nanmedian(long).values, 12), (values.nanmedian(short).values, 24):
            bins = profile.tensor_split(min(profile.shape[2], most), dim=2)
            parts += [part.nanmean(2) for part in bins]
    return torch.cat(parts, dim=1)
