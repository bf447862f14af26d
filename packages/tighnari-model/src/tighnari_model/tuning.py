"""Fitting the members and the decoder on held-out folds, and how well each member does there."""

import logging
from collections import defaultdict
from dataclasses import dataclass

import geolabel
import numpy as np
import polars as pl
import torch

from tighnari_model import geography
from tighnari_model.data.features import Features
from tighnari_model.data.store import PLACE
from tighnari_model.data.tables import split, thin
from tighnari_model.decoders import decoder_type
from tighnari_model.decoders.base import Decoder, HeldOut
from tighnari_model.decoders.lists import commonest, f1_of
from tighnari_model.hardware import Hardware
from tighnari_model.members import members_of
from tighnari_model.members.base import Member, Sites
from tighnari_model.model_folder import ModelFolder

log = logging.getLogger(__name__)
_HELD_OUT_CELLS = 40_000_000


@dataclass
class Validation:
    rows: np.ndarray
    held_out: HeldOut


def tune(folder: ModelFolder, features: Features, hardware: Hardware) -> Decoder:
    """Fit the decoder, write validation.parquet, and save the members as fitted on every survey."""
    members = list(members_of(folder, hardware).values())
    validation = score_folds(folder, features, members)
    rows, held_out = validation.rows, validation.held_out
    for member in members:
        member.fit(features, None)
        member.save()
    decoder = decoder_type(folder.config).fit(folder.config, held_out)
    _write_validation(folder, decoder, held_out, rows)
    return decoder


def score_folds(folder: ModelFolder, features: Features, members: list[Member]) -> Validation:
    """The rows of the held-out surveys, and each member's scores for them."""
    species, folds, labels = len(folder.vocabulary), folder.plan.folds, folder.lead_labels
    places = pl.DataFrame(folder.lead.select(PLACE))
    scores, rows, distances = defaultdict(list), [], []
    for fold in range(folds):
        own = thin(split(folder.lead, fold)[1], _HELD_OUT_CELLS // (species * folds))
        sites = Sites(places[own], features.take(own), geography.usable_surveys(folder, "pa", fold), folder)
        for member in members:
            if member.can_hold_out(fold):
                member.fit(features, fold)
                scores[member.name].append(member.score(sites, np.arange(len(own))).cpu())
        rows.append(own)
        distances.append(sites.distance_km)
    held_out = HeldOut(
        scores={name: torch.cat(scores.pop(name)) for name in list(scores)},
        labels=torch.from_numpy(labels.dense(np.concatenate(rows), species)),
        distance_km=np.concatenate(distances),
        po_only=np.setdiff1d(np.arange(species), labels.columns).tolist(),
    )
    return Validation(np.concatenate(rows), held_out)


def _write_validation(folder: ModelFolder, decoder: Decoder, held_out: HeldOut, rows: np.ndarray) -> None:
    """Each held-out survey's F1: for the commonest species, for each member alone, and for the mixture."""
    count = held_out.shared_rows
    labels = held_out.labels[:count]
    f1 = {"commonest": f1_of(commonest(folder.lead_labels.frequencies(len(folder.vocabulary))), labels).numpy()}
    for only in [*decoder.curves, None]:
        _, listed = decoder(held_out.question(only))
        f1[only or "mixture"] = f1_of(listed, labels).numpy()
    places = pl.DataFrame(folder.lead.select(PLACE))[rows[:count]]
    table = places.with_columns(distance_km=held_out.distance_km[:count], **f1)
    geolabel.write_table(table, folder.path / "validation.parquet")
    means = ", ".join(f"{name} {values.mean():.3f}" for name, values in f1.items())
    log.info(f"Validation F1 on {count:,} held-out surveys: {means}")
