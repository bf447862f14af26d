"""Scoring predictions: by F1 per survey, and by each species."""

import logging
from typing import Unpack

import numpy as np
import polars as pl

from geolabel.comparing import overlap_warning
from geolabel.io.writers import write_table
from geolabel.labels import comparable
from geolabel.nearby.partition import is_near, partition
from geolabel.reading import Reader
from geolabel.support.errors import InputError, name_of, naming
from geolabel.support.files import check_output
from geolabel.support.options import FilePath, ReadOptions, Source
from geolabel.validation import probabilities
from geolabel.validation.pairing import Pairing

log = logging.getLogger(__name__)
Scores = dict[str, float | None]


def score(
    predictions: Source,
    *,
    truth: Source,
    pa: Source | None = None,
    radius_km: float = 10,
    per_species: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> Scores:
    """F1 per survey, averaged, as `f1`. Empty against empty scores 1; a missing prediction is an error.

    Probabilities get `auc`, `tss` and `boyce` instead: the means of `species_scores` over the true species.

    Args:
        predictions: Species by survey id, or a column of probabilities for each species. They need no coordinates.
        truth: The surveys to score against.
        pa: Training surveys. With them come `f1_near` and `f1_far`, which are None where there is no such site.
        radius_km: What counts as near.
        per_species: A `.csv` or `.parquet` file for each species' scores. Lists then get both kinds of score.

    >>> import geolabel, polars as pl
    >>> truth = pl.DataFrame({"survey_id": [1, 2], "lon": 8.0, "lat": 47.0, "species": [[3, 5, 7], []]})
    >>> geolabel.score(pl.DataFrame({"surveyId": [1, 2], "predictions": ["5", ""]}), truth=truth)
    {'f1': 0.75}
    """
    check_output(per_species, predictions, truth, pa, suffixes=(".csv", ".parquet"))
    with Reader(options) as reader:
        actual = reader.read(truth)
        pairing = Pairing(predictions, truth, actual.table, reader)
        columns = probabilities.read_probabilities(pairing)
        if columns is not None:
            if pa is not None:
                raise InputError("--pa splits the F1 of species lists, but these are probabilities: leave it out")
            _log(actual.summary)
            return _by_species(columns, actual.table, per_species)
        predicted = reader.read(predictions, "predictions")
        known = None if pa is None else reader.read(pa, need_species=False)
    _log([*predicted.summary, *actual.summary, *overlap_warning(predicted.table, actual.table)])
    with naming(name_of(predictions)):
        lists = predicted.table[pairing.rows_among(predicted.table["survey_id"])]
    each = f1_per_survey(lists["species"], actual.table["species"])
    scores: Scores = {"f1": float(each.mean())}
    if known is not None:
        sides = partition(actual, pa=known, radius_km=radius_km)
        _log([*known.summary, *(line for line in sides.summary if line.startswith("Warning"))])
        scores = mean_by_side(each, is_near(sides.table))
    if per_species is not None:
        scores |= _by_species(probabilities.from_lists(lists, actual.table), actual.table, per_species)
    return scores


def _log(lines: list[str]) -> None:
    for line in lines:
        log.info(line)


def _by_species(columns: dict[int, np.ndarray], truth: pl.DataFrame, output: FilePath | None) -> Scores:
    table = probabilities.score_species(columns, truth)
    log.info(f"{table['auc'].count():,} species have both presences and absences to be scored on")
    if output is not None:
        write_table(table, output)
    return table.select("auc", "tss", "boyce").mean().row(0, named=True)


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
