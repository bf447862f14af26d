"""Species lists as a sparse matrix, in NumPy alone, so that training runs on a bare GPU image."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tighnari_model.data.tables import positions

if TYPE_CHECKING:
    from scipy.sparse import csr_array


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
    def empty(cls, rows: int) -> "Sparse":
        return cls(np.zeros(rows + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))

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

    def matrix(self, width: int) -> "csr_array":
        from scipy.sparse import csr_array

        return csr_array((self.values, self.columns, self.offsets), (len(self.offsets) - 1, width))

    def frequencies(self, width: int) -> np.ndarray:
        """The share of the rows that hold each species."""
        return np.bincount(self.columns, minlength=width) / (len(self.offsets) - 1)


def vocabulary_of(tables: list[pa.Table]) -> pa.Array:
    """The sorted union of the tables' species: text, if their types differ."""
    parts = [pc.unique(pc.list_flatten(table["species"])) for table in tables]
    if len({part.type for part in parts}) > 1:
        parts = [part.cast(pa.large_string()) for part in parts]
    return pc.unique(pa.concat_arrays(parts)).sort()
