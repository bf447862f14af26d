"""Everything that the model asks of geolabel. The answers are Parquet files, which the rest reads."""

import logging
from dataclasses import dataclass
from pathlib import Path

import geolabel
import numpy as np
import polars as pl
from geolabel.comparing import overlap_warning, swap_warning
from geolabel.earth import block_of
from geolabel.reading import Reader
from geolabel.support.errors import InputError, name_of
from geolabel.support.options import Source, Strategy
from geolabel.surveys import Surveys

from tighnari_model.config import Geography
from tighnari_model.data.store import PLACE
from tighnari_model.data.surveys import split
from tighnari_model.model_folder import ModelFolder

log = logging.getLogger(__name__)
_LEAST_BLOCKS_PER_FOLD = 6


def read(source: Source, *, sites: bool = False) -> Surveys:
    """A survey table. How it was read is logged, unless it is geolabel's own."""
    surveys = Reader({}).read(source, "sites" if sites else "surveys")
    if not (isinstance(source, Surveys) or surveys.provenance):
        log.info("\n".join(surveys.summary))
    return surveys


def aggregate(records: Surveys, strategy: Strategy, config: Geography, output: Path | None = None) -> Surveys:
    """Raw records, merged by patch."""
    patches = geolabel.aggregate(
        records, strategy=strategy, patch_size_m=config.patch_size_m, rare_below=config.rare_below,
        patch_crs=config.patch_crs or None, output=output,
    )  # fmt: skip
    log.info("\n".join(patches.summary[1:]))
    return patches


def training_sets(given: dict[str, Surveys], config: Geography) -> dict[str, Surveys]:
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
        for warning in overlap_warning(sets["pa"].table, sets["po"].table) + swap_warning(
            sets["pa"].table, sets["po"].table
        ):
            log.warning(warning)
    return sets


def write_sets(sets: dict[str, Surveys], config: Geography, seed: int, folder: Path) -> None:
    """Save the sets, the first with its folds. Blocks shrink to fit a small study area."""
    lead = "pa" if "pa" in sets else "po"
    table, block_km = sets[lead].table, config.block_km
    if (places := table.select("lon", "lat").n_unique()) < 2 * config.folds:
        raise InputError(f"the {lead.upper()} surveys lie at {places} places, too few for {config.folds} spatial folds")
    enough = min(_LEAST_BLOCKS_PER_FOLD * config.folds, places // 2)
    while block_km > 0.002 and len(np.unique(block_of(table, block_km))) < enough:
        block_km /= 2
    buffer_km = config.buffer_km if block_km == config.block_km else min(config.buffer_km, block_km / 4)
    if lead == "po":  # patches that overlap share labels
        buffer_km = max(buffer_km, config.patch_size_m * 2**0.5 / 1000)
    folded = geolabel.folds(sets[lead], folds=config.folds, block_km=block_km, buffer_km=buffer_km, seed=seed)
    log.info("Blocks of %g km: %s", block_km, folded.summary[-1])
    for name, surveys in (sets | {lead: folded}).items():
        surveys.write(folder / f"{name}.parquet")


@dataclass(frozen=True)
class Known:
    """The surveys whose labels may be used."""

    pa: Surveys | None
    po: Surveys | None

    @classmethod
    def of(cls, model: ModelFolder) -> "Known":
        pa, po = model.surveys("pa"), model.surveys("vote-po")
        return cls(pa and geolabel.convert(pa), po and geolabel.convert(po))  # type: ignore[arg-type]


def describe(sites: Surveys, known: Known, model: ModelFolder, folder: Path) -> None:
    """Write the sites' `partition`, `neighbors`, `pa-vote` and `po-vote`, as far as the model uses them."""
    config, radius_km = model.config, model.config.geography.radius_km
    if known.pa is not None:
        if "partition" in sites.table.columns:
            sites.write(folder / "partition.parquet")
        else:
            geolabel.partition(sites, pa=known.pa, radius_km=radius_km, output=folder / "partition.parquet")
        if model.uses_neighbors:
            geolabel.neighbors(sites, surveys=known.pa, radius_km=radius_km, output=folder / "neighbors.parquet")
    for name, voters, rule in (("pa", known.pa, config.near), ("po", known.po, config.far)):
        soft = config.decoding.rule == "blend"
        k = config.decoding.soft_vote_k if soft else rule.vote_k
        if voters is not None and k and (name == "pa" or config.training.scheme in ("experts", "po")):
            share = 0 if soft else rule.vote_share
            geolabel.vote(
                sites, surveys=voters, k=k, min_share=share, weighted=soft, output=folder / f"{name}-vote.parquet"
            )


def write_folds(model: ModelFolder) -> None:
    """For each fold, describe its validation surveys by its training surveys, and by nothing that they share."""
    config, known = model.config, Known.of(model)
    lead = geolabel.convert(model.surveys(next(iter(model.sets))))
    for fold in range(max(model.experts.values())):
        train, validation = split(model.lead, fold)
        if len(train) < 2:
            raise InputError(f"the buffer leaves fold {fold} no surveys to train on: the study area is too small")
        places = lead.table.select(PLACE)
        sites, training = Surveys(places[validation]), Surveys(lead.table[train])
        if known.pa is not None:
            usable = Known(training, known.po)
        else:
            assert known.po is not None
            strangers = Surveys(
                sites.table.with_columns(survey_id="held out " + pl.col("survey_id").cast(pl.String)).sort("survey_id")
            )
            apart = geolabel.partition(known.po, pa=strangers, radius_km=lead.provenance["parameters"]["buffer_km"])
            voters = apart.table.filter(partition="far")
            usable = Known(None, Surveys(voters) if voters.height else training)
        describe(sites, usable, model, model.fold(fold))
        if model.uses_neighbors:
            # Plots cluster, so a survey's own block would give it closer neighbours than any site will have.
            geolabel.neighbors(
                Surveys(places), surveys=training, radius_km=config.geography.radius_km,
                leave_out_block_km=config.geography.radius_km, output=model.fold(fold) / "training-neighbors.parquet",
            )  # fmt: skip


def read_sites(source: Source, model: ModelFolder, known: Known) -> Surveys:
    """The sites to predict. A partition that they bring must be the one that the model would make."""
    sites, radius_km = read(source, sites=True), model.config.geography.radius_km
    table, made = sites.table, sites.provenance
    for warning in swap_warning(table, (known.pa or known.po).table):  # type: ignore[union-attr]
        log.warning(warning)
    if known.pa is None or not {"partition", "distance_km"} <= set(table.columns):
        return Surveys(table.select(PLACE))
    if made.get("command") == "partition":
        other_radius = made["parameters"]["radius_km"] != radius_km
        other_surveys = made["inputs"]["pa"] != known.pa.digest
    else:  # a text file does not say how it was made
        own = geolabel.partition(sites, pa=known.pa, radius_km=radius_km).table
        other_surveys = not ((own["distance_km"] - table["distance_km"]).abs() < 1e-3).all()
        other_radius = not other_surveys and (own["partition"] != table["partition"]).any()
    if other_radius or other_surveys:
        cause = (
            f"another radius than the model's {radius_km:g} km" if other_radius else "other PA surveys than the model's"
        )
        raise InputError(f"{name_of(source)}: this partition was made with {cause}; pass the plain sites instead")
    return Surveys(table.select(*PLACE, "distance_km", "partition"))
