"""`train`: laying out a model folder, and taking it from wherever it stands to a finished model."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from geolabel.support.errors import InputError
from geolabel.support.options import FilePath, Source
from geolabel.surveys import Surveys

from tighnari_model import geography, presets
from tighnari_model.config import Runtime
from tighnari_model.data.features import Features
from tighnari_model.data.identity import check_places
from tighnari_model.data.schema import Schema
from tighnari_model.data.store import Store
from tighnari_model.data.surveys import read, vocabulary_of
from tighnari_model.folders import claim, read_manifest, write_manifest
from tighnari_model.hardware import Hardware, process_group
from tighnari_model.model_folder import ModelFolder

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
    folder, settings, opened = Path(output), presets.read_settings(config), Store.open(store)
    runtime = presets.resolve(preset, settings).runtime
    if seed < 0:
        raise InputError(f"seed must be at least 0, not {seed}")
    with ExitStack() as stack:
        hardware = stack.enter_context(process_group(runtime))
        if hardware.rank == 0:
            inputs = {
                "pa": opened.surveys("pa") if pa is None else pa,
                "po": opened.surveys("po") if po is None else po,
                "vote-po": vote_po,
            }
            given = {name: geography.read(source) for name, source in inputs.items() if source is not None}
            if not {"pa", "po"} & set(given):
                raise InputError("give surveys to train on, with --pa, --po or both")
            if not ((folder / "model.json").exists() and "decoder" in read_manifest(folder, "model")):
                stack.enter_context(claim(folder, "model", keep="*.safetensors"))
            _begin(folder, opened, given, preset, settings, seed, hardware)
        hardware.wait()
        model = ModelFolder(folder, read_manifest(folder, "model"), runtime)
        if not model.finished:
            _complete(model, opened, hardware)
    return folder


def _begin(
    folder: Path,
    store: Store,
    given: dict[str, Surveys],
    preset: str,
    settings: presets.Settings,
    seed: int,
    hardware: Hardware,
) -> None:
    """Lay out a new folder, or check that an existing one was asked for in the same way."""
    lasting = {section: values for section, values in settings.items() if section != "runtime"}
    request = {"preset": preset, "seed": seed, "config": lasting} | {
        f"--{name}": part.digest for name, part in given.items()
    }
    request["--store"] = sorted(source.digest for source in store.sources if source.set != "sites")
    request = json.loads(json.dumps(request))
    if (folder / "model.json").exists():
        manifest = read_manifest(folder, "model")
        if changed := list(_differences(manifest["request"], request)):
            raise InputError(
                f"{folder}: it was trained with a different {', '.join(changed)}. "
                "Restore that, choose another output, or delete the folder"
            )
        log.info("%s is already trained." if "decoder" in manifest else "Resuming %s", folder)
        return
    layers = {"geography": {"patch_crs": store.patch_crs}}, settings
    sets = geography.training_sets(given, presets.resolve(preset, presets.merge(*layers)).geography)
    counts = {name: len(sets[name]) for name in ("pa", "po") if name in sets}
    config = presets.resolve(preset, presets.merge(*layers), **counts, gpu=hardware.cuda)
    if config.training.scheme not in ("experts", *counts) and len(counts) < 2:
        raise InputError(f"training.scheme {config.training.scheme} needs both --pa and --po")
    shared = check_places(store, {name: sets[name].table for name in counts})
    geography.write_sets(sets, config.geography, seed, folder)
    tables = {name: read(folder / f"{name}.parquet") for name in ("pa", "po", "vote-po") if name in sets}
    pq.write_table(pa.table({"species": vocabulary_of(list(tables.values()))}), folder / "species.parquet")
    manifest = {
        "request": request,
        "config": asdict(replace(config, runtime=Runtime())),
        "schema": asdict(Schema.infer(store, {name: tables[name] for name in counts}, config.table)),
        "surveys": list(sets),
        "shared_sources": shared,
    }
    model = ModelFolder(folder, manifest)
    shutil.rmtree(model.work, ignore_errors=True)
    geography.write_folds(model)
    write_manifest(folder, "model", manifest)


def _differences(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in sorted({*old, *new}):
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) or isinstance(after, dict):
            yield from _differences(before or {}, after or {}, "" if key == "config" else f"{prefix}{key}.")
        elif before != after:
            yield prefix + key


def _complete(model: ModelFolder, store: Store, hardware: Hardware) -> None:
    from tighnari_model.inference import tuning
    from tighnari_model.pages import draw_learning_curves
    from tighnari_model.training.stages import train_experts

    features, start = Features(store, model.sets, model.schema), 0
    for set_name, table in model.sets.items():
        for name, array in features.arrays.items():
            if lacking := int((~array.present[start : start + len(table)]).sum()):
                log.info(
                    f"{lacking:,} of {len(table):,} {set_name.upper()} surveys have no {name}, and learn from the rest."
                )
        start += len(table)
    surveys = " and ".join(f"{len(table):,} {name.upper()}" for name, table in model.sets.items())
    inputs = [f"{len(model.schema.numeric) + len(model.schema.categories)} columns", *features.arrays]
    log.info(
        f"Training on {hardware.device} in {'bfloat16' if hardware.bfloat16 else 'float32'}: {surveys} surveys, "
        f"{len(model.vocabulary):,} species; inputs: {', '.join(inputs)}"
    )
    train_experts(model, features, hardware)
    if hardware.rank == 0:
        decoder = tuning.finish(model, features, hardware)
        draw_learning_curves(model)
        write_manifest(model.path, "model", model.manifest | {"decoder": decoder})
        shutil.rmtree(model.work, ignore_errors=True)
