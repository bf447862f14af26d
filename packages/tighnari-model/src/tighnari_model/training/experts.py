"""Taking each expert's networks through their stages. This needs only the features and the model folder."""

import logging
import shutil
from copy import copy
from functools import partial

import numpy as np
import torch
from geolabel.support.errors import InputError

from tighnari_model.data.batches import Loader
from tighnari_model.data.features import Features
from tighnari_model.data.labels import Sparse
from tighnari_model.data.tables import read_table, split, thin
from tighnari_model.hardware import Hardware, side_by_side
from tighnari_model.model_folder import ModelFolder
from tighnari_model.nn.branch import Branch
from tighnari_model.nn.chance import building
from tighnari_model.nn.network import Network
from tighnari_model.plan import Expert, Stage
from tighnari_model.training.loop import Trainer
from tighnari_model.training.metrics import record_metrics

log = logging.getLogger(__name__)
_VALIDATION_ROWS = 20_000


def train_experts(folder: ModelFolder, features: Features, hardware: Hardware) -> None:
    """Train every network that is not yet saved."""
    labels = folder.labels
    features = features.with_arrays([name for name in features.arrays if Branch.is_wanted(name, folder.config)])
    loader = Loader(features, hardware, len(folder.vocabulary), labels=labels, effort=_effort(folder), resident=True)
    networks = [(expert, fold) for expert in folder.plan.experts for fold in expert.numbers]

    def train(number: int) -> None:
        expert, fold = networks[number]
        if folder.network(expert.name, fold).exists():
            return
        own = copy(loader)
        if expert.neighbors:
            own.neighbors = Sparse.of(read_table(folder.training_neighbors(fold)), folder.vocabulary, "weight")
        _train_network(folder, own, expert, fold, f"Network {number + 1} of {len(networks)}")

    # Only the table's layers are small enough to gain, and only they draw from the thread's own random numbers.
    tables_alone = not features.arrays and not any(expert.neighbors for expert in folder.plan.experts)
    together = tables_alone and hardware.cpu and hardware.world == 1 and folder.runtime.compile != "on"
    for expert in folder.plan.experts:  # one at a time, since their networks differ in how long they take
        numbers = [number for number, (own, _) in enumerate(networks) if own is expert]
        list(side_by_side(train, numbers, None, alone=not together))


def _effort(folder: ModelFolder) -> np.ndarray:
    """For each training survey, the number of PO surveys merged into it, or 0 if it is PA."""
    parts = [table["n_merged"] if name == "po" else np.zeros(len(table)) for name, table in folder.sets.items()]
    return np.concatenate(parts).astype(np.float32)


def _rows(folder: ModelFolder, stage: Stage, fold: int) -> np.ndarray:
    return np.concatenate([folder.training_rows(name, fold) for name in stage.sets])


def _new_network(folder: ModelFolder, loader: Loader, expert: Expert, fold: int, *, download: bool) -> Network:
    assert loader.labels is not None
    rows = np.unique(np.concatenate([_rows(folder, stage, fold) for stage in expert.stages]))
    effort = None if expert.taught else loader.effort  # a teacher fills in what the records missed
    return Network.for_training(
        folder.config,
        loader.features,
        loader.labels,
        rows,
        neighbors=expert.neighbors,
        effort=effort,
        download=download,
    )


def _train_network(folder: ModelFolder, loader: Loader, expert: Expert, fold: int, title: str) -> None:
    """Each stage starts from the result of the one before, and the last one's result is the network."""
    hardware, scratch = loader.hardware, folder.work / f"{expert.name}-{fold}"
    stages = expert.stages_of(fold)
    names = [f"{expert.name}-{fold}{stage.suffix}" for stage in stages]
    results = [scratch / f"{name}.safetensors" for name in names[:-1]] + [folder.network(expert.name, fold)]
    validation = thin(split(folder.lead, fold)[1], _VALIDATION_ROWS)
    seed = [folder.seed, int(expert.name == "far"), fold]
    for number, (stage, name, result) in enumerate(zip(stages, names, results, strict=True)):
        if result.exists():
            continue
        checkpoint = scratch / f"{name}.checkpoint"
        with building(seed):
            if number == 0:
                network = _new_network(folder, loader, expert, fold, download=not checkpoint.exists())
            else:
                network = Network.load(results[number - 1], folder.config, folder.schema)
            teacher = (
                Network.load(results[0], folder.config, folder.schema).to(hardware.device) if stage.taught else None
            )

        rows, task = _rows(folder, stage, fold), f"{title}, {name}"
        trainer = Trainer(network, loader, stage, rows, [*seed, number], name=name, teacher=teacher)
        try:
            trainer.fit(validation, checkpoint, task, record=partial(record_metrics, folder, name))
        except torch.OutOfMemoryError:
            raise InputError(
                f"{hardware.device} ran out of memory on {trainer.micro_batch} surveys a pass: set "
                f"runtime.micro_batch = {max(trainer.micro_batch // 2, 1)}, and the same command resumes"
            ) from None
        hardware.wait()
        if hardware.rank == 0:
            network.save(result)
        hardware.wait()
        log.info(f"{task}: trained on {len(rows):,} surveys, to epoch {len(trainer.history)}")
    if hardware.rank == 0:
        shutil.rmtree(scratch, ignore_errors=True)
