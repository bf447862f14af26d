"""Permutation importance: how much held-out AUC each species loses when a predictor is shuffled."""

from dataclasses import replace

import numpy as np
import polars as pl
import torch
from geolabel.support.parallel import report_progress
from torch import Tensor

from tighnari_model.data.features import Features
from tighnari_model.ensemble import Ensemble
from tighnari_model.members.base import Sites
from tighnari_model.model_folder import ModelFolder
from tighnari_model.validation.folds import Fold

POSITION = "(position)"
_MOST_ROWS, _MOST_CELLS, _MOST_PREDICTIONS = 2000, 2_000_000, 50_000
_BINS, _LOWEST_LOGIT, _HIGHEST_LOGIT = 512, -16, 8
_LEAST_PRESENCES = 5


def importance(folder: ModelFolder, features: Features, folds: list[Fold], ensemble: Ensemble) -> pl.DataFrame:
    """Rows of `species`, `predictor` and `importance`. It is null for a species with too few held-out presences.

    Position, the image and each cube count as one predictor each. All species are measured in the same pass.
    """
    names, species = [*folder.schema.columns, *features.arrays, POSITION], len(folder.vocabulary)
    folds = [fold for fold in folds if fold.members.keys() >= set(ensemble.decoder.members)]
    rows = np.concatenate([own for fold in folds for own in fold.rows.values()])
    fold_of = np.concatenate([np.full(len(own), fold.number) for fold in folds for own in fold.rows.values()])
    rng = np.random.default_rng(folder.seed)
    count = max(min(_MOST_ROWS, _MOST_CELLS // species, _MOST_PREDICTIONS // len(names)), 100)
    chance = _chances(folder, rows, count)
    chosen = rng.random(len(rows)) < chance

    tallies = torch.zeros(1 + len(names), 2, species * _BINS)
    presences = torch.zeros(species)
    for fold in folds:
        own = chosen & (fold_of == fold.number)
        if not own.any():
            continue
        donors = rng.choice(rows, own.sum())
        sites = _shuffled_copies(fold.sites[folder.lead_name], features, rows[own], donors, len(names))
        present, weights = _present(folder, rows[own]), torch.from_numpy(1 / chance[own]).float()[:, None]
        presences += present.sum(dim=0)
        intensity = ensemble.intensity and ensemble.intensity.of_fold(fold.number)
        held_out = replace(ensemble, members=fold.members, intensity=intensity)
        for number, copy in enumerate(np.arange(len(sites)).reshape(1 + len(names), -1)):
            _tally(tallies[number], held_out.values(sites, copy).cpu(), present, weights)
        report_progress("Weighing the predictors", fold.number + 1, len(folds))

    whole, *shuffled = (_auc(tally.view(2, species, _BINS)) for tally in tallies)
    lost = (whole - torch.stack(shuffled)).masked_fill(presences < _LEAST_PRESENCES, torch.nan)
    return pl.DataFrame(
        {
            "species": pl.Series(folder.vocabulary).gather(np.repeat(np.arange(species), len(names))),
            "predictor": names * species,
            "importance": pl.Series(lost.T.flatten().numpy(), nan_to_null=True),
        }
    )


def _present(folder: ModelFolder, rows: np.ndarray) -> Tensor:
    """Rows beyond the surveys are background, where nothing is present."""
    present = np.zeros((len(rows), len(folder.vocabulary)), np.float32)
    surveyed = rows < len(folder.lead)
    present[surveyed] = folder.lead_labels.dense(rows[surveyed], len(folder.vocabulary))
    return torch.from_numpy(present)


def _chances(folder: ModelFolder, rows: np.ndarray, count: int) -> np.ndarray:
    """Each row's chance to be among about `count`. Half of those are drawn evenly, and half for rare species."""
    if len(rows) <= count:
        return np.ones(len(rows))
    surveyed = np.flatnonzero(rows < len(folder.lead))
    owner, columns, _ = folder.lead_labels.entries(rows[surveyed])
    frequencies = np.bincount(columns)[columns]
    rarity = np.bincount(surveyed[owner], (frequencies >= _LEAST_PRESENCES) / frequencies, len(rows))
    return np.minimum(count / 2 * (1 / len(rows) + rarity / max(rarity.sum(), 1)), 1)


def _shuffled_copies(like: Sites, features: Features, rows: np.ndarray, donors: np.ndarray, count: int) -> Sites:
    """The rows as they are, and then once for each of `count` predictors, with that one taken from the `donors`."""
    schema, folder = features.schema, like.folder

    def taking(predictor: int) -> np.ndarray:
        return np.concatenate([donors if copy == predictor + 1 else rows for copy in range(1 + count)])

    copies = features.take(np.tile(rows, 1 + count))
    for column in range(len(schema.columns)):
        copies.table[:, column] = features.table[taking(column), column]
    for predictor, name in enumerate(features.arrays, len(schema.columns)):
        copies.arrays[name] = features.arrays[name].subset(taking(predictor))
        if name in features.summaries:
            copies.table[:, features.summaries[name]] = features.table[taking(predictor), features.summaries[name]]
    copies.table[:, schema.position] = features.table[taking(count - 1), schema.position]
    return Sites(pl.DataFrame(folder.places(taking(count - 1))), copies, like.pa, folder)


def _tally(tally: Tensor, values: Tensor, present: Tensor, weights: Tensor) -> None:
    """Add to the weight of the absences and of the presences in each species' bins of values."""
    position = (values.logit(1e-7) - _LOWEST_LOGIT) * (_BINS / (_HIGHEST_LOGIT - _LOWEST_LOGIT))
    bins = (position.clamp(0, _BINS - 1).long() + torch.arange(values.shape[1]) * _BINS).flatten()
    tally[0].index_add_(0, bins, (weights * (1 - present)).flatten())
    tally[1].index_add_(0, bins, (weights * present).flatten())


def _auc(tally: Tensor) -> Tensor:
    absences, presences = tally
    outranked = absences.cumsum(dim=1) - absences / 2
    return (presences * outranked).sum(dim=1) / (presences.sum(dim=1) * absences.sum(dim=1))
