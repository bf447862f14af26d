"""Everything that the model asks of geolabel's geometry."""

import logging
from dataclasses import asdict
from pathlib import Path

import geolabel
import numpy as np
import polars as pl
import pyarrow as pa
from geolabel import Surveys
from geolabel.support.errors import InputError, name_of
from geolabel.support.options import Source, Strategy

from tighnari_model.config import GeographySettings
from tighnari_model.data.store import PLACE
from tighnari_model.data.tables import split
from tighnari_model.decoders.base import VoteRule
from tighnari_model.model_folder import ModelFolder

log = logging.getLogger(__name__)
_LEAST_BLOCKS_PER_FOLD = 6


def aggregate(records: Surveys, strategy: Strategy, config: GeographySettings, output: Path | None = None) -> Surveys:
    """Raw records, merged by patch."""
    patches = geolabel.aggregate(
        records,
        strategy=strategy,
        patch_size_m=config.patch_size_m,
        rare_below=config.rare_below,
        patch_crs=config.patch_crs or None,
        output=output,
    )
    log.info("\n".join(patches.summary[1:]))
    return patches


def training_sets(given: dict[str, Surveys], config: GeographySettings) -> dict[str, Surveys]:
    """The `pa`, `po` and `vote-po` surveys. Raw records are aggregated, and an aggregate never is."""
    sets = dict(given)
    if "po" in given and "vote-po" not in given:
        sets["vote-po"] = given["po"]
        if "n_merged" in given["po"].table.columns:
            log.info("The PO surveys come aggregated and no --vote-po was given, so they also vote.")
    strategies: dict[str, Strategy] = {"po": "balanced", "vote-po": "strict"}
    for name, strategy in strategies.items():
        if name in sets and "n_merged" not in sets[name].table.columns:
            sets[name] = aggregate(sets[name], strategy, config)
    if "pa" in sets and "po" in sets:
        warn_of_mismatches(sets["pa"].table, sets["po"].table)
    return sets


def warn_of_mismatches(a: pl.DataFrame, b: pl.DataFrame) -> None:
    for warning in geolabel.mismatches(a, b):
        log.warning(warning)


def moved_ids(a: pl.DataFrame, b: pl.DataFrame) -> pl.Series:
    """The ids that two tables put at different places."""
    return geolabel.moved_ids(a, b)


