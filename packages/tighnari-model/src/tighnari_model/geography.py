"""Everything that the model asks of geolabel's geometry."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import geolabel
import numpy as np
import polars as pl
import pyarrow as pa
from geolabel import SurveyIndex, Surveys
from geolabel.support.errors import InputError, name_of
from geolabel.support.options import Source, Strategy
lazy from geolabel import Stack

from tighnari_model.config import GeographySettings
from tighnari_model.data.blanks import check_most_have_predictors
from tighnari_model.data.store import PLACE
from tighnari_model.data.tables import split
from tighnari_model.decoders.base import VoteRule
from tighnari_model.model_folder import ModelFolder

log = logging.getLogger(__name__)
_LEAST_BLOCKS_PER_FOLD = 6
_SAME_PLACE_KM = 0.002


def aggregate(
    records: Surveys,
    strategy: Strategy,
    config: GeographySettings,
    output: Path | None = None,
    max_uncertainty_m: float | None = None,
) -> Surveys:
    """Raw records, merged by patch."""
    patches = geolabel.aggregate(
        records,
        strategy=strategy,
        patch_size_m=config.patch_size_m,
        rare_below=config.rare_below,
        patch_crs=config.patch_crs or None,
        max_uncertainty_m=max_uncertainty_m,
        output=output,
    )
    log.info("\n".join(patches.summary[1:]))
    return patches


def training_sets(given: dict[str, Surveys], config: GeographySettings, max_uncertainty_m: float) -> dict[str, Surveys]:
    """The `pa`, `po` and `vote-po` surveys. Raw records are aggregated, and an aggregate never is."""
    sets = dict(given)
    if "po" in given and "vote-po" not in given:
        sets["vote-po"] = given["po"]
        if "n_merged" in given["po"].table.columns:
            log.info("The PO surveys come aggregated and no --vote-po was given, so they also vote.")
    strategies: dict[str, Strategy] = {"po": "balanced", "vote-po": "strict"}
    for name, strategy in strategies.items():
        if name in sets and "n_merged" not in sets[name].table.columns:
            sets[name] = aggregate(sets[name], strategy, config, max_uncertainty_m=max_uncertainty_m)
    if "po" in given and "fold" in given["po"].table.columns and "fold" not in sets["po"].table.columns:
        folds = given["po"].table.select("survey_id", "fold")
        sets["po"] = Surveys(sets["po"].table.join(folds, "survey_id", maintain_order="left"), sets["po"].provenance)
    if "pa" in sets and "po" in sets:
        warn_of_mismatches(sets["pa"].table, sets["po"].table)
    return sets


def warn_of_mismatches(a: pl.DataFrame, b: pl.DataFrame) -> None:
    for warning in geolabel.mismatches(a, b):
        log.warning(warning)


def moved_ids(a: pl.DataFrame, b: pl.DataFrame) -> pl.Series:
    """The ids that two tables put at different places."""
    return geolabel.moved_ids(a, b)


def background(rasters: Stack, area: Source, seed: int, count: int = 10_000) -> Surveys:
    """Sites drawn evenly over the part of an area where the rasters have data."""
    return geolabel.background(rasters, area=area, n=count, seed=seed)


def extent_on(rasters: Stack, surveys: pl.DataFrame, margin: float = 0.0) -> tuple[float, float, float, float]:
    """West, south, east and north of the surveys that lie on the rasters, widened by a share of the longer side."""
    sample = surveys.gather_every(surveys.height // 200_000 + 1)
    on_rasters = np.isfinite(rasters.at(sample["lon"], sample["lat"])).sum(axis=1) > 0
    check_most_have_predictors(on_rasters, "surveys", rasters=True)
    surveys = sample.filter(on_rasters)
    lon, lat = np.sort(surveys["lon"].to_numpy()), surveys["lat"].to_numpy()
    gaps = np.diff(lon, append=lon[0] + 360)  # the box is the rest of the circle, beside the widest gap
    west, width = lon[(gaps.argmax() + 1) % len(lon)], 360 - gaps.max()
    squeeze = max(np.cos(np.radians(lat.mean())), 0.1)
    reach = max(margin * max(width * squeeze, np.ptp(lat)), 1e-4)
    south, north = max(lat.min() - reach, -90), min(lat.max() + reach, 90)
    west, width = west - reach / squeeze, width + 2 * reach / squeeze
    if width >= 360:
        return -180, south, 180, north
    return (west + 180) % 360 - 180, south, (west + width + 180) % 360 - 180, north


def likely_mapped(rasters: Stack, surveys: pl.DataFrame, seed: int) -> Surveys:
    """Sites in the surveys' extent whose environments are among theirs. Elsewhere a map has little to decide."""
    sites = background(rasters, extent_on(rasters, surveys), seed, count=5000).table
    sample = surveys.gather_every(surveys.height // 20_000 + 1)
    surveyed = pl.DataFrame(rasters.at(sample["lon"], sample["lat"]), orient="row").fill_nan(None)
    low, high = (surveyed.quantile(share).to_numpy() for share in (0.02, 0.98))
    values = rasters.at(sites["lon"], sites["lat"])
    outside = np.count_nonzero((values < low) | (values > high), axis=1)
    alike = sites.filter(outside == 0)
    return Surveys(alike if alike.height >= 50 else sites)


def blocks(surveys: pl.DataFrame, block_km: float) -> np.ndarray:
    """Each survey's block."""
    return geolabel.block_of(surveys, block_km)


def with_folds(
    surveys: Surveys, config: GeographySettings, seed: int, *, like: Source | None, rasters: Stack | None
) -> tuple[Surveys, dict[str, Any]]:
    """The surveys with `fold` and `buffer_of`, and how those were made. Folds that the surveys bring are kept.

    Blocks shrink to fit a small study area, and grow until held-out surveys lie as far from training as the sites
    that they should be `like`. The surveys in one cell of the `rasters` stay together.
    """
    table, (block_km, buffer_km) = surveys.table.drop("buffer_of", strict=False), _fitting_sizes(surveys.table, config)
    if "fold" not in table.columns:
        places = table.select(PLACE) if rasters is None else _one_place_a_cell(table.select(PLACE), rasters, config)
        sizing: dict[str, Any] = {"block_km": block_km} if like is None else {"like": like, "min_block_km": block_km}
        dealt = geolabel.folds(Surveys(places), folds=config.folds, buffer_km=buffer_km, seed=seed, **sizing)
        table, block_km = table.with_columns(dealt.table["fold"]), dealt.provenance["parameters"]["block_km"]
        log.info(f"Validating on {config.folds} folds of {block_km:g} km blocks.")
    else:
        log.info("Validating on the surveys' own folds.")
    folded = geolabel.folds(Surveys(table), buffer_km=buffer_km, like=Surveys(table[:1]) if like is None else like)
    made = folded.provenance["parameters"] | {"block_km": block_km, "own": "fold" in surveys.table.columns}
    if like is None:  # one survey stood in for the sites, so that the held-out distances are measured
        made.pop("sites_km", None)
    for line in folded.summary:
        if line.startswith("Held-out" if like is None else ("Held-out", "The sites", "Warning")):
            log.info(line)
    return folded, made


def _fitting_sizes(table: pl.DataFrame, config: GeographySettings) -> tuple[float, float]:
    """The sizes of a block and of the buffer."""
    block_km, buffer_km = config.block_km, config.buffer_km
    places = table.select("lon", "lat").n_unique()
    if places < 2 * config.folds and "fold" not in table.columns:
        raise InputError(f"the surveys lie at {places} places, too few for {config.folds} spatial folds")
    enough_blocks = min(_LEAST_BLOCKS_PER_FOLD * config.folds, places // 2)
    while block_km > 0.002 and len(np.unique(blocks(table, block_km))) < enough_blocks:
        block_km /= 2
        buffer_km = min(buffer_km, block_km / 4)
    if "n_merged" in table.columns:  # patches that overlap share labels
        buffer_km = max(buffer_km, config.patch_size_m * 2**0.5 / 1000)
    return block_km, buffer_km


def _one_place_a_cell(places: pl.DataFrame, rasters: Stack, config: GeographySettings) -> pl.DataFrame:
    """Each survey moved to the first in its cell, of the coarsest layer that leaves enough cells for the folds."""
    grids = sorted({layer.raster.grid for layer in rasters.layers}, key=lambda grid: -grid.typical_km2)
    for grid in grids:
        row, column = (pl.Series(np.floor(own)) for own in grid.pixels(*places.select("lon", "lat").to_numpy().T))
        moved = places.with_columns(pl.col("lon", "lat").first().over(row, column))
        if moved.select("lon", "lat").n_unique() >= min(_LEAST_BLOCKS_PER_FOLD * config.folds, places.height // 2):
            return moved
    return places


def with_nearest_fold(sites: pl.DataFrame, surveys: pl.DataFrame) -> pl.DataFrame:
    """The sites, each with the `fold` of the nearest survey."""
    return sites.with_columns(surveys["fold"].gather(_nearest(sites, surveys)["survey"]))


def closest_pairs(sites: pl.DataFrame, surveys: pl.DataFrame) -> pl.DataFrame:
    """The rows of a `site` and its nearest `survey`, closest first and each survey once, with the step between them."""
    pairs = _nearest(sites, surveys).sort("distance_km", "site").unique("survey", keep="first", maintain_order=True)
    step = sites.select("lon", "lat")[pairs["site"]] - surveys.select("lon", "lat")[pairs["survey"]]
    apart = pl.col("distance_km") > _SAME_PLACE_KM
    return pairs.with_columns(east=((step["lon"] + 180) % 360 - 180) * apart, north=step["lat"] * apart)


def _nearest(sites: pl.DataFrame, surveys: pl.DataFrame) -> pl.DataFrame:
    """Each `site`'s nearest `survey`, by row. Their ids are kept apart, as a survey is never its own neighbour."""
    numbered = sites.select("lon", "lat", survey_id=pl.int_range(pl.len()) - pl.len().cast(pl.Int64))
    known = surveys.select("lon", "lat", survey_id=pl.int_range(pl.len()))
    found = geolabel.partition(Surveys(numbered), pa=Surveys(known)).table
    return found.select("distance_km", site=pl.int_range(pl.len()), survey="nearest_id")


def hold_out(surveys: Surveys, config: GeographySettings) -> tuple[Surveys, Surveys]:
    """Surveys to train on, and one buffered fold to test on."""
    unfolded = Surveys(surveys.table.drop("fold", "buffer_of", strict=False))
    table = geolabel.folds(unfolded, folds=config.folds, block_km=config.block_km, buffer_km=config.buffer_km).table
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
    held_out = patches.table.filter(fold=fold).select("lon", "lat", survey_id=pl.format("held out {}", "survey_id"))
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


def plots_of(folder: ModelFolder, fold: int | None) -> SurveyIndex | None:
    """The PA surveys that may be used, while a `fold` is held out if one is."""
    surveys = usable_surveys(folder, "pa", fold)
    return None if surveys is None else SurveyIndex(surveys)


def voters(surveys: Surveys, rule: VoteRule) -> SurveyIndex:
    return SurveyIndex(surveys, **asdict(rule))


def are_near(sites: pl.DataFrame, pa: Surveys, radius_km: float) -> np.ndarray:
    """A mask of the sites that have a PA survey within the radius."""
    return SurveyIndex(pa).distance_km(sites) <= radius_km


def neighbors(sites: pl.DataFrame, surveys: Surveys, config: GeographySettings) -> pa.Table:
    """Each site's `species` and `weight`."""
    found = geolabel.neighbors(Surveys(sites.select(PLACE)), surveys=surveys, radius_km=config.radius_km)
    return found.table.select("species", "weight").to_arrow()


def checked_places(sites: Surveys, source: Source, plots: SurveyIndex | None, radius_km: float) -> pl.DataFrame:
    """The sites' places, with their `distance_km` if they bring the partition that the model would make."""
    table, made = sites.table, sites.provenance
    if plots is None or not {"partition", "distance_km"} <= set(table.columns):
        return table.select(PLACE)
    if made.get("command") == "partition":
        other_surveys = made["inputs"]["pa"] != plots.surveys.digest
        other_radius = made["parameters"]["radius_km"] != radius_km
    else:  # a text file does not say how it was made
        own = geolabel.partition(sites, pa=plots.surveys, radius_km=radius_km).table
        other_surveys = not ((own["distance_km"] - table["distance_km"]).abs() < 1e-3).all()
        other_radius = (own["partition"] != table["partition"]).any()
    if other_surveys or other_radius:
        cause = "other PA surveys than the model's" if other_surveys else f"another radius than its {radius_km:g} km"
        raise InputError(f"{name_of(source)}: this partition was made with {cause}; pass the plain sites instead")
    return table.select(*PLACE, "distance_km")
