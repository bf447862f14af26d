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
from tighnari_model.hardware import Hardware, threads_for_all, worker_count
from tighnari_model.model_folder import ModelFolder
from tighnari_model.nn.branch import Branch
from tighnari_model.nn.network import Network
from tighnari_model.plan import Expert, Stage
from tighnari_model.training.helpers import in_parent, share_out
from tighnari_model.training.loop import Trainer
from tighnari_model.training.metrics import record_metrics

log = logging.getLogger(__name__)
_VALIDATION_ROWS = 20_000
# A helper takes a few seconds to start, and holds its own copy of the table.
_LEAST_SHARED_STEPS, _SURVEYS_FOR_A_SPARE_PROCESS, _MOST_COPIED_BYTES = 1500, 4000, 256 << 20
Numbered = tuple[Expert, int]
"""An expert, and the number of one of its networks."""


def train_experts(folder: ModelFolder, features: Features, hardware: Hardware) -> None:
    """Train every network that is not yet saved."""
    labels = folder.labels
    features = features.with_arrays([name for name in features.arrays if Branch.is_wanted(name, folder.config)])
    loader = Loader(features, hardware, len(folder.vocabulary), labels=labels, effort=_effort(folder), resident=True)
    train = partial(_train_network, folder, loader)
    shared = _worth_sharing(folder, features, hardware)
    if shared:
        total = torch.get_num_threads()
        workers = worker_count(len(shared), total, spare=len(folder.lead) > _SURVEYS_FOR_A_SPARE_PROCESS)
        threads, unsaved = max(total // workers, 1), _unsaved(folder, shared)
        share_out(partial(train, threads=threads), unsaved, helpers=max(min(workers, len(unsaved)) - 1, 0))
    for network in _unsaved(folder, _networks(folder)):
        train(network)


def _networks(folder: ModelFolder) -> list[Numbered]:
    return [(expert, fold) for expert in folder.plan.experts for fold in expert.numbers]


def _unsaved(folder: ModelFolder, networks: list[Numbered]) -> list[Numbered]:
    return [(expert, fold) for expert, fold in networks if not folder.network(expert.name, fold).exists()]


def _worth_sharing(folder: ModelFolder, features: Features, hardware: Hardware) -> list[Numbered]:
    """The networks to train side by side, longest first. A lone network, or one with arrays, can use every thread."""
    if not hardware.cpu or hardware.world > 1 or folder.runtime.compile == "on":
        return []
    if features.arrays or features.table.nbytes > _MOST_COPIED_BYTES:
        return []

    def steps(network: Numbered) -> int:
        expert, fold = network
        surveys = sum(stage.epochs * len(_rows(folder, stage, fold)) for stage in expert.stages_of(fold))
        return surveys // folder.config.training.batch

    networks = [(expert, fold) for expert, fold in _networks(folder) if expert.networks > 1]
    return sorted(networks, key=steps, reverse=True) if sum(map(steps, networks)) >= _LEAST_SHARED_STEPS else []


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


def _train_network(folder: ModelFolder, loader: Loader, network: Numbered, threads: int | None = None) -> None:
    expert, fold = network
    if expert.neighbors:
        loader = copy(loader)
        loader.neighbors = Sparse.of(read_table(folder.training_neighbors(fold)), folder.vocabulary, "weight")
    networks = _networks(folder)
    with threads_for_all(threads):
        _train_stages(folder, loader, expert, fold, f"Network {networks.index(network) + 1} of {len(networks)}")


def _train_stages(folder: ModelFolder, loader: Loader, expert: Expert, fold: int, title: str) -> None:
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
        torch.manual_seed(int(np.random.default_rng(seed).integers(2**62)))
        if number == 0:
            network = _new_network(folder, loader, expert, fold, download=not checkpoint.exists())
        else:
            network = Network.load(results[number - 1], folder.config, folder.schema)
        teacher = Network.load(results[0], folder.config, folder.schema).to(hardware.device) if stage.taught else None

        rows, task = _rows(folder, stage, fold), f"{title}, {name}"
        trainer = Trainer(network, loader, stage, rows, [*seed, number], name=name, teacher=teacher)
        try:
            trainer.fit(validation, checkpoint, task, record=partial(in_parent, record_metrics, folder.path, name))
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
