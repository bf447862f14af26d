"""A model folder: where its files lie, and what its manifest says."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch
from geolabel.support.errors import InputError
from geolabel.support.options import FilePath

from tighnari_model.config import Config, RuntimeSettings, overlay
from tighnari_model.data.labels import Sparse
from tighnari_model.data.schema import Schema, Sets
from tighnari_model.data.store import IMAGE
from tighnari_model.data.tables import read_table, split
from tighnari_model.folders import check_sound, read_manifest
from tighnari_model.nn.frozen import FrozenEncoder
from tighnari_model.plan import Plan

SAMPLED_SETS = ("pa", "po", "background")
Outlook = Literal["surveyed", "environment"]
"""How a model answers: for the time that was surveyed, with coordinates and votes, or from the environment alone."""
OUTLOOKS: dict[Outlook, str] = {"surveyed": "decoder", "environment": "environment_decoder"}
"""Where the manifest holds each outlook's decoder."""


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    manifest: dict[str, Any]
    runtime: RuntimeSettings = field(default_factory=RuntimeSettings)

    @classmethod
    def open(cls, path: FilePath) -> "ModelFolder":
        """A finished model whose files are as they were written."""
        folder = cls(Path(path), read_manifest(Path(path), "model"))
        if not folder.finished:
            raise InputError(f"{path}: its training has not finished; run the same train command again")
        folder.check_sound()
        return folder

    def check_sound(self) -> None:
        check_sound(self.path, self.manifest["files"], "model")

    @property
    def files(self) -> list[Path]:
        """What no output may replace."""
        tables = [*self.manifest["surveys"], "species", "validation", "held-out"]
        names = [*self.manifest["files"], *(f"{name}.parquet" for name in tables)]
        pages = ["metrics.csv", "species.csv", "report.html", "learning-curves.png"]
        return [self.path / name for name in names + pages]

    def needed_files(self) -> list[str]:
        """The names of the files that `train` writes, and that answers depend on."""
        tables = [
            *self.manifest["surveys"],
            "species",
            "predictors",
            "importance",
            *(f"scores-{own}" for own in OUTLOOKS),
        ]
        names = {f"{name}.parquet" for name in tables}
        return sorted(path.name for path in self.path.iterdir() if path.name in names or path.suffix == ".safetensors")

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

    def has_outlook(self, outlook: Outlook) -> bool:
        return OUTLOOKS[outlook] in self.manifest

    @property
    def usual_outlook(self) -> Outlook:
        return "surveyed" if self.has_outlook("surveyed") else "environment"

    def decoder(self, outlook: Outlook) -> dict[str, Any]:
        if not self.has_outlook(outlook):
            raise InputError(f"{self.path}: version 0.1 or ablate trained it, so it cannot do this; train it again")
        return self.manifest[OUTLOOKS[outlook]]

    def scores_path(self, outlook: Outlook) -> Path:
        return self.path / f"scores-{outlook}.parquet"

    def scores(self, outlook: Outlook) -> pa.Table | None:
        path = self.scores_path(outlook)
        return read_table(path) if path.name in self.manifest["files"] else None

    def has(self, set_name: str) -> bool:
        """Whether it was trained with this set: `pa`, `po`, `vote-po` or `background`."""
        return set_name in self.manifest["surveys"]

    def surveys(self, set_name: str) -> Path | None:
        """geolabel's table of a set, if the folder holds it. An exported model holds none."""
        holds = self.has(set_name) and not self.manifest.get("exported")
        return self.path / f"{set_name}.parquet" if holds else None

    @cached_property
    def sampled_sets(self) -> Sets:
        """The sets that have features: PA, PO and then background. Their rows are numbered through all three."""
        return {name: read_table(path) for name in SAMPLED_SETS if (path := self.surveys(name))}

    @property
    def sets(self) -> Sets:
        """Those of them that have species."""
        return {name: table for name, table in self.sampled_sets.items() if name != "background"}

    @property
    def lead_name(self) -> str:
        """The set that has the folds: PA, if there is any."""
        return "pa" if self.has("pa") else "po"

    @property
    def lead(self) -> pa.Table:
        return self.sampled_sets[self.lead_name]

    def training_rows(self, set_name: str, fold: int | None) -> np.ndarray:
        """The rows of a set that may be learnt from, while a fold is held out if one is."""
        names, table = list(self.sampled_sets), self.sampled_sets[set_name]
        first = sum(len(self.sampled_sets[name]) for name in names[: names.index(set_name)])
        if fold is not None and set_name == self.lead_name:
            return first + split(table, fold)[0]
        if fold is not None and set_name == "background":
            return first + np.flatnonzero(table["fold"].to_numpy() != fold)
        return first + np.arange(len(table))

    def places(self, rows: np.ndarray) -> pa.Table:
        """Where some rows lie, under new ids that ascend."""
        places = pa.concat_tables(table.select(["lon", "lat"]) for table in self.sampled_sets.values())
        return places.take(rows).append_column("survey_id", pa.array(np.arange(-len(rows), 0)))

    @cached_property
    def vocabulary(self) -> pa.Array:
        return read_table(self.path / "species.parquet")["species"].combine_chunks()

    @cached_property
    def lead_labels(self) -> Sparse:
        return Sparse.of(self.lead, self.vocabulary)

    @cached_property
    def labels(self) -> Sparse:
        return Sparse.stack([Sparse.of(table, self.vocabulary) for table in self.sets.values()])

    def network(self, expert: str, fold: int) -> Path:
        return self.path / f"{expert}-{fold}.safetensors"

    def frozen_encoder(self, device: torch.device) -> FrozenEncoder | None:
        if not self.schema.encoded:
            return None
        return FrozenEncoder.load(self.path / "image.safetensors", self.schema.shapes[IMAGE], self.config.image).to(
            device
        )

    @property
    def work(self) -> Path:
        """Files that only unfinished training needs."""
        return self.path / "work"

    def training_neighbors(self, fold: int) -> Path:
        """The neighbours' labels of every PA survey, among a fold's training surveys."""
        return self.work / f"fold-{fold}" / "training-neighbors.parquet"
