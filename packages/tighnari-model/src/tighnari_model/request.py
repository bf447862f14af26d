"""What `train` was asked for, and the model folder that it lays out before any training."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import geolabel
import polars as pl
from geolabel import Surveys
from geolabel.support.errors import InputError

from tighnari_model import geography, presets
from tighnari_model.checks.identity import check_places
from tighnari_model.checks.settings import check_effective
from tighnari_model.config import RuntimeSettings
from tighnari_model.data.labels import vocabulary_of
from tighnari_model.data.schema import Schema
from tighnari_model.data.store import Store
from tighnari_model.folders import write_manifest
from tighnari_model.model_folder import ModelFolder


@dataclass(frozen=True)
class Request:
    surveys: dict[str, Surveys]
    store: Store
    preset: str
    settings: presets.Settings
    seed: int

    def to_json(self) -> dict[str, Any]:
        """What must stay the same for training to resume."""
        lasting = {section: values for section, values in self.settings.items() if section != "runtime"}
        request = {"preset": self.preset, "seed": self.seed, "config": lasting}
        request |= {f"--{name}": surveys.digest for name, surveys in self.surveys.items()}
        request["--store"] = sorted(source.digest for source in self.store.sources if source.set != "sites")
        return json.loads(json.dumps(request))

    def check_same(self, folder: ModelFolder) -> None:
        """Refuse a folder that was asked for in another way."""
        if changed := list(_differences(folder.manifest["request"], self.to_json())):
            raise InputError(
                f"{folder.path}: it was trained with a different {', '.join(changed)}. "
                "Restore that, choose another output, or delete the folder"
            )


def _differences(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in sorted({*old, *new}):
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) or isinstance(after, dict):
            yield from _differences(before or {}, after or {}, "" if key == "config" else f"{prefix}{key}.")
        elif before != after:
            yield prefix + key


def lay_out(path: Path, request: Request, *, gpu: bool) -> None:
    """Write a new model's surveys with their folds, its species, and its manifest."""
    settings = presets.merge({"geography": {"patch_crs": request.store.patch_crs}}, request.settings)
    sets = geography.training_sets(request.surveys, presets.resolve(request.preset, settings).geography)
    trained_on = [name for name in ("pa", "po") if name in sets]
    sizes = {name: len(sets[name]) for name in trained_on}
    config = presets.resolve(request.preset, settings, **sizes, gpu=gpu)
    check_effective(config, request.settings, presets.resolve(request.preset, {}, **sizes, gpu=gpu))
    shared_sources = check_places(request.store, {name: sets[name].table for name in trained_on})

    lead = trained_on[0]
    sets[lead] = geography.with_folds(sets[lead], config.geography, request.seed)
    for name, surveys in sets.items():
        surveys.write(path / f"{name}.parquet")
    tables = {name: surveys.table.to_arrow() for name, surveys in sets.items()}
    geolabel.write_table(pl.DataFrame({"species": vocabulary_of(list(tables.values()))}), path / "species.parquet")
    manifest = {
        "finished": False,
        "request": request.to_json(),
        "config": asdict(replace(config, runtime=RuntimeSettings())),
        "schema": asdict(Schema.infer(request.store, {name: tables[name] for name in trained_on}, config.table)),
        "surveys": list(sets),
        "shared_sources": shared_sources,
    }
    _prepare_folds(ModelFolder(path, manifest))
    write_manifest(path, "model", manifest)


def _prepare_folds(folder: ModelFolder) -> None:
    shutil.rmtree(folder.work, ignore_errors=True)
    for expert in folder.plan.experts:
        for fold in range(expert.networks):
            if len(folder.training_rows(folder.lead_name, fold)) < 2:
                raise InputError(f"the buffer leaves fold {fold} no surveys to train on: the study area is too small")
            if expert.neighbors:
                geography.write_training_neighbors(folder, fold)
