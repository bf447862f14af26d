"""The one table type, and its digest."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
lazy import geopandas
lazy import pandas
lazy from scipy.sparse import csr_array

from geolabel.io import writers
from geolabel.labels import Labels, flatten
from geolabel.support.errors import InputError
from geolabel.support.options import FilePath


class Surveys:
    """A survey table: one row per survey, sorted by `survey_id`. Every function returns one and takes one.

    Attributes:
        summary: What was read, dropped and done, as lines of text.
        provenance: The command, its parameters and its inputs' digests, as kept in Parquet files.

    >>> import geolabel, polars as pl
    >>> records = pl.DataFrame({"plot": [1, 1, 2], "lon": 8.0, "lat": 47.0, "species": ["oak", "ash", "oak"]})
    >>> matrix, vocabulary = geolabel.convert(records).to_sparse()
    >>> matrix.toarray().tolist(), vocabulary
    ([[1, 1], [0, 1]], ['ash', 'oak'])
    """

    def __init__(
        self, table: pl.DataFrame | Path, provenance: dict[str, Any] | None = None, summary: Sequence[str] = ()
    ) -> None:
        self._table, self._written = table, _stamp(table)
        self.provenance = provenance or {}
        self.summary = list(summary)

    @cached_property
    def table(self) -> pl.DataFrame:
        """The rows. A large result that was streamed to Parquet is loaded on first use."""
        if _stamp(self._table) != self._written:
            raise InputError(f"{self._table}: it has changed since this result was written to it")
        return pl.read_parquet(self._table, glob=False) if isinstance(self._table, Path) else self._table

    @cached_property
    def digest(self) -> str:
        """A fingerprint of the ids, coordinates and species."""
        return digest([self.table])

    @property
    def coordinates(self) -> np.ndarray:
        """Longitude and latitude, of shape (surveys, 2): the `X` of `VoteClassifier` and `BlockKFold`."""
        return self.table.select("lon", "lat").to_numpy()

    def to_sparse(self) -> tuple[csr_array, list[Any]]:
        """A 0/1 matrix with a row per survey, and the sorted species that name its columns."""
        labels = Labels.of(self.table)
        return labels.matrix(), labels.vocabulary.to_list()

    def to_pandas(self) -> pandas.DataFrame:
        """The rows as a pandas frame."""
        return self.table.to_pandas()

    def to_geopandas(self) -> geopandas.GeoDataFrame:
        """The rows as WGS84 points."""
        return writers.geo_frame(self.table)

    def write(self, path: FilePath) -> None:
        """Save as `.parquet`, `.csv`, `.gpkg` or `.geojson`, whole or not at all."""
        writers.write([self.table], path, self.provenance)

    def __len__(self) -> int:
        return self.table.height

    def __repr__(self) -> str:
        return "\n".join([*self.summary, repr(self.table)])


def _stamp(table: pl.DataFrame | Path) -> tuple[int, int] | None:
    return (table.stat().st_ino, table.stat().st_mtime_ns) if isinstance(table, Path) and table.exists() else None


def digest(chunks: Iterable[pl.DataFrame]) -> str:
    """A fingerprint of a survey table that does not depend on how it is cut into chunks."""
    hashes: dict[str, Any] = {}
    for chunk in chunks:
        columns: dict[str, pl.Series] = {
            name: chunk[name] for name in ("survey_id", "lon", "lat") if name in chunk.columns
        }
        if "species" in chunk.columns:
            columns |= {"lengths": chunk["species"].list.len(), "species": flatten(chunk["species"])}
        for name, column in columns.items():
            text = column.dtype == pl.String
            data = (column + "\0").str.join("").item().encode() if text else column.to_numpy().data
            hashes.setdefault(name, hashlib.sha256()).update(data)
    return hashlib.sha256(b"".join(part.digest() for part in hashes.values())).hexdigest()[:32]


def provenance(command: str, parameters: dict[str, Any], **digests: str) -> dict[str, Any]:
    """What a Parquet file says of its origin."""
    return {"command": command, "parameters": parameters, "inputs": digests}


def deliver(
    chunks: Iterable[pl.DataFrame],
    origin: dict[str, Any],
    summary: Sequence[str],
    output: FilePath | None,
    shapes: writers.Shapes | None = None,
) -> Surveys:
    """Turn consecutive chunks into a result. For a Parquet `output`, only a few chunks are held at a time."""
    if output is not None and Path(output).suffix.lower() == ".parquet":
        first, second = next(chunks := iter(chunks)), next(chunks, None)
        if second is not None:
            writers.write(chain([first, second], chunks), output, origin)
            return Surveys(Path(output).resolve(), origin, summary)
        chunks = [first]
    table = pl.concat(chunks)
    if output is not None:
        writers.write([table], output, origin, shapes)
    return Surveys(table, origin, summary)


def year_span(table: pl.DataFrame) -> tuple[int, int] | None:
    """The first and last year, if any is known."""
    if "year" not in table.columns or table["year"].is_null().all():
        return None
    return table.select(first=pl.col("year").min(), last=pl.col("year").max()).row(0)
