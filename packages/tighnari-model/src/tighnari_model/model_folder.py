"""A model folder: where its files lie, and what its manifest says."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from geolabel.support.errors import InputError, naming
from geolabel.support.options import FilePath

from tighnari_model.config import Config, Runtime, overlay
from tighnari_model.data import surveys
from tighnari_model.data.schema import Schema, Sets
from tighnari_model.folders import read_manifest


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    manifest: dict[str, Any]
    runtime: Runtime = field(default_factory=Runtime)

    @classmethod
    def open(cls, path: FilePath) -> "ModelFolder":
        """A finished model."""
        model = cls(Path(path), read_manifest(Path(path), "model"))
        if not model.finished:
            raise InputError(f"{path}: its training has not finished; run the same train command again")
        return model

    @property
    def finished(self) -> bool:
        return "decoder" in self.manifest

    @cached_property
    def config(self) -> Config:
        return replace(overlay(Config(), self.manifest["config"]), runtime=self.runtime)

    @cached_property
    def schema(self) -> Schema:
        return Schema(**self.manifest["schema"])

    def surveys(self, name: str) -> Path | None:
        """geolabel's table of the `pa`, `po` or `vote-po` surveys, if the model has them."""
        return self.path / f"{name}.parquet" if name in self.manifest["surveys"] else None

    @cached_property
    def sets(self) -> Sets:
        """The training surveys. The first set, which is PA if there is any, has the folds."""
        with naming(self.path, OSError, pa.ArrowException):
            return {name: surveys.read(path) for name in ("pa", "po") if (path := self.surveys(name))}

    @property
    def lead(self) -> pa.Table:
        return next(iter(self.sets.values()))

    @cached_property
    def vocabulary(self) -> pa.Array:
        with naming(self.path, OSError, pa.ArrowException):
            return surveys.read(self.path / "species.parquet")["species"].combine_chunks()

    @property
    def experts(self) -> dict[str, int]:
        """The number of networks of each expert. Network i has fold i held out."""
        config, has = self.config, self.manifest["surveys"]
        scheme = config.training.scheme
        near = "pa" in has and scheme in ("experts", "pa")
        far = "po" in has and scheme != "pa"
        counts = {"near": config.near.models * near, "far": config.far.models * far}
        return {name: min(count, config.geography.folds) for name, count in counts.items() if count}

    @property
    def uses_neighbors(self) -> bool:
        """Whether a network takes the neighbours' labels as an input."""
        return "near" in self.experts and self.config.near.neighbors

    def network(self, expert: str, fold: int) -> Path:
        return self.path / f"{expert}-{fold}.safetensors"

    @property
    def work(self) -> Path:
        """Files that only unfinished training needs."""
        return self.path / "work"

    def fold(self, fold: int) -> Path:
        """The folder of what geolabel found for a fold's surveys."""
        return self.work / f"fold-{fold}"
