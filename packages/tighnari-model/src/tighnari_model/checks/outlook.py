"""Checking the predictors at some sites, and deciding whether to answer as surveyed or from the environment alone."""

import logging
from collections.abc import Collection

import numpy as np
import polars as pl
from geolabel.support.errors import InputError, listing
lazy from geolabel import Stack

from tighnari_model import geography
from tighnari_model.checks.values import Pairs, check_classes, check_present, find_changes
from tighnari_model.data.features import Features
from tighnari_model.model_folder import ModelFolder, Outlook

log = logging.getLogger(__name__)
_LEAST_PAIRS, _CLOSEST_SHARE = 40, 0.1


def check_values(
    folder: ModelFolder,
    reference: tuple[pl.DataFrame, np.ndarray] | None,
    places: pl.DataFrame,
    features: Features,
    rasters: Stack | None,
    trust: Collection[str],
) -> dict[str, float]:
    """Refuse predictors that cannot be the model's, and return those that show another time, with their shifts.

    `reference` has some training surveys' places and predictors, if the model keeps them.
    """
    names = [*folder.schema.columns, *folder.schema.shapes]
    trusted = {name.casefold() for name in trust}
    if unknown := trusted - {name.casefold() for name in names}:
        raise InputError(f"--trust {listing(sorted(unknown))}: the model's inputs are {listing(names, 20)}")
    trust = [name for name in names if name.casefold() in trusted]
    check_present(features, folder.manifest["seen"], trust)
    check_classes(features, trust)
    pairs = {} if reference is None else _pairs(*reference, places, features, rasters)
    return find_changes(features, pairs, folder.manifest["seen"], trust)


def _pairs(
    surveys: pl.DataFrame, then: np.ndarray, places: pl.DataFrame, features: Features, rasters: Stack | None
) -> dict[str, Pairs]:
    """Rasters are read at the surveys themselves. Other columns are compared at the sites nearest to them."""
    closest = geography.closest_pairs(places, surveys)
    coinciding = closest.filter(pl.col("east") == 0, pl.col("north") == 0)
    if coinciding.height >= min(_LEAST_PAIRS, 0.9 * closest.height):
        closest = coinciding
    else:
        closest = closest.head(max(_LEAST_PAIRS, int(_CLOSEST_SHARE * closest.height)))
    at_sites, at_surveys = features.named[closest["site"]], then[closest["survey"]]
    step = closest.select("east", "north").to_numpy()
    numeric = features.schema.numeric
    pairs = {name: Pairs(at_surveys[:, at], at_sites[:, at], step) for at, name in enumerate(numeric)}
    if rasters is not None:
        for name, now in zip(rasters.names, rasters.at(surveys["lon"], surveys["lat"]).T, strict=True):
            if name in numeric:
                pairs[name] = Pairs(then[:, numeric.index(name)], now, np.zeros((len(now), 2)))
    return pairs


def choose_outlook(folder: ModelFolder, changes: dict[str, float], scenario: bool | None) -> Outlook:
    """`scenario` settles it, if it is given."""
    if not folder.has_outlook("surveyed"):
        if scenario is False:
            raise InputError(f"{folder.path}: an exported model answers from the environment alone: drop --no-scenario")
        return "environment"
    if scenario is None and changes:
        shifts = listing([f"{name} by {shift:+.3g}" for name, shift in changes.items()], 4)
        log.info(f"This is a scenario: at the places trained on, these differ consistently: {shifts}.")
    if scenario or (scenario is None and changes):
        folder.decoder("environment")
        log.info("Answering from the environment alone, without coordinates or neighbours.")
        return "environment"
    return "surveyed"
