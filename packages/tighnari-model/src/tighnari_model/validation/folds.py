"""The members as fitted without each fold, and their scores for the surveys that it holds."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from geolabel.support.parallel import report_progress

from tighnari_model import geography
from tighnari_model.data.features import Features
from tighnari_model.data.store import PLACE
from tighnari_model.data.tables import thin
from tighnari_model.decoders.base import HeldOut
from tighnari_model.hardware import Hardware
from tighnari_model.members import members_of
from tighnari_model.members.base import Member, Sites
from tighnari_model.model_folder import ModelFolder, Outlook

_HELD_OUT_CELLS = 40_000_000


@dataclass(frozen=True)
class Fold:
    """`sites` and their `rows` among the features, by set: the surveys that are held out, and any background."""

    number: int
    members: dict[str, Member]
    sites: dict[str, Sites]
    rows: dict[str, np.ndarray]

    def members_for(self, outlook: Outlook) -> dict[str, Member]:
        return {name: own for name, own in self.members.items() if outlook == "surveyed" or not own.needs_place}


def fit_folds(folder: ModelFolder, features: Features, hardware: Hardware) -> list[Fold]:
    folds, count = [], folder.plan.folds
    for number in range(count):
        members = {name: own for name, own in members_of(folder, hardware).items() if own.can_hold_out(number)}
        for member in members.values():
            member.fit(features, number)
        fold, pa = Fold(number, members, {}, {}), geography.plots_of(folder, number)
        for name in {folder.lead_name, "background"} & folder.sampled_sets.keys():
            surveys = pl.DataFrame(folder.sampled_sets[name].select([*PLACE, "fold"]))
            own = np.flatnonzero(surveys["fold"] == number)
            own = thin(own, _HELD_OUT_CELLS // (len(folder.vocabulary) * count))
            fold.rows[name] = folder.training_rows(name, None)[own]
            fold.sites[name] = Sites(surveys[own], features.take(fold.rows[name]), pa, folder)
        folds.append(fold)
        report_progress("Fitting the other members", number + 1, count)
    return folds


def held_out_scores(folder: ModelFolder, folds: list[Fold], set_name: str, outlook: Outlook) -> HeldOut:
    """Each member's scores for a set's held-out rows, fold after fold."""
    species, labels = len(folder.vocabulary), folder.lead_labels
    scores: dict[str, list[torch.Tensor]] = {name: [] for name in folds[0].members_for(outlook)}
    distances = []
    for fold in folds:
        sites = fold.sites[set_name] if outlook == "surveyed" else fold.sites[set_name].unplaced()
        if not len(sites):
            continue
        for name, member in fold.members_for(outlook).items():
            scores[name].append(member.score(sites, np.arange(len(sites))).cpu())
        distances.append(sites.distance_km)
    rows = np.concatenate([fold.rows[set_name] for fold in folds])
    present = labels.dense(rows, species) if set_name == folder.lead_name else np.zeros((len(rows), species), "f4")
    return HeldOut(
        scores={name: torch.cat(scores.pop(name)) for name in list(scores)},
        labels=torch.from_numpy(present),
        distance_km=np.concatenate(distances),
        po_only=np.setdiff1d(np.arange(species), labels.columns).tolist(),
        # Networks share a response among correlated predictors, and so understate a change in any one.
        favourite="smooth" if outlook == "environment" else None,
    )
