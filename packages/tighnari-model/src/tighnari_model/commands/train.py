"""`train`: taking a model folder from wherever it stands to a finished model."""

import atexit
import logging
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Unpack

import geolabel
from geolabel import Surveys
from geolabel.support.errors import InputError, require_range
from geolabel.support.files import check_writable
from geolabel.support.options import FilePath, ReadOptions, Source

from tighnari_model import geography, presets
from tighnari_model.data.features import Features
from tighnari_model.data.store import PLACE, Store
from tighnari_model.folders import checksums, claim, read_manifest, write_manifest
from tighnari_model.hardware import Hardware, process_group, threads_for_all
from tighnari_model.ingest.predictors import Predictors
from tighnari_model.ingest.surveys import read_surveys
from tighnari_model.layout import lay_out
from tighnari_model.model_folder import ModelFolder
from tighnari_model.reporting.learning import draw_learning_curves
from tighnari_model.reporting.model_page import summary_lines, write_model_report
from tighnari_model.request import Request
from tighnari_model.training.experts import train_experts
from tighnari_model.validation.finishing import finish

log = logging.getLogger(__name__)
_BACKGROUND_MARGIN = 0.5


def train(
    *,
    pa: Source | None = None,
    po: Source | None = None,
    rasters: Any = None,
    features: Any = None,
    store: FilePath | None = None,
    categorical: str | Iterable[str] | None = None,
    background: Source | None = None,
    area: Source | None = None,
    sites: Source | None = None,
    vote_po: Source | None = None,
    preset: str = "default",
    config: FilePath | presets.Settings | None = None,
    seed: int = 0,
    threads: int | None = None,
    output: FilePath | None = "model",
    **options: Unpack[ReadOptions],
) -> Path:
    """Train the members that the data allow, validate and blend them, and return the model's folder.

    The same call resumes an interrupted model and leaves a finished one alone. Under `torchrun` it trains on
    every process.

    Args:
        pa: Presence-absence surveys. By default, those that a GeoLifeCLEF store holds.
        po: Presence-only records, raw or aggregated. By default, those that a GeoLifeCLEF store holds.
        rasters: Predictors as files, folders, patterns or NAME=FILE.
        features: Predictors as tables by survey id: "[SET=]FILE", frames, or a mapping from set to either.
        store: Predictors, images and cubes, from `prepare`.
        categorical: The layers and columns whose numbers are class codes.
        background: Without plots, the sites to contrast the records with. By default they are drawn from `rasters`.
        area: The area to be mapped, as polygons or west,south,east,north. Background is drawn within it, or else
            within a margin around the records.
        sites: Where the model will predict. Validation blocks are sized to match.
        vote_po: Strictly aggregated records, to vote at far sites.
        preset: default, paper or tiny.
        config: Settings that override the preset: a TOML file, or a mapping of its sections.
        seed: Seeds the background, the folds, the weights and the order of the surveys.
        threads: By default, every core.
        output: The model's folder. With None, it is a temporary one that lasts until Python exits.
    """
    path, settings = _temporary_folder() if output is None else Path(output), presets.read_settings(config)
    runtime = presets.resolve(preset, settings).runtime
    require_range("seed", seed, 0)
    with threads_for_all(threads), process_group(runtime) as hardware:
        predictors = Predictors.open(store, features, rasters, categorical, options)
        predictors.check_for_training(categorical)
        with geolabel.Reader(options) as reader:
            surveys = _read_surveys(reader, predictors.packed, pa, po, vote_po)
            surveys |= _background(reader, surveys, predictors, background, area, seed)
            target = None if sites is None else read_surveys(sites, "sites", reader)
        request = Request(surveys, predictors, target, area, preset, settings, seed, options.get("max_uncertainty_m"))
        carry_out(request, path, hardware)
    return path


def carry_out(request: Request, path: Path, hardware: Hardware, *, evidence: bool = True) -> None:
    """Take the folder at `path` to a finished model. One without `evidence` only predicts for the surveyed time."""
    with ExitStack() as stack:
        if hardware.rank == 0:
            _begin(path, request, hardware, stack)
        hardware.wait()
        runtime = presets.resolve(request.preset, request.settings).runtime
        folder = ModelFolder(path, read_manifest(path, "model"), runtime)
        if not folder.finished:
            _complete(folder, request.store, hardware, evidence)


