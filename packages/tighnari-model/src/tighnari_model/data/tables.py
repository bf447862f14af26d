"""geolabel's Parquet as Arrow tables and arrays of rows, which a bare GPU image can read."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from geolabel.support.errors import naming


def read_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    """A Parquet file."""
    with naming(path, OSError, pa.ArrowException), pq.ParquetFile(path) as file:
        return file.read(columns)


def positions(keys: pa.Array | pa.ChunkedArray, known: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Where each key stands in `known`, or -1. Keys of different types are compared as text."""
    if keys.type != known.type:
        keys, known = keys.cast(pa.large_string()), known.cast(pa.large_string())
    return pc.index_in(keys, known).fill_null(-1).to_numpy().astype(np.int64)


def thin(rows: np.ndarray, most: int) -> np.ndarray:
    """An even sample of no more than `most` rows."""
    return rows[:: len(rows) // most + 1]


def split(table: pa.Table, fold: int) -> tuple[np.ndarray, np.ndarray]:
    """The training and validation rows of a fold, in the output of `geolabel folds`."""
    held_out, buffers = table["fold"].to_numpy() == fold, table["buffer_of"].combine_chunks()
    train = ~held_out
    train[pc.list_parent_indices(buffers).to_numpy()[buffers.flatten().to_numpy() == fold]] = False
    return np.flatnonzero(train), np.flatnonzero(held_out)
