"""Laying out a new model folder: its surveys with their folds, its species, its settings and its schema."""

import logging
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import geolabel
import polars as pl
from geolabel import Surveys
from geolabel.support.errors import InputError, listing

from tighnari_model import geography, presets
from tighnari_model.checks.coverage import check_ids, check_names
from tighnari_model.checks.identity import check_places
from tighnari_model.checks.settings import check_effective
from tighnari_model.config import Config, GeographySettings, RuntimeSettings, TableSettings
from tighnari_model.data.blanks import check_most_have_predictors
from tighnari_model.data.features import Features
from tighnari_model.data.labels import vocabulary_of
from tighnari_model.data.schema import Schema
from tighnari_model.data.store import IMAGE
from tighnari_model.folders import checksums, write_manifest
from tighnari_model.intensity import FEW_SPECIES, effective_species
from tighnari_model.model_folder import SAMPLED_SETS, ModelFolder
from tighnari_model.nn.frozen import COMPONENTS, FrozenEncoder
from tighnari_model.request import Request
from tighnari_model.tensor_files import save_tensors

log = logging.getLogger(__name__)

_IMAGE_M = GeographySettings().patch_size_m


def lay_out(path: Path, request: Request, *, gpu: bool) -> None:
    settings = presets.merge({"geography": _patch_settings(request)}, request.settings)
    patches = presets.resolve(request.preset, settings).geography
    sets = geography.training_sets(request.surveys, patches, _max_uncertainty_m(request, patches))
    sampled = [name for name in SAMPLED_SETS if name in sets]
    shared_sources = check_places(request.store, {name: sets[name].table for name in sampled})
    sets |= _with_predictors({name: sets[name] for name in sampled}, request)
    lead = sampled[0]
    if lead == "po" and "background" not in sets:
        _check_contrast(sets["po"])

    vocabulary = vocabulary_of([own.table.to_arrow() for name, own in sets.items() if name != "background"])
    presences = sum(int(sets[name].table["species"].list.len().sum()) for name in sampled if name != "background")
    sizes = presets.Sizes(len(sets.get("pa", ())), len(sets.get("po", ())), len(vocabulary), presences, gpu)
    config = presets.resolve(request.preset, settings, sizes)
    check_effective(config, request.settings, presets.resolve(request.preset, {}, sizes))

    sets[lead], folds = _with_folds(sets[lead], request, config)
    config = replace(config, geography=replace(config.geography, folds=folds["folds"]), runtime=RuntimeSettings())
    if "background" in sets:
        sets["background"] = Surveys(geography.with_nearest_fold(sets["background"].table, sets[lead].table))
    for name, surveys in sets.items():
        surveys.write(path / f"{name}.parquet")
    geolabel.write_table(pl.DataFrame({"species": vocabulary}), path / "species.parquet")
    tables = {name: sets[name].table.to_arrow() for name in sampled}
    schema = _without_labels(Schema.infer(request.store, tables, config.table), vocabulary.to_pylist())
    if IMAGE in schema.shapes and config.image.frozen and config.image.backbone != "none":
        images = Features.of(request.store, tables, replace(schema, summaries=False)).arrays[IMAGE]
        save_tensors(path / "image.safetensors", FrozenEncoder.fit(images, config.image).state_dict())
        schema = replace(schema, encoded=COMPONENTS)
    if "background" in sets and not schema.columns:
        raise InputError("background needs predictors in rasters or tables, not only images or cubes")
    manifest = {
        "finished": False,
        "request": request.to_json(),
        "config": asdict(config),
        "schema": asdict(schema),
        "surveys": {name: len(surveys) for name, surveys in sets.items()},
        "folds": folds,
        "shared_sources": shared_sources,
    }
    manifest["files"] = checksums(path, ModelFolder(path, manifest).needed_files())
    _prepare_folds(ModelFolder(path, manifest))
    write_manifest(path, "model", manifest)


