"""Species lists as integer arrays, and back."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
lazy from scipy.sparse import csr_array, csr_matrix

from geolabel.support.errors import InputError


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where each of a row of lists starts, and where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The concatenation of `range(start, start + length)` for each pair."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def run_starts(*columns: np.ndarray) -> np.ndarray:
    """A mask of the rows that differ from the row before."""
    new = np.zeros(len(columns[0]), bool)
    new[:1] = True
    for column in columns:
        new[1:] |= column[1:] != column[:-1]
    return new


def list_column(name: str, offsets: np.ndarray, values: pl.Series | np.ndarray) -> pl.Series:
    """A list column over `values`, without a copy."""
    items = pl.Series(values).rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    return pl.Series(name, pa.LargeListArray.from_arrays(pl.Series(offsets).to_arrow(), items))


def flatten(lists: pl.Series) -> pl.Series:
    """All items of a list column."""
    return lists.explode(empty_as_null=False, keep_nulls=False)


def comparable(a: pl.Series, b: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Two columns of keys, or of lists of them, in one type: text, if their types differ."""
    text = pl.List(pl.String) if a.dtype == pl.List else pl.String
    return (a, b) if a.dtype == b.dtype else (a.cast(text), b.cast(text))


def positions(keys: pl.Series, known: pl.Series) -> pl.Series:
    """Where each key stands among the distinct `known`, or null."""
    keys, known = comparable(keys, known)
    return keys.replace_strict(known, pl.Series(np.arange(len(known), dtype=np.int32)), default=None).cast(pl.Int32)


@dataclass(frozen=True)
class Labels:
    """Survey i holds `vocabulary[codes[offsets[i]:offsets[i + 1]]]`. The vocabulary is sorted."""

    offsets: np.ndarray
    codes: np.ndarray
    vocabulary: pl.Series

    @classmethod
    def of(cls, table: pl.DataFrame) -> Labels:
        """The labels in a survey table's `species` column."""
        if "species" not in table.columns:
            raise InputError("the table has no species")
        keys = flatten(table["species"])
        offsets = offsets_of(table["species"].list.len().to_numpy())
        values = keys.to_numpy() if keys.dtype == pl.Int64 and len(keys) else None
        if values is not None and values.min() >= 0 and values.max() < 1 << 22:
            seen = np.bincount(values) > 0  # small integers need no hashing
            codes = (np.cumsum(seen, dtype=np.int32) - 1)[values]
            return cls(offsets, codes, pl.Series("species", np.flatnonzero(seen)))
        vocabulary = keys.unique().sort()
        return cls(offsets, positions(keys, vocabulary).to_numpy(writable=True), vocabulary)

    @classmethod
    def from_mask(cls, mask: np.ndarray, vocabulary: pl.Series) -> Labels:
        """The labels in a boolean matrix of shape (survey, species)."""
        return cls(offsets_of(mask.sum(axis=1)), np.flatnonzero(mask) % mask.shape[1], vocabulary)

    def column(self) -> pl.Series:
        """The `species` column again."""
        if self.vocabulary.dtype == pl.Int64:
            return list_column("species", self.offsets, self.vocabulary.to_numpy().take(self.codes))
        return list_column("species", self.offsets, self.vocabulary.gather(self.codes))

    def frequencies(self) -> np.ndarray:
        """The number of surveys that hold each species."""
        return np.bincount(self.codes, minlength=len(self.vocabulary))

    def matrix(self) -> csr_array:
        """A sparse matrix of ones, with a row per survey and a column per species."""
        shape = (len(self.offsets) - 1, len(self.vocabulary))
        # csr_matrix narrows the indices to 32 bits where they fit, which scikit-learn requires.
        return csr_array(csr_matrix((np.ones(len(self.codes), np.int32), self.codes, self.offsets), shape))
