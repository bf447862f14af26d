"""Per-survey F1."""

import logging
from typing import Unpack

import numpy as np
import polars as pl

from geolabel.comparing import overlap_warning
from geolabel.labels import comparable, positions
from geolabel.nearby.partition import is_near, partition
from geolabel.reading import Reader
from geolabel.support.errors import InputError, listing, name_of
from geolabel.support.options import ReadOptions, Source

log = logging.getLogger(__name__)
Scores = dict[str, float | None]


def score(
    predictions: Source,
    *,
    truth: Source,
    pa: Source | None = None,
    radius_km: float = 10,
    **options: Unpack[ReadOptions],
) -> Scores:
    """F1 per survey, averaged, as `f1`. Empty against empty scores 1; a missing prediction is an error.

    Args:
        predictions: Species by survey id. They need no coordinates.
        truth: The surveys to score against.
        pa: Training surveys. With them come `f1_near` and `f1_far`, which are None where there is no such site.
        radius_km: What counts as near.

    >>> import geolabel, polars as pl
    >>> truth = pl.DataFrame({"survey_id": [1, 2], "lon": 8.0, "lat": 47.0, "species": [[3, 5, 7], []]})
    >>> geolabel.score(pl.DataFrame({"surveyId": [1, 2], "predictions": ["5", ""]}), truth=truth)
    {'f1': 0.75}
    """
    with Reader(options) as reader:
        predicted, actual = reader.read(predictions, "predictions"), reader.read(truth)
        known = None if pa is None else reader.read(pa, need_species=False)
    for line in [*predicted.summary, *actual.summary, *overlap_warning(predicted.table, actual.table)]:
        log.info(line)
    rows = positions(ids := actual.table["survey_id"], predicted.table["survey_id"])
    if rows.has_nulls():
        lacking = ids.filter(rows.is_null()).to_list()
        raise InputError(f"{name_of(predictions)}: no prediction for {len(lacking):,} surveys: {listing(lacking, 5)}")
    scores = f1_per_survey(predicted.table["species"].gather(rows), actual.table["species"])
    if known is None:
        return {"f1": float(scores.mean())}
    sides = partition(actual, pa=known, radius_km=radius_km)
    for line in [*known.summary, *(line for line in sides.summary if line.startswith("Warning"))]:
        log.info(line)
    return mean_by_side(scores, is_near(sides.table))


def mean_by_side(scores: np.ndarray, near: np.ndarray) -> Scores:
    """The mean F1 of all sites, of the `near` and of the far. None where there is no such site."""
    parts = {"f1": scores, "f1_near": scores[near], "f1_far": scores[~near]}
    return {name: float(part.mean()) if len(part) else None for name, part in parts.items()}


def f1(hits: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """F1 from the number of species in both lists, and the lists' combined length."""
    return np.where(sizes > 0, 2 * hits / np.maximum(sizes, 1), 1.0)


def f1_per_survey(predicted: pl.Series, actual: pl.Series) -> np.ndarray:
    """The F1 of each pair of species lists."""
    predicted, actual = comparable(predicted, actual)
    hits = predicted.list.set_intersection(actual).list.len()
    return f1(hits.to_numpy(), (predicted.list.len() + actual.list.len()).to_numpy())