def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="tighnari-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _read_surveys(
    reader: geolabel.Reader, store: Store, pa: Source | None, po: Source | None, vote_po: Source | None
) -> dict[str, Surveys]:
    pa = store.surveys("pa") if pa is None else pa
    po = store.surveys("po") if po is None else po
    if pa is None and po is None:
        raise InputError("give surveys to train on, with --pa, --po or both")
    sources = {"pa": (pa, "surveys"), "po": (po, "records"), "vote-po": (vote_po, "records")}
    return {name: read_surveys(own, kind, reader) for name, (own, kind) in sources.items() if own is not None}


def _background(
    reader: geolabel.Reader,
    surveys: dict[str, Surveys],
    predictors: Predictors,
    given: Source | None,
    area: Source | None,
    seed: int,
) -> dict[str, Surveys]:
    """The set `background`, if the model has one."""
    if area is not None and predictors.rasters is None:
        raise InputError("--area needs --rasters; with tables, pass --sites or --background")
    if given is not None and "pa" in surveys:
        raise InputError("plots hold true absences, so they need no --background: leave it out")
    if given is not None:
        return {"background": Surveys(read_surveys(given, "sites", reader).table.select(PLACE))}
    if "pa" in surveys or predictors.rasters is None:
        return {}
    if area is None:
        area = geography.extent_on(predictors.rasters, surveys["po"].table, _BACKGROUND_MARGIN)
    drawn = geography.background(predictors.rasters, area, seed)
    log.info(*drawn.summary)
    return {"background": drawn}


def _begin(path: Path, request: Request, hardware: Hardware, stack: ExitStack) -> None:
    """Lay out a new folder, or check an existing one. An unfinished one is held until `stack` closes."""
    begun = ModelFolder(path, read_manifest(path, "model")) if (path / "model.json").exists() else None
    if begun is None or not begun.finished:
        check_writable(path)
        stack.enter_context(claim(path, "model", keep="*-[0-9]*.safetensors"))
    if begun is None:
        lay_out(path, request, gpu=hardware.cuda)
    else:
        request.check_same(begun)
        begun.check_sound()
        log.info("%s is already trained." if begun.finished else "Resuming %s", path)


def _complete(folder: ModelFolder, store: Store, hardware: Hardware, evidence: bool) -> None:
    features = Features.of(store, folder.sampled_sets, folder.schema, folder.frozen_encoder(hardware.device))
    _describe(folder, features, hardware)
    train_experts(folder, features, hardware)
    if hardware.rank > 0:
        return
    manifest = folder.manifest | finish(folder, features, hardware, evidence=evidence) | {"finished": True}
    manifest["files"] = checksums(folder.path, folder.needed_files())
    finished = ModelFolder(folder.path, manifest)
    if evidence:
        if finished.plan.experts:
            draw_learning_curves(finished)
        write_model_report(finished)
        log.info("\n".join(summary_lines(finished)))
    write_manifest(folder.path, "model", manifest)
    shutil.rmtree(folder.work, ignore_errors=True)


def _describe(folder: ModelFolder, features: Features, hardware: Hardware) -> None:
    for set_name in folder.sets:
        rows = folder.training_rows(set_name, None)
        for name, array in features.arrays.items():
            if lacking := int((~array.present[rows]).sum()):
                log.info(f"{lacking:,} of {len(rows):,} {set_name.upper()} surveys have no {name}, and go without.")
    surveys = " and ".join(f"{len(table):,} {name.upper()}" for name, table in folder.sets.items())
    inputs = [f"{len(folder.schema.columns)} columns", *features.arrays]
    log.info(
        f"Training on {hardware.device} in {str(hardware.dtype).removeprefix('torch.')}: {surveys} surveys, "
        f"{len(folder.vocabulary):,} species; inputs: {', '.join(inputs)}"
    )
