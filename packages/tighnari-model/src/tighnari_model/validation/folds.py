"""The members as fitted without each fold, and their scores for the surveys that it holds."""

from copy import copy
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch

from tighnari_model import geography
from tighnari_model.data.features import Features
from tighnari_model.data.store import PLACE
from tighnari_model.data.tables import thin
from tighnari_model.decoders.base import HeldOut
from tighnari_model.hardware import Hardware, side_by_side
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


def fit_members(folder: ModelFolder, features: Features, hardware: Hardware) -> tuple[dict[str, Member], list[Fold]]:
    """The members as fitted on every survey, which are saved, and as fitted for each fold."""
    prepared = members_of(folder, hardware)
    # On a worker's share of the threads, like the folds, since rounding depends on their number.
    list(side_by_side(lambda own: own.prepare(features), list(prepared.values()), None, alone=not hardware.cpu))

    def fit(fold: int | None) -> dict[str, Member]:
        members = {name: copy(own) for name, own in prepared.items() if fold is None or own.can_hold_out(fold)}
        for member in members.values():
            member.fit(features, fold)
        return members

    numbers = [None, *range(folder.plan.folds)]
    final, *by_fold = side_by_side(fit, numbers, "Fitting the other members", alone=not hardware.cpu)
    for name, member in final.items():
        member.save([members[name] for members in by_fold if name in members])
        member.load()
    return final, [_fold(folder, features, number, members) for number, members in enumerate(by_fold)]


def _fold(folder: ModelFolder, features: Features, number: int, members: dict[str, Member]) -> Fold:
    fold, pa = Fold(number, members, {}, {}), geography.plots_of(folder, number)
    for name in [own for own in (folder.lead_name, "background") if own in folder.sampled_sets]:
        surveys = pl.DataFrame(folder.sampled_sets[name].select([*PLACE, "fold"]))
        own = np.flatnonzero(surveys["fold"] == number)
        own = thin(own, _HELD_OUT_CELLS // (len(folder.vocabulary) * folder.plan.folds))
        fold.rows[name] = folder.training_rows(name, None)[own]
        fold.sites[name] = Sites(surveys[own], features.take(fold.rows[name]), pa, folder)
    return fold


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
