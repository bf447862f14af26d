"""Permutation importance: how much held-out AUC each species loses when a predictor is shuffled."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
import torch
from geolabel.support.parallel import report_progress
from torch import Tensor

from tighnari_model.data.features import Features
from tighnari_model.ensemble import Ensemble
from tighnari_model.members.base import Sites
from tighnari_model.model_folder import ModelFolder, Outlook
from tighnari_model.nn.branch import Branch
from tighnari_model.validation.folds import Fold

POSITION = "(position)"
_LEAST_ROWS, _MOST_ROWS, _MOST_CELLS = 100, 2000, 2_000_000
_MOST_PREDICTIONS, _MOST_SLOW_PREDICTIONS = 50_000, 10_000
_BINS, _LOWEST_LOGIT, _HIGHEST_LOGIT = 512, -16, 8
_LEAST_PRESENCES = 5


def importance(
    folder: ModelFolder, features: Features, folds: list[Fold], ensembles: dict[Outlook, Ensemble]
) -> pl.DataFrame:
    """Rows of `species`, `predictor` and `importance`. It is null for a species with too few held-out presences.

    The image and each cube count as one predictor each. They are shuffled in the answer from the environment alone,
    since position can stand in for any smooth predictor. Position's own importance is what it adds to that answer.
    """
    names, species = [*folder.schema.columns, *features.arrays, POSITION], len(folder.vocabulary)
    folds = [
        fold for fold in folds if all(fold.members.keys() >= set(own.decoder.members) for own in ensembles.values())
    ]
    rows = np.concatenate([own for fold in folds for own in fold.rows.values()])
    fold_of = np.concatenate([np.full(len(own), fold.number) for fold in folds for own in fold.rows.values()])
    rng = np.random.default_rng(folder.seed)
    slow = any(Branch.is_wanted(name, folder.config) for name in features.arrays)
    predictions = _MOST_SLOW_PREDICTIONS if slow else _MOST_PREDICTIONS
    count = max(min(_MOST_ROWS, _MOST_CELLS // species, predictions // len(names)), _LEAST_ROWS)
    chance = _chances(folder, rows, count)
    chosen = rng.random(len(rows)) < chance

    tallies = torch.zeros(1 + len(names), 2, species * _BINS)
    presences = torch.zeros(species)
    for fold in folds:
        own = chosen & (fold_of == fold.number)
        if not own.any():
            continue
        present, weights = _present(folder, rows[own]), torch.from_numpy(1 / chance[own]).float()[:, None]
        presences += present.sum(dim=0)
        sites = Sites(
            pl.DataFrame(folder.places(rows[own])), features.take(rows[own]), fold.sites[folder.lead_name].pa, folder
        )
        donors = features.take(rng.choice(rows, own.sum()))
        for tally, (outlook, copy) in zip(tallies, _copies(sites, donors), strict=True):
            ensemble = ensembles[outlook]
            intensity = ensemble.intensity and ensemble.intensity.of_fold(fold.number)
            held_out = replace(ensemble, members=fold.members, intensity=intensity)
            _tally(tally, held_out.values(copy, np.arange(len(copy))).cpu(), present, weights)
        report_progress("Weighing the predictors", fold.number + 1, len(folds))

    placed, unplaced, *shuffled = (_auc(tally.view(2, species, _BINS)) for tally in tallies)
    lost = torch.stack([*(unplaced - own for own in shuffled), placed - unplaced]).masked_fill(
        presences < _LEAST_PRESENCES, torch.nan
    )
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


def _copies(sites: Sites, donors: Features) -> Iterator[tuple[Outlook, Sites]]:
    """The sites as they are, then without position, and then so with each predictor taken from the `donors`."""
    yield "surveyed", sites
    sites = sites.unplaced()
    yield "environment", sites
    features = sites.features
    parts: list[tuple[slice, dict]] = [(slice(at, at + 1), {}) for at in range(len(features.schema.columns))]
    parts += [(features.summaries[name], {name: array}) for name, array in donors.arrays.items()]
    for columns, arrays in parts:
        table = features.table.copy()
        table[:, columns] = donors.table[:, columns]
        yield "environment", replace(sites, features=replace(features, table=table, arrays=features.arrays | arrays))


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
