"""An outlook's decoder, and held-out values that it was not fitted on."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from torch import Tensor

from tighnari_model.decoders import decoder_type
from tighnari_model.decoders.base import Decoder, HeldOut
from tighnari_model.decoders.lists import commonest, f1_of
from tighnari_model.intensity import Intensity
from tighnari_model.model_folder import ModelFolder, Outlook
from tighnari_model.validation.folds import Fold, held_out_scores

_STRIPS = 8


@dataclass(frozen=True)
class Tuned:
    """`values` and `present` are (row, species), for the held-out surveys and then any held-out background."""

    decoder: Decoder
    places: pl.DataFrame
    """`survey_id`, which is null for background, `lon`, `lat` and `fold`."""
    values: Tensor
    present: Tensor
    f1: pl.DataFrame
    """For the surveys: their places, `distance_km`, and the F1 of the baselines, each member and the mixture."""


def tune(folder: ModelFolder, folds: list[Fold], intensity: Intensity | None, outlook: Outlook) -> Tuned:
    held_out = held_out_scores(folder, folds, folder.lead_name, outlook)
    decoder = decoder_type(folder.config).fit(folder.config, held_out)
    held_out = held_out.take(slice(held_out.shared_rows))
    places = _places(folds, folder.lead_name)[: held_out.shared_rows]
    values, f1 = _cross_fitted(folder, held_out, places["lon"].to_numpy(), each_member=outlook == "surveyed")
    f1_table = places.drop("fold").with_columns(distance_km=held_out.distance_km, **f1)
    if intensity is None:
        return Tuned(decoder, places, values, held_out.labels, f1_table)

    background = held_out_scores(folder, folds, "background", outlook)
    count = background.shared_rows
    values *= _fade(intensity, folds, folder.lead_name)[: len(values)]
    background_values = decoder.probabilities(background.question()) * _fade(intensity, folds, "background")[:count]
    background_places = _places(folds, "background")[:count].drop("survey_id")
    return Tuned(
        decoder,
        pl.concat([places, background_places], how="diagonal"),
        torch.cat([values, background_values]),
        torch.cat([held_out.labels, background.labels[:count]]),
        f1_table,
    )


def _places(folds: list[Fold], set_name: str) -> pl.DataFrame:
    return pl.concat(fold.sites[set_name].places for fold in folds)


def _fade(intensity: Intensity, folds: list[Fold], set_name: str) -> Tensor:
    parts = []
    for fold in folds:
        sites = fold.sites[set_name]
        parts.append(intensity.of_fold(fold.number).fade(sites.features, np.arange(len(sites))))
    return torch.cat(parts)


def _cross_fitted(
    folder: ModelFolder, held_out: HeldOut, lon: np.ndarray, *, each_member: bool
) -> tuple[Tensor, dict[str, np.ndarray]]:
    """Probabilities and F1 for alternate strips of the held-out surveys, by a decoder fitted on the other strips."""
    labels = held_out.labels
    strip = lon.argsort(kind="stable").argsort() * min(_STRIPS, len(lon)) // len(lon)
    halves = [np.flatnonzero(strip % 2 == parity) for parity in (0, 1)]
    usual = commonest(folder.lead_labels.frequencies(labels.shape[1]))
    f1 = {"absent": f1_of(torch.zeros_like(usual), labels).numpy(), "commonest": f1_of(usual, labels).numpy()}
    values = torch.empty_like(labels)
    for own, other in zip(halves, reversed(halves), strict=True):
        if not len(own):
            continue
        decoder = decoder_type(folder.config).fit(folder.config, held_out.take(other if len(other) else own))
        half = held_out.take(own)
        for only in [*decoder.curves, None] if each_member else [None]:
            probabilities, listed = decoder(half.question(only))
            f1.setdefault(only or "mixture", np.empty(len(labels), np.float32))[own] = f1_of(listed, half.labels)
        values[own] = probabilities
    return values, f1
