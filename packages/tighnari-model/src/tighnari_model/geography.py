"""Everything that the model asks of geolabel. The answers are Parquet files, which the rest reads."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import geolabel
import numpy as np
import polars as pl
from geolabel import earth
from geolabel.blocks import block_of
from geolabel.errors import InputError
from geolabel.io.grouping import SAME_PLACE_M
from geolabel.io.reading import Reader
from geolabel.io.tables import name_of
from geolabel.labels import comparable
from geolabel.metrics import overlap_warning
from geolabel.nearest import points_of
from geolabel.options import Source, Strategy
from geolabel.sitewise import swap_warning
from geolabel.surveys import Surveys

from tighnari_model.config import Config, Geography
from tighnari_model.data import store as stores
from tighnari_model.data.surveys import split

if TYPE_CHECKING:  # it imports torch, which `prepare` does not need
    from tighnari_model.model_folder import ModelFolder

log = logging.getLogger(__name__)
_LEAST_BLOCKS_PER_FOLD = 6


def read(source: Source, *, sites: bool = False) -> Surveys:
    """A survey table, with its summary logged."""
    with Reader({}) as reader:
        surveys = reader.read(source, "sites" if sites else "surveys")
    if not isinstance(source, Surveys):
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
    def of(cls, model: ModelFolder) -> Known:
        pa, po = model.surveys("pa"), model.surveys("vote-po")
        return cls(pa and geolabel.convert(pa), po and geolabel.convert(po))  # type: ignore[arg-type]


def describe(sites: Surveys, known: Known, config: Config, folder: Path, *, neighbors: bool) -> None:
    """Write the sites' `partition`, `neighbors`, `pa-vote` and `po-vote`, as far as the model uses them."""
    radius_km = config.geography.radius_km
    if known.pa is not None:
        if "partition" in sites.table.columns:
            sites.write(folder / "partition.parquet")
        else:
            geolabel.partition(sites, pa=known.pa, radius_km=radius_km, output=folder / "partition.parquet")
        if neighbors:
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
    neighbors = "near" in model.experts and config.near.neighbors
    for fold in range(max(model.experts.values())):
        train, validation = split(model.lead, fold)
        if len(train) < 2:
            raise InputError(f"the buffer leaves fold {fold} no surveys to train on: the study area is too small")
        places = lead.table.select(stores.PLACE)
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
        describe(sites, usable, config, model.fold(fold), neighbors=neighbors)
        if neighbors:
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
        return Surveys(table.select(stores.PLACE))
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
    return Surveys(table.select(*stores.PLACE, "distance_km", "partition"))


def _clashes(a: pl.DataFrame, b: pl.DataFrame) -> pl.Series:
    """The ids that two tables put at different places."""
    ids = comparable(a["survey_id"], b["survey_id"])
    both = (
        a.select(ids[0], "lon", "lat").join(b.select(ids[1], "lon", "lat").drop_nulls(), "survey_id").sort("survey_id")
    )
    apart = earth.distance_km(points_of(both), points_of(both.select(lon="lon_right", lat="lat_right")))
    return both["survey_id"].filter(apart * 1000 > SAME_PLACE_M)


def check_places(store: stores.Store, sets: dict[str, pl.DataFrame], trained: ModelFolder | None = None) -> None:
    """Refuse a store that would give a survey the features of another with the same id."""
    others: list[tuple[str, pl.DataFrame, list[str] | None]] = []
    if trained is not None:
        digests = trained.manifest["shared_sources"]
        others = [
            (name, pl.read_parquet(trained.path / f"{name}.parquet", columns=[*stores.PLACE]), digests[name])
            for name in digests
        ]
    for name, table in sets.items():
        used = used_sources(store, name, table)
        for source, rows in used:
            mine = table.filter(rows)
            if "lon" in source.index.column_names:
                clashes = _clashes(mine, pl.DataFrame(source.index.select(stores.PLACE)))
                if len(clashes):
                    raise InputError(
                        f"{store.folder}: {source.name} has survey {clashes[0]} at another place than set {name} has. "
                        f"If sets reuse ids, give each its own source, as in --features {name}=FILE"
                    )
            elif source.set is None:
                for other, theirs, shared in others:
                    if (shared is None or source.digest in shared) and len(clashes := _clashes(mine, theirs)):
                        raise InputError(
                            f"{store.folder}: id {clashes[0]} is at one place in set {name} and another in set "
                            f"{other}, but {source.name} serves both. Give each its own, as in --features {name}=FILE"
                        )
        if any(source.set is None for source, _ in used):
            others.append((name, table, [source.digest for source, _ in used]))


def used_sources(store: stores.Store, name: str, table: pl.DataFrame) -> list[tuple[stores.Source, np.ndarray]]:
    """The sources that supply something to a set, each with a mask of the surveys that it supplies."""
    ids, used = table.select("survey_id").to_arrow()["survey_id"], []
    supplied: dict[str, np.ndarray] = {}
    for source in store.serving(name):
        has, new = source.rows(ids) >= 0, np.zeros(len(ids), bool)
        for item in source.columns or [source.name]:
            new |= has & ~supplied.setdefault(item, np.zeros(len(ids), bool))
            supplied[item] = supplied[item] | has
        if new.any():
            used.append((source, new))
    return used
