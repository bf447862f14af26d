"""Surveys and sites that have no predictor at all."""

import numpy as np
from geolabel.support.errors import InputError


def check_most_have_predictors(has_predictors: np.ndarray, what: str, *, rasters: bool) -> None:
    """Refuse surveys or sites of which most have no predictor at all."""
    lacking = int((~has_predictors).sum())
    if 2 * lacking > len(has_predictors):
        cause = (
            "they lie outside the rasters' data, or longitude and latitude are swapped, or the CRS is wrong"
            if rasters
            else "the features are blank there, or are given under other survey ids or for another set"
        )
        raise InputError(f"{lacking:,} of {len(has_predictors):,} {what} have no predictor at all: probably {cause}")
