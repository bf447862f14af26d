"""`map`: species' ranges over rasters, or over a grid of sites."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import geolabel
from geolabel.support.errors import InputError, listing
from geolabel.support.files import check_output
from geolabel.support.options import FilePath, ReadOptions, Source

from tighnari_model.checks.outlook import choose_outlook
from tighnari_model.hardware import threads_for_all
from tighnari_model.ingest.arguments import as_list
from tighnari_model.ingest.predictors import Predictors
from tighnari_model.mapping.atlas import NAMES, write_atlas
from tighnari_model.mapping.cells import Canvas, RasterCanvas, SiteCanvas
from tighnari_model.mapping.picture import picture_paths, write_picture
from tighnari_model.mapping.windows import Painter
from tighnari_model.model import Model
from tighnari_model.outputs import output_folder
from tighnari_model.query import Query

log = logging.getLogger(__name__)
_PICTURES = (".png", ".tif")


def map(
    model: FilePath,
    *,
    rasters: Any = None,
    future: Any = None,
    store: FilePath | None = None,
    sites: Source | None = None,
    species: str | int | Iterable[str | int] | None = None,
    area: Source | None = None,
    cell_km: float | None = None,
    uncertainty: bool = False,
    scenario: bool | None = None,
    trust: str | Iterable[str] | None = None,
    categorical: str | Iterable[str] | None = None,
    device: str = "auto",
    threads: int | None = None,
    output: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> list[Path]:
    """Map species as GeoTIFFs and a page, and return the paths of the files.

    Args:
        model: A folder that `train` finished, or that `export` wrote.
        rasters: Files, folders, patterns or NAME=FILE, whose layers are matched to the model's by name.
        future: Layers that replace those of the same name. Both times are then mapped from the environment alone,
            so that they can be compared.
        store: With `sites`, a store that has the model's columns for them.
        sites: The output of `geolabel grid`, to map in place of the rasters' own cells.
        species: The species to map. By default, all.
        area: Polygons, or west,south,east,north. By default, all of the finest layer.
        cell_km: The side of a cell. By default, the finest layer's.
        uncertainty: Also map the spread among the folds' models.
        scenario: Whether the predictors are another time's, so that only the environment counts. By default,
            that is judged from how they differ from the training ones at the same places.
        trust: Inputs to take as they are, though they are missing or look like other units.
        categorical: Class codes. Those of the model need not be named again.
        device: A torch device. By default, the best.
        threads: By default, every core.
        output: A folder: by default, maps. For one species it may be a `.png` or `.tif` file, and the other is
            written beside it: by default, with a store, range.png.
    """
    path = Path(output or default_output(store, species))
    with threads_for_all(threads):
        trained = Model(model, device=device, species=as_list(species))
        predictors = Predictors.open(store, None, rasters, None, options)
        futures = as_list(future)
        if futures and (scenario is False or sites is not None or store is not None):
            raise InputError("--future needs --rasters alone, and cannot go with --no-scenario")
        if uncertainty and trained.folder.plan.fold_models < 2:
            raise InputError("--uncertainty needs models for two or more folds: train with near.models of 2 or more")

        if sites is not None or store is not None:
            if area is not None or cell_km is not None:
                raise InputError("--area and --cell-km are for rasters; give them to `geolabel grid` instead")
            with geolabel.Reader(options) as reader:
                query = Query.read(trained, predictors, sites, trust=as_list(trust), reader=reader)
            canvases: list[Canvas] = [SiteCanvas(query)]
            changes, files = query.changes, predictors.files
        else:
            own = _raster_canvases(trained, predictors, future if futures else None, area, cell_km, options)
            changes, *_ = [canvas.check(as_list(trust)) for canvas in own]
            canvases, files = list(own), [file for canvas in own for file in canvas.rasters.files]

        outlook = choose_outlook(trained.folder, changes, True if futures else scenario)
        painter = Painter(trained, trained.ensemble(outlook), outlook, uncertainty)
        if painter.ensemble.thresholds is None:
            log.info("Version 0.1 or ablate trained this model, so it has no thresholds: train again to get range.tif.")
        return _write(path, painter, canvases, [*files, *trained.folder.files])


def default_output(store: FilePath | None, species: Any) -> str:
    return "range.png" if store is not None and len(as_list(species)) == 1 else "maps"


def _raster_canvases(
    model: Model, given: Predictors, future: Any, area: Source | None, cell_km: float | None, options: ReadOptions
) -> list[RasterCanvas]:
    """The present's canvas, and then any future's."""
    now = given.for_model(model.folder.schema, "sites")
    assert now.rasters is not None and given.rasters is not None
    canvases = [RasterCanvas(model, now, now.rasters.grid(area=area, cell_km=cell_km))]
    if future is not None:
        later = now.rasters.replace(geolabel.Stack.open(future, crs=options.get("crs")), ignore=given.rasters.names)
        canvases.append(replace(canvases[0], predictors=replace(now, rasters=later)))
        if same := [own.name for own, other in zip(now.rasters.layers, later.layers, strict=True) if own == other]:
            log.info(f"These layers stay as they are now: {listing(same)}")
    return canvases


def _write(path: Path, painter: Painter, canvases: list[Canvas], inputs: list[Path]) -> list[Path]:
    if path.suffix.lower() not in _PICTURES:
        with output_folder(path, "maps", NAMES, inputs) as scratch:
            write_atlas(scratch, painter, canvases)
        return [path / name for name in NAMES if (path / name).exists()]
    if len(painter.model.species) > 1 or len(canvases) > 1 or painter.uncertainty:
        raise InputError(f"{path}: a picture shows one --species at one time; for more, give -o a folder")
    png, tif = picture_paths(path)
    for own in png, tif:
        check_output(own, inputs, suffixes=_PICTURES)
    write_picture(png, tif, painter, canvases[0])
    return [png, tif]
