"""geolabel's Parquet as plain arrays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq


def positions(keys: pa.Array | pa.ChunkedArray, known: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Where each key stands in `known`, or -1. Keys of different types are compared as text."""
    if keys.type != known.type:
        keys, known = keys.cast(pa.large_string()), known.cast(pa.large_string())
    return pc.index_in(keys, known).fill_null(-1).to_numpy().astype(np.int64)


@dataclass(frozen=True)
class Sparse:
    """Rows of a matrix with a column per species. Row i is entries `offsets[i]` to `offsets[i + 1]`."""

    offsets: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, table: pa.Table, vocabulary: pa.Array, values: str | None = None) -> "Sparse":
        """A table's `species`, with ones or with the parallel list `values`."""
        offsets = np.concatenate([[0], np.cumsum(pc.list_value_length(table["species"]).to_numpy())])
        columns = positions(pc.list_flatten(table["species"]), vocabulary).astype(np.int32)
        weights = pc.list_flatten(table[values]).to_numpy() if values else np.ones(len(columns), np.float32)
        return cls(offsets.astype(np.int64), columns, weights.astype(np.float32))

    @classmethod
    def stack(cls, parts: list["Sparse"]) -> "Sparse":
        lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        return cls(
            np.cumsum(lengths), np.concatenate([p.columns for p in parts]), np.concatenate([p.values for p in parts])
        )

    def entries(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each entry of `rows`: its position among them, its column and its value."""
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        owner = np.repeat(np.arange(len(rows)), lengths)
        at = np.arange(len(owner)) + (self.offsets[rows] - (np.cumsum(lengths) - lengths))[owner]
        return owner, self.columns[at], self.values[at]

    def dense(self, rows: np.ndarray, width: int) -> np.ndarray:
        matrix = np.zeros((len(rows), width), np.float32)
        owner, columns, values = self.entries(rows)
        matrix[owner, columns] = values
        return matrix


def read_sparse(path: Path, vocabulary: pa.Array, values: str | None = None) -> Sparse:
    """The species in one of geolabel's files."""
    return Sparse.of(read(path, ["species", *([values] if values else [])]), vocabulary, values)


def read(path: Path, columns: list[str] | None = None) -> pa.Table:
    """A Parquet file."""
    with pq.ParquetFile(path) as file:
        return file.read(columns)


def vocabulary_of(tables: list[pa.Table]) -> pa.Array:
    """The sorted union of the tables' species: text, if their types differ."""
    parts = [pc.unique(pc.list_flatten(table["species"])) for table in tables]
    if len({part.type for part in parts}) > 1:
        parts = [part.cast(pa.large_string()) for part in parts]
    return pc.unique(pa.concat_arrays(parts)).sort()


def thin(rows: np.ndarray, most: int) -> np.ndarray:
    """An even sample of no more than `most` rows."""
    return rows[:: len(rows) // most + 1]


def split(table: pa.Table, fold: int) -> tuple[np.ndarray, np.ndarray]:
    """The training and validation rows of a fold, in the output of `geolabel folds`."""
    held_out, buffers = table["fold"].to_numpy() == fold, table["buffer_of"].combine_chunks()
    train = ~held_out
    train[pc.list_parent_indices(buffers).to_numpy()[buffers.flatten().to_numpy() == fold]] = False
    return np.flatnonzero(train), np.flatnonzero(held_out)
