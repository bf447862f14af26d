"""How well probabilities rank the places of each species: AUC, TSS and the Boyce index."""

from typing import Any

import numpy as np
import polars as pl
lazy from scipy import sparse

from geolabel.support.errors import InputError
from geolabel.support.parallel import imap, slices

_SCHEMA = {"presences": pl.Int64} | dict.fromkeys(["auc", "auc_se", "tss", "threshold", "boyce"], pl.Float64)
_BOYCE_WINDOWS = 101


def species_scores(probabilities: Any, present: Any, *, threads: int | None = None) -> pl.DataFrame:
    """Score each column of `probabilities` (surveys, species) against the dense or sparse 0/1 matrix `present`.

    A survey whose probability is NaN is left out for that species. A score that is undefined is null.

    Returns:
        A row for each species, with
        `presences`;
        `auc`, the chance that a presence outranks an absence, with a tie counting half;
        `auc_se`, its standard error by DeLong's method, which takes surveys to be independent;
        `tss`, the greatest sensitivity + specificity - 1;
        `threshold`, the lowest probability that reaches that TSS, where at or above it means present;
        `boyce`, the continuous Boyce index of the presences against all the surveys.

    >>> import geolabel
    >>> scores = geolabel.species_scores([[0.1], [0.4], [0.35], [0.8]], [[0], [0], [1], [1]])
    >>> scores.select("presences", "auc", "tss", "threshold").rows()
    [(2, 0.75, 0.5, 0.35)]
    """
    probabilities = np.asarray(probabilities)
    present = sparse.csc_array(present) if sparse.issparse(present) else np.asarray(present)
    if probabilities.ndim != 2 or probabilities.shape != present.shape:
        raise InputError(f"expected two (surveys, species) matrices, not {probabilities.shape} and {present.shape}")

    def score(part: slice) -> list[tuple[Any, ...]]:
        values = _columns(probabilities[:, part], np.result_type(probabilities.dtype, np.float32))
        found = _columns(present[:, part].toarray() if sparse.issparse(present) else present[:, part], bool)
        return [_score(*species) for species in zip(values, found, strict=True)]

    parts = imap(score, slices(probabilities.shape[1], 32), threads, "Scoring species")
    return pl.DataFrame([row for part in parts for row in part], _SCHEMA, orient="row")


def _columns(matrix: np.ndarray, dtype: Any) -> np.ndarray:
    """The transpose, copied in pieces that fit the processor's cache."""
    columns = np.empty(matrix.shape[::-1], dtype)
    for rows in slices(len(matrix), 2048):
        columns[:, rows] = matrix[rows].T
    return columns


def _score(values: np.ndarray, found: np.ndarray) -> tuple[Any, ...]:
    known = ~np.isnan(values)
    presences, absences = np.sort(values[found & known]), np.sort(values[~found & known])
    if not len(presences) or not len(absences):
        return len(presences), None, None, None, None, None
    lower = np.searchsorted(absences, presences, "left")
    not_higher = np.searchsorted(absences, presences, "right")
    auc = _auc(lower, not_higher, len(absences))
    return len(presences), *auc, *_best_tss(presences, lower, len(absences)), _boyce(presences, absences)


def _auc(lower: np.ndarray, not_higher: np.ndarray, absences: int) -> tuple[float, float | None]:
    """The AUC and its standard error, from how many absences are lower, and not higher, than each presence."""
    outranked = (lower + not_higher) / (2 * absences)
    auc = float(outranked.mean())
    if min(len(lower), absences) < 2:
        return auc, None
    # Along the sorted absences, the share of presences that outrank one falls by a half step at each of these.
    steps = np.sort(np.concatenate([lower, not_higher]))
    run_lengths = np.diff(steps, prepend=0, append=absences)
    outranking = np.linspace(1, 0, len(steps) + 1)
    among_absences = (run_lengths * (outranking - auc) ** 2).sum() / (absences - 1)
    return auc, float(np.sqrt(outranked.var(ddof=1) / len(lower) + among_absences / absences))


def _best_tss(presences: np.ndarray, lower: np.ndarray, absences: int) -> tuple[float, float]:
    """The greatest TSS and its threshold, which is always some presence's probability."""
    missed = np.arange(len(presences))
    skill = lower * len(presences) - missed * absences  # whole numbers, so that ties are exact
    best = skill.argmax()
    return float(skill[best] / (len(presences) * absences)), float(presences[best])


def _boyce(presences: np.ndarray, absences: np.ndarray) -> float | None:
    """The rank correlation of a moving window's place with its share of presences (Hirzel et al. 2006)."""
    presences, absences = presences.astype(float), absences.astype(float)
    low, high = min(presences[0], absences[0]), max(presences[-1], absences[-1])
    if not np.isfinite([low, high]).all():
        return None
    width = (high - low) / 10
    starts = np.linspace(low, high - width, _BOYCE_WINDOWS)
    ends = np.append(starts[:-1] + width, high)
    hits, others = (
        np.searchsorted(values, ends, "right") - np.searchsorted(values, starts, "left")
        for values in (presences, absences)
    )
    filled = hits + others > 0
    shares = hits[filled] / (hits + others)[filled]
    shares = shares[np.append(shares[:-1] != shares[1:], True)]  # a run of equal windows counts once
    if len(shares) < 2:
        return None
    ranks = pl.Series(shares).rank().to_numpy()
    return float(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1])