def _patch_settings(request: Request) -> dict[str, object]:
    """`default` merges records only as far as its inputs cannot tell them apart: an image, a cell, or a point."""
    settings: dict[str, object] = {"patch_crs": request.store.patch_crs}
    aggregated = any("n_merged" in own.table.columns for own in request.surveys.values())
    has_images = any(source.kind == "array" and source.name == IMAGE for source in request.store.sources)
    if request.preset == "default" and not (has_images or aggregated):
        settings["patch_size_m"] = min(max(round(request.predictors.cell_m), 1), _IMAGE_M)
    return settings


def _max_uncertainty_m(request: Request, patches: GeographySettings) -> float:
    """A record is of use if it probably lies in its own patch or raster cell."""
    if request.max_uncertainty_m is not None:
        return request.max_uncertainty_m
    return max(patches.patch_size_m, request.predictors.cell_m, _IMAGE_M) / 2


def _with_predictors(sets: dict[str, Surveys], request: Request) -> dict[str, Surveys]:
    """The surveys that have any predictor, once it is clear that the sources are meant for them."""
    tables = {name: surveys.table.to_arrow() for name, surveys in sets.items()}
    check_ids(request.store, tables)
    check_names(request.store, tables)
    schema, kept = Schema.infer(request.store, tables, TableSettings(directions=0)), {}
    for name, surveys in sets.items():
        has = Features.of(request.store, {name: tables[name]}, schema).has_predictors
        what = "background sites" if name == "background" else f"{name.upper()} surveys"
        check_most_have_predictors(has, what, rasters=bool(request.predictors.rasters))
        if not has.all():
            log.info(f"{(~has).sum():,} of {len(has):,} {what} have no predictor at all, and are left out.")
        kept[name] = Surveys(surveys.table.filter(has), surveys.provenance)
    return kept


def _without_labels(schema: Schema, species: list[object]) -> Schema:
    """A column named for one of the species is that species' label, however it came to be among the features."""
    names = {str(own).replace("_", " ").casefold() for own in species}
    labels = [column for column in schema.columns if column.replace("_", " ").casefold() in names]
    if labels:
        log.info(f"Left out of the predictors, since they are species: {listing(labels)}")
    numeric = [name for name in schema.numeric if name not in labels]
    categories = {name: classes for name, classes in schema.categories.items() if name not in labels}
    return replace(schema, numeric=numeric, categories=categories)


def _check_contrast(records: Surveys) -> None:
    labels = geolabel.Labels.of(records.table)
    if effective_species(labels.frequencies()) <= FEW_SPECIES + 1e-6:
        raise InputError(
            "nearly all the records are of one or a few species, so they cannot tell where those are absent. Pass "
            "--rasters to draw background from, or --background SITES with predictors for them, or plots with --pa"
        )


def _with_folds(surveys: Surveys, request: Request, config: Config) -> tuple[Surveys, dict]:
    """Validation should be as hard as the prediction: at the sites, or else over the area that will be mapped."""
    like, rasters = None, request.predictors.rasters
    if config.geography.like_sites:
        like = request.sites or request.store.surveys("sites")
        if like is None and rasters and request.area is not None:
            like = geography.background(rasters, request.area, request.seed, count=5000)
        elif like is None and rasters:
            like = geography.likely_mapped(rasters, surveys.table, request.seed)
    elif request.sites is not None:
        raise InputError("--sites sizes the blocks, but these settings fix them: set geography.like_sites = true")
    cells = rasters if config.geography.like_sites else None
    return geography.with_folds(surveys, config.geography, request.seed, like=like, rasters=cells)


def _prepare_folds(folder: ModelFolder) -> None:
    shutil.rmtree(folder.work, ignore_errors=True)
    for fold in range(folder.config.geography.folds):
        if len(folder.training_rows(folder.lead_name, fold)) < 2:
            raise InputError(f"the buffer leaves fold {fold} no surveys to train on: the study area is too small")
    for expert in folder.plan.experts:
        for fold in range(expert.networks) if expert.neighbors else ():
            geography.write_training_neighbors(folder, fold)