def with_folds(surveys: Surveys, config: GeographySettings, seed: int) -> Surveys:
    """The surveys with `fold` and `buffer_of`. Blocks shrink to fit a small study area."""
    table, block_km, buffer_km = surveys.table, config.block_km, config.buffer_km
    places = table.select("lon", "lat").n_unique()
    if places < 2 * config.folds:
        raise InputError(f"the surveys lie at {places} places, too few for {config.folds} spatial folds")
    enough_blocks = min(_LEAST_BLOCKS_PER_FOLD * config.folds, places // 2)
    while block_km > 0.002 and len(np.unique(geolabel.block_of(table, block_km))) < enough_blocks:
        block_km /= 2
        buffer_km = min(buffer_km, block_km / 4)
    if "n_merged" in table.columns:  # patches that overlap share labels
        buffer_km = max(buffer_km, config.patch_size_m * 2**0.5 / 1000)
    folded = geolabel.folds(surveys, folds=config.folds, block_km=block_km, buffer_km=buffer_km, seed=seed)
    log.info("Blocks of %g km: %s", block_km, folded.summary[-1])
    return folded


def hold_out(surveys: Surveys, config: GeographySettings) -> tuple[Surveys, Surveys]:
    """Surveys to train on, and one buffered fold to test on."""
    table = geolabel.folds(surveys, folds=config.folds, block_km=config.block_km, buffer_km=config.buffer_km).table
    training, held_out = split(table.to_arrow(), 0)
    table = table.drop("fold", "buffer_of")
    return Surveys(table[training]), Surveys(table[held_out])


def usable_surveys(folder: ModelFolder, name: str, fold: int | None) -> Surveys | None:
    """The surveys of a model's set whose labels may be used, while a `fold` is held out if one is."""
    path = folder.surveys(name)
    if path is None:
        return None
    surveys = geolabel.convert(path)
    if fold is None:
        return surveys
    if name == folder.lead_name:
        return Surveys(surveys.table[folder.training_rows(name, fold)])
    if folder.lead_name == "pa":
        return surveys
    return _apart_from_fold(surveys, folder, fold) or usable_surveys(folder, "po", fold)


def _apart_from_fold(voters: Surveys, folder: ModelFolder, fold: int) -> Surveys:
    """The voters beyond a PO fold's buffer. Both come from the same records, so closer ones share its labels."""
    patches = geolabel.convert(folder.surveys("po"))
    # Under its own id, a survey would not count as its own neighbour.
    renamed = patches.table.filter(fold=fold).select("held out " + pl.col("survey_id").cast(pl.String), "lon", "lat")
    held_out = renamed.rename({renamed.columns[0]: "survey_id"})
    buffer_km = patches.provenance["parameters"]["buffer_km"]
    return Surveys(geolabel.partition(voters, pa=held_out, radius_km=buffer_km).table.filter(partition="far"))


def write_training_neighbors(folder: ModelFolder, fold: int) -> None:
    """Plots cluster, so each goes without its own block, which would give it closer neighbours than any site has."""
    radius_km = folder.config.geography.radius_km
    geolabel.neighbors(
        Surveys(pl.DataFrame(folder.lead.select(PLACE))),
        surveys=usable_surveys(folder, "pa", fold),
        radius_km=radius_km,
        leave_out_block_km=radius_km,
        output=folder.training_neighbors(fold),
    )


def distance_km(sites: pl.DataFrame, pa: Surveys | None) -> np.ndarray:
    """From each site to the nearest PA survey. Without any, every site is infinitely far."""
    if pa is None:
        return np.full(sites.height, np.inf, np.float32)
    if "distance_km" not in sites.columns:
        sites = geolabel.partition(Surveys(sites.select(PLACE)), pa=pa).table
    return sites["distance_km"].fill_null(np.inf).to_numpy()


def neighbors(sites: pl.DataFrame, surveys: Surveys, config: GeographySettings) -> pa.Table:
    """Each site's `species` and `weight`."""
    found = geolabel.neighbors(Surveys(sites.select(PLACE)), surveys=surveys, radius_km=config.radius_km)
    return found.table.select("species", "weight").to_arrow()


def vote(sites: pl.DataFrame, surveys: Surveys, rule: VoteRule) -> pa.Table:
    """Each site's `species` and `share`."""
    found = geolabel.vote(Surveys(sites.select(PLACE)), surveys=surveys, **asdict(rule))
    return found.table.select("species", "share").to_arrow()


def checked_places(sites: Surveys, source: Source, pa: Surveys | None, radius_km: float) -> pl.DataFrame:
    """The sites' places, with their `distance_km` if they bring the partition that the model would make."""
    table, made = sites.table, sites.provenance
    if pa is None or not {"partition", "distance_km"} <= set(table.columns):
        return table.select(PLACE)
    if made.get("command") == "partition":
        other_surveys = made["inputs"]["pa"] != pa.digest
        other_radius = made["parameters"]["radius_km"] != radius_km
    else:  # a text file does not say how it was made
        own = geolabel.partition(sites, pa=pa, radius_km=radius_km).table
        other_surveys = not ((own["distance_km"] - table["distance_km"]).abs() < 1e-3).all()
        other_radius = (own["partition"] != table["partition"]).any()
    if other_surveys or other_radius:
        cause = "other PA surveys than the model's" if other_surveys else f"another radius than its {radius_km:g} km"
        raise InputError(f"{name_of(source)}: this partition was made with {cause}; pass the plain sites instead")
    return table.select(*PLACE, "distance_km")
