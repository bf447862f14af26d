"""A source on its way into a store."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import geolabel
import numpy as np
import polars as pl
from geolabel.support.errors import InputError, name_of
from geolabel.support.options import ReadOptions

from tighnari_model.ingest.arguments import as_list, labelled


@dataclass
class Pending:
    """`index` has `survey_id`, any coordinates, and a table's columns.

    An array has either its `values`, or `files` that gives the paths for a row. `stamp` changes when they do.
    """

    name: str
    set: str | None
    index: pl.DataFrame
    values: np.ndarray | None = None
    files: Callable[[int], list[str]] | None = None
    stamp: str = ""
    nodata: float | None = None
    bands: list[str] | None = None
    without_file: list[str] = field(default_factory=list)
    """The ids of surveys that should have had a file."""

    @property
    def is_table(self) -> bool:
        return self.values is None and self.files is None

    def fingerprint(self) -> str:
        """Differs whenever the packed result would. Models record it, so it must not change between releases."""
        heading = (self.set, self.is_table or self.name, self.stamp, self.nodata, self.index.schema)
        digest = hashlib.sha256(repr(heading).encode())
        for column in self.index:
            if column.dtype == pl.String:
                digest.update((column.fill_null("") + "\0").str.join("").item().encode())
            else:
                digest.update(np.ascontiguousarray(column.to_numpy()).data)
        if self.values is not None:
            digest.update(repr(self.values.shape).encode())
            digest.update(np.ascontiguousarray(self.values).data)
        return digest.hexdigest()[:20]


def feature_tables(
    features: Any, categorical: Any, options: ReadOptions, *, needed: Collection[str] = ()
) -> list[Pending]:
    """The tables that `--features` gives. A column that a model has `needed` is never taken for a label."""
    codes = {name.casefold() for name in as_list(categorical)}
    tables = []
    for set_name, source in labelled(features):
        index = geolabel.read_predictors(
            source, is_categorical=lambda name: name.casefold() in codes, keep=needed, **options
        )
        tables.append(Pending(Path(name_of(source)).name, set_name, index))
    return tables


def distinct_ids(written: pl.Series) -> pl.Series:
    """Ids as geolabel types them. One that appears twice is refused."""
    ids = geolabel.keys(written).alias("survey_id")
    if len(repeated := ids.filter(ids.is_duplicated())):
        raise InputError(f"survey {repeated[0]} appears twice; if sets reuse ids, give each its own source")
    return ids
