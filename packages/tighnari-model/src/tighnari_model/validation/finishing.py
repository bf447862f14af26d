"""From trained networks to a finished model: its other members, its decoders, and its evidence."""

from dataclasses import replace
from typing import Any

import geolabel
import numpy as np
import polars as pl
import torch

from tighnari_model.checks.values import describe_inputs
from tighnari_model.data.features import Features
from tighnari_model.decoders import decoder_type
from tighnari_model.ensemble import Ensemble, suitability
from tighnari_model.hardware import Hardware, side_by_side
from tighnari_model.intensity import Intensity
from tighnari_model.members.base import Member
from tighnari_model.model_folder import OUTLOOKS, ModelFolder, Outlook
from tighnari_model.nn.minimising import quiet_blas
from tighnari_model.reference import Reference
from tighnari_model.validation.folds import Fold, fit_members, held_out_scores
from tighnari_model.validation.importance import importance
from tighnari_model.validation.species import species_scores, with_thresholds
from tighnari_model.validation.tuning import Tuned, tune

_CELLS_SIDE_BY_SIDE = 5_000_000  # with more, memory matters, and each operation can use every thread
_CALIBRATION_EDGES = [0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]


def finish(folder: ModelFolder, features: Features, hardware: Hardware, *, evidence: bool) -> dict[str, Any]:
    """Write the rest of a model's files, and return what its manifest gains."""
    gained = {"seen": describe_inputs(features.take(np.arange(len(folder.lead))))}
    with quiet_blas():
        members, folds = fit_members(folder, features, hardware)
        if evidence:
            return gained | _with_evidence(folder, features, members, folds, hardware)
        held_out = held_out_scores(folder, folds, folder.lead_name, "surveyed")
        return gained | {OUTLOOKS["surveyed"]: decoder_type(folder.config).fit(folder.config, held_out).to_json()}


def _with_evidence(
    folder: ModelFolder, features: Features, members: dict[str, Member], folds: list[Fold], hardware: Hardware
) -> dict[str, Any]:
    """Both outlooks' decoders, with their scores and the predictors' importance."""
    intensity = Intensity.fit(folder, features) if folder.has("background") else None
    if intensity is not None:
        intensity.save(folder)
    Reference.of(folder, features).save()

    def validate(outlook: Outlook) -> tuple[Ensemble, dict[str, Any]]:
        tuned = tune(folder, folds, intensity, outlook)
        ensemble = Ensemble(members, tuned.decoder, intensity)
        scores = with_thresholds(species_scores(folder, tuned), folder, features, ensemble, outlook)
        geolabel.write_table(scores, folder.scores_path(outlook))
        if intensity is not None:
            tuned = replace(tuned, values=suitability(tuned.values, scores["typical"].to_numpy()))
        if outlook == "surveyed":
            _write_held_out(folder, tuned)
        return ensemble, _evidence(tuned)

    large = len(folder.lead) * len(folder.vocabulary) > _CELLS_SIDE_BY_SIDE
    validated = list(side_by_side(validate, list(OUTLOOKS), None, alone=large or not hardware.cpu))
    gained: dict[str, Any] = {"evidence": {}}
    ensembles = {}
    for (outlook, key), (ensemble, figures) in zip(OUTLOOKS.items(), validated, strict=True):
        ensembles[outlook], gained[key], gained["evidence"][outlook] = ensemble, ensemble.decoder.to_json(), figures
    gained["importance"] = _write_importance(folder, importance(folder, features, folds, ensembles))
    return gained


def _write_held_out(folder: ModelFolder, tuned: Tuned) -> None:
    geolabel.write_table(tuned.f1, folder.path / "validation.parquet")
    names = pl.Series(folder.vocabulary).cast(pl.String).to_list()
    values = pl.DataFrame(tuned.values.numpy(), names, orient="row")
    geolabel.write_table(tuned.places.drop(names, strict=False).hstack(values), folder.path / "held-out.parquet")


def _write_importance(folder: ModelFolder, table: pl.DataFrame) -> dict[str, float | None]:
    """Save each species' importances, and return their means."""
    geolabel.write_table(table, folder.path / "importance.parquet")
    return dict(table.group_by("predictor", maintain_order=True).agg(pl.col("importance").mean()).rows())


def _evidence(tuned: Tuned) -> dict[str, Any]:
    """The figures that the report shows, none of which tells a place."""
    values, present = tuned.values.flatten(), tuned.present.flatten()
    group = torch.bucketize(values, torch.tensor(_CALIBRATION_EDGES), out_int32=True, right=True)
    pairs, *sums = (group.bincount(own).numpy() for own in (None, values.double(), present.double()))
    enough = pairs >= 10
    return {
        "surveys": tuned.f1.height,
        "species_each": float(sums[1].sum()) / tuned.f1.height,
        "f1": tuned.f1.drop("survey_id", "lon", "lat", "distance_km").mean().row(0, named=True),
        "calibration": [(own[enough] / pairs[enough]).tolist() for own in sums],
    }
