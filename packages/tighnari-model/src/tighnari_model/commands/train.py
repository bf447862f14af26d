"""`train`: laying out a model folder, and taking it from wherever it stands to a finished model."""

import logging
import shutil
from contextlib import ExitStack
from pathlib import Path

from geolabel import Surveys
from geolabel.support.errors import InputError, require_range
from geolabel.support.options import FilePath, Source

from tighnari_model import presets
from tighnari_model.data.features import Features
from tighnari_model.data.store import Store
from tighnari_model.folders import claim, read_manifest, write_manifest
from tighnari_model.hardware import Hardware, process_group
from tighnari_model.ingest.surveys import read_surveys
from tighnari_model.model_folder import ModelFolder
from tighnari_model.reporting.curves import draw_learning_curves
from tighnari_model.request import Request, lay_out
from tighnari_model.training.experts import train_experts
from tighnari_model.tuning import tune

log = logging.getLogger(__name__)


def train(
    *,
    store: FilePath,
    pa: Source | None = None,
    po: Source | None = None,
    vote_po: Source | None = None,
    preset: str = "default",
    config: FilePath | presets.Settings | None = None,
    seed: int = 0,
    output: FilePath = "model",
) -> Path:
    """Train the experts that the data allow, tune their decoding, and return the model's folder.

    The same call resumes an interrupted model and leaves a finished one alone. Under `torchrun` it trains on
    every process.

    Args:
        store: The features, from `prepare`.
        pa: Presence-absence surveys. By default, those that a GeoLifeCLEF store holds.
        po: Presence-only records, raw or aggregated. By default, those that a GeoLifeCLEF store holds.
        vote_po: Strictly aggregated records, to vote at far sites.
        preset: default, paper or tiny.
        config: Settings that override the preset: a TOML file, or a mapping of its sections.
        seed: Seeds the folds, the weights and the order of the surveys.
        output: The model's folder.
    """
    path, settings, opened = Path(output), presets.read_settings(config), Store.open(store)
    runtime = presets.resolve(preset, settings).runtime
    require_range("seed", seed, 0)
    with ExitStack() as stack:
        hardware = stack.enter_context(process_group(runtime))
        if hardware.rank == 0:
            request = Request(_read_surveys(opened, pa, po, vote_po), opened, preset, settings, seed)
            begun = ModelFolder(path, read_manifest(path, "model")) if (path / "model.json").exists() else None
            if begun is None or not begun.finished:
                stack.enter_context(claim(path, "model", keep="*.safetensors"))
            if begun is None:
                lay_out(path, request, gpu=hardware.cuda)
            else:
                request.check_same(begun)
                log.info("%s is already trained." if begun.finished else "Resuming %s", path)
        hardware.wait()
        folder = ModelFolder(path, read_manifest(path, "model"), runtime)
        if not folder.finished:
            _complete(folder, opened, hardware)
    return path


def _read_surveys(store: Store, pa: Source | None, po: Source | None, vote_po: Source | None) -> dict[str, Surveys]:
    sources = {
        "pa": store.surveys("pa") if pa is None else pa,
        "po": store.surveys("po") if po is None else po,
        "vote-po": vote_po,
    }
    if sources["pa"] is None and sources["po"] is None:
        raise InputError("give surveys to train on, with --pa, --po or both")
    return {name: read_surveys(source) for name, source in sources.items() if source is not None}


def _complete(folder: ModelFolder, store: Store, hardware: Hardware) -> None:
    features = Features.of(store, folder.sets, folder.schema)
    _describe(folder, features, hardware)
    train_experts(folder, features, hardware)
    if hardware.rank == 0:
        decoder = tune(folder, features, hardware)
        draw_learning_curves(folder)
        write_manifest(folder.path, "model", folder.manifest | {"finished": True, "decoder": decoder.to_json()})
        shutil.rmtree(folder.work, ignore_errors=True)


def _describe(folder: ModelFolder, features: Features, hardware: Hardware) -> None:
    for set_name in folder.sets:
        rows = folder.training_rows(set_name, None)
        for name, array in features.arrays.items():
            if lacking := int((~array.present[rows]).sum()):
                log.info(
                    f"{lacking:,} of {len(rows):,} {set_name.upper()} surveys have no {name}, and learn without it."
                )
    surveys = " and ".join(f"{len(table):,} {name.upper()}" for name, table in folder.sets.items())
    inputs = [f"{len(folder.schema.columns)} columns", *features.arrays]
    log.info(
        f"Training on {hardware.device} in {'bfloat16' if hardware.bfloat16 else 'float32'}: {surveys} surveys, "
        f"{len(folder.vocabulary):,} species; inputs: {', '.join(inputs)}"
    )
