"""Aggregation's steps, which one machine and a cluster share, and their run on one machine."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import polars as pl

from geolabel.aggregation.kernels import PRIMARY, warm_up
from geolabel.aggregation.patches import Patch, PatchIndex
from geolabel.io.grouping import in_order
from geolabel.labels import Labels
from geolabel.reading import Reader
from geolabel.support.errors import InputError
from geolabel.support.options import ReadOptions, Source, Strategy
from geolabel.support.parallel import together
from geolabel.surveys import year_span

OWN_COLUMNS = ("survey_id", "lon", "lat", "year", "uncertainty_m")


def check_records(columns: list[str], patch: Patch) -> None:
    """Refuse records that cannot be aggregated as asked."""
    if "n_merged" in columns:
        raise InputError("these records are already aggregated (they have n_merged); give the raw ones")
    if patch.max_year_gap is not None and "year" not in columns:
        raise InputError("max_year_gap needs a year or date column")


def reserved(labels: Labels, strategy: Strategy, rare: np.ndarray) -> np.ndarray:
    """Which surveys are primaries even when absorbed. `rare` is a mask over the vocabulary."""
    always = np.full(len(labels.offsets) - 1, strategy == "loose")
    if strategy == "balanced":
        always[np.searchsorted(labels.offsets, np.flatnonzero(rare[labels.codes]), "right") - 1] = True
    return always


def merged_rows(table: pl.DataFrame, index: PatchIndex, primaries: np.ndarray) -> Iterator[pl.DataFrame]:
    """Chunks of the result's rows."""
    own = table.select(name for name in OWN_COLUMNS if name in table.columns)
    for rows, species, merged in index.unions(primaries):
        yield in_order(own[rows].with_columns(species, merged))


def member_rows(table: pl.DataFrame, index: PatchIndex, primaries: np.ndarray) -> Iterator[pl.DataFrame]:
    """Chunks of the pairs of a primary and a survey in its patch."""
    ids = table["survey_id"]
    for primary, member in index.members(primaries):
        yield pl.DataFrame({"primary_id": ids.gather(primary), "survey_id": ids.gather(member)})


class Merger(Protocol):
    """Aggregation's steps, on one machine or many."""

    summary: list[str]
    digest: str
    years: tuple[int, int] | None

    def choose(self, strategy: Strategy, rare_below: int) -> int:
        """Settle the primaries, and count them."""

    def unions(self) -> Iterator[pl.DataFrame]: ...

    def members(self) -> Iterator[pl.DataFrame]: ...


class InMemory:
    """The steps of `Merger`, on one machine."""

    def __init__(self, records: Source, options: ReadOptions, patch: Patch, threads: int | None) -> None:
        with Reader(options) as reader:
            surveys, _ = together([lambda: reader.read(records, "mergeable"), warm_up], threads)
        self.table, self.summary, self.years = surveys.table, surveys.summary, year_span(surveys.table)
        check_records(self.table.columns, patch)
        steps = [
            lambda: PatchIndex(self.table, *patch.plane(self.table, threads), patch, threads),
            lambda: (Labels.of(self.table), surveys.digest),
        ]
        self.index, (self.labels, self.digest) = together(steps, threads)

    def choose(self, strategy: Strategy, rare_below: int) -> int:
        always = reserved(self.labels, strategy, self.labels.frequencies() < rare_below)
        state = np.full(len(always), PRIMARY, np.uint8)
        steps = [lambda: self.index.gather(self.labels)]
        if not always.all():
            steps.insert(0, lambda: self.index.choose(state, always))
        together(steps, self.index.threads)
        self.primaries = np.flatnonzero(state == PRIMARY)
        return len(self.primaries)

    def unions(self) -> Iterator[pl.DataFrame]:
        return merged_rows(self.table, self.index, self.primaries)

    def members(self) -> Iterator[pl.DataFrame]:
        return member_rows(self.table, self.index, self.primaries)
