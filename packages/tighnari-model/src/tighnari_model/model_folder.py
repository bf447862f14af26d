"""A model folder: where its files lie, and what its manifest says."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from geolabel.support.errors import InputError
from geolabel.support.options import FilePath

from tighnari_model.config import Config, RuntimeSettings, overlay
from tighnari_model.data.labels import Sparse
from tighnari_model.data.schema import Schema, Sets
from tighnari_model.data.tables import read_table, split
from tighnari_model.folders import read_manifest
from tighnari_model.plan import Plan


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    manifest: dict[str, Any]
    runtime: RuntimeSettings = field(default_factory=RuntimeSettings)

    @classmethod
    def open(cls, path: FilePath) -> "ModelFolder":
        """A finished model."""
        folder = cls(Path(path), read_manifest(Path(path), "model"))
        if not folder.finished:
            raise InputError(f"{path}: its training has not finished; run the same train command again")
        return folder

    @property
    def finished(self) -> bool:
        return self.manifest["finished"]

    @property
    def seed(self) -> int:
        return self.manifest["request"]["seed"]

    @cached_property
    def config(self) -> Config:
        return replace(overlay(Config(), self.manifest["config"]), runtime=self.runtime)

    @cached_property
    def schema(self) -> Schema:
        return Schema(**self.manifest["schema"])

    @cached_property
    def plan(self) -> Plan:
        return Plan.of(self.config, self.manifest["surveys"])

    def surveys(self, name: str) -> Path | None:
        """geolabel's table of the `pa`, `po` or `vote-po` surveys, if the model has them."""
        return self.path / f"{name}.parquet" if name in self.manifest["surveys"] else None

    @cached_property
    def sets(self) -> Sets:
        """The training surveys: PA and then PO. Their rows are numbered through both."""
        return {name: read_table(path) for name in ("pa", "po") if (path := self.surveys(name))}

    @property
    def lead_name(self) -> str:
        """The set that has the folds: PA, if there is any."""
        return "pa" if self.surveys("pa") else "po"

    @property
    def lead(self) -> pa.Table:
        return self.sets[self.lead_name]

    def training_rows(self, set_name: str, fold: int | None) -> np.ndarray:
        """The rows of a set that may be learnt from while a fold is held out if one is."""
        if set_name == self.lead_name:
            return np.arange(len(self.lead)) if fold is None else split(self.lead, fold)[0]
        return len(self.lead) + np.arange(len(self.sets[set_name]))

    @cached_property
    def vocabulary(self) -> pa.Array:
        return read_table(self.path / "species.parquet")["species"].combine_chunks()

    @cached_property
    def lead_labels(self) -> Sparse:
        return Sparse.of(self.lead, self.vocabulary)

    def network(self, expert: str, fold: int) -> Path:
        return self.path / f"{expert}-{fold}.safetensors"

    @property
    def work(self) -> Path:
        """Files that only unfinished training needs."""
        return self.path / "work"

    def training_neighbors(self, fold: int) -> Path:
        """The neighbours' labels of every PA survey, among a fold's training surveys."""
        return self.work / f"fold-{fold}" / "training-neighbors.parquet"
