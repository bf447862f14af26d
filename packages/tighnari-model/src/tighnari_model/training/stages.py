"""The experts' schedules. This needs only the store and the Parquet that is already in the model folder."""

import csv
import io
import logging
import shutil
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from tighnari_model.data.batches import Loader
from tighnari_model.data.features import Features
from tighnari_model.data.surveys import Sparse, read_sparse, split, thin
from tighnari_model.folders import write_text
from tighnari_model.hardware import Hardware
from tighnari_model.model_folder import ModelFolder
from tighnari_model.nn.model import Network
from tighnari_model.training.loop import Stage, Trainer

log = logging.getLogger(__name__)
_VALIDATION_ROWS = 20_000


def labels_of(model: ModelFolder) -> tuple[Sparse, np.ndarray]:
    """The training surveys' labels, and their effort: the number merged for PO, and 0 for PA."""
    labels = Sparse.stack([Sparse.of(table, model.vocabulary) for table in model.sets.values()])
    effort = [
        table["n_merged"].to_numpy() if name == "po" else np.zeros(len(table)) for name, table in model.sets.items()
    ]
    return labels, np.concatenate(effort).astype(np.float32)


def schedule(model: ModelFolder, expert: str, fold: int) -> list[Stage]:
    """The stages of one network. Rows count through PA and then PO, and the fold holds out rows of the first."""
    near, far, scheme = model.config.near, model.config.far, model.config.training.scheme
    train, name = split(model.lead, fold)[0], f"{expert}-{fold}"
    if expert == "near":
        return [Stage(name, train, near.epochs, near.rate, near.mixup)]
    if "pa" not in model.sets:
        return [Stage(name, train, far.epochs, far.rate)]
    po = len(model.lead) + np.arange(len(model.sets["po"]))
    first = Stage(name, po if scheme in ("po", "teacher") else np.concatenate([train, po]), far.epochs, far.rate)
    finish = [Stage(f"{name}-finish", train, far.second_epochs, far.second_rate)] if far.second_epochs else []
    if scheme == "teacher":
        return [Stage(f"{name}-teacher", train, near.epochs, near.rate), first, *finish]
    return [first, *finish] if scheme == "experts" else [first]


def train_experts(model: ModelFolder, features: Features, hardware: Hardware) -> None:
    """Train every network that is not yet saved."""
    labels, effort = labels_of(model)
    loader = Loader(features, hardware, len(model.vocabulary), {"labels": labels}, effort, resident=True)
    networks = [(expert, fold) for expert, count in model.experts.items() for fold in range(count)]
    for number, (expert, fold) in enumerate(networks, 1):
        if not model.network(expert, fold).exists():
            loader.lists = {"labels": labels}
            if expert == "near" and model.uses_neighbors:
                path = model.fold(fold) / "training-neighbors.parquet"
                loader.lists["neighbors"] = read_sparse(path, model.vocabulary, "weight")
            _train_network(model, loader, expert, fold, f"Network {number} of {len(networks)}")


def _train_network(model: ModelFolder, loader: Loader, expert: str, fold: int, title: str) -> None:
    stages, hardware = schedule(model, expert, fold), loader.hardware
    validation = thin(split(model.lead, fold)[1], _VALIDATION_ROWS)
    seed = [model.manifest["request"]["seed"], int(expert == "far"), fold]
    scratch = model.work / f"{expert}-{fold}"
    results = [scratch / f"{stage.name}.safetensors" for stage in stages[:-1]] + [model.network(expert, fold)]
    for number, (stage, result) in enumerate(zip(stages, results, strict=True)):
        if result.exists():
            continue
        path, teaching = scratch / f"{stage.name}.checkpoint", model.config.training.scheme == "teacher"
        if number:
            network = Network.load(results[number - 1], model.config, model.schema)
        else:
            torch.manual_seed(int(np.random.default_rng(seed).integers(2**62)))
            rows = np.unique(np.concatenate([stage.rows for stage in stages]))
            network = Network.for_training(
                model.config, loader.features, loader.lists["labels"], rows, neighbors="neighbors" in loader.lists,
                effort=None if teaching else loader.effort, download=not path.exists(),
            )  # fmt: skip
        if teaching and number == 1:
            stage = replace(stage, teacher=Network.load(results[0], model.config, model.schema).to(hardware.device))
        trainer = Trainer(network, loader, stage, [*seed, number])
        task = f"{title}, {stage.name}"
        trainer.fit(
            validation, path, task, partial(_record, model, stage.name) if hardware.rank == 0 else lambda _: None
        )
        hardware.wait()
        if hardware.rank == 0:
            network.save(result)
        hardware.wait()
        log.info(f"{task}: trained on {len(stage.rows):,} surveys, to epoch {len(trainer.history)}")
    if hardware.rank == 0:
        shutil.rmtree(scratch, ignore_errors=True)


def _record(model: ModelFolder, stage: str, history: list[dict[str, Any]]) -> None:
    """Rewrite metrics.csv, so that epochs repeated after an interruption appear once."""
    path, text = model.path / "metrics.csv", io.StringIO()
    earlier = [row for row in read_metrics(model) if row["stage"] != stage]
    writer = csv.DictWriter(text, ["stage", *history[0]], lineterminator="\n")
    writer.writeheader()
    writer.writerows([*earlier, *({"stage": stage, **row} for row in history)])
    write_text(path, text.getvalue())


def read_metrics(model: ModelFolder) -> list[dict[str, str]]:
    """The rows of metrics.csv."""
    path = model.path / "metrics.csv"
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines())) if path.exists() else []
