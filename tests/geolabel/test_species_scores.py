"""AUC, TSS and the Boyce index, and the command that gives them."""

import geolabel
import numpy as np
import pytest
import references
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import roc_auc_score


@given(st.integers(0, 2**32), st.integers(2, 40), st.sampled_from([0, 1, 6]), st.sampled_from(["f4", "f8"]))
def test_scores_equal_their_definitions(seed, surveys, decimals, dtype):
    rng = np.random.default_rng(seed)
    values = rng.random(surveys).round(decimals).astype(dtype)
    found = np.append([True, False], rng.random(surveys - 2) < values[2:])
    presences, absences = values[found].tolist(), values[~found].tolist()
    expected = (
        len(presences),
        *references.auc(presences, absences),
        *references.best_tss(presences, absences),
        references.boyce(presences, values.tolist()),
    )
    assert geolabel.species_scores(values[:, None], found[:, None]).row(0) == pytest.approx(expected)


def test_many_species_with_sparse_presences_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    values = rng.random((3000, 40))
    found = rng.random(values.shape) < values
    scores = geolabel.species_scores(values, sparse.csr_array(found))
    assert scores["auc"].to_numpy() == pytest.approx(roc_auc_score(found, values, average=None))
    assert scores["boyce"].min() > 0.95


def test_a_species_found_nowhere_or_everywhere_has_no_scores():
    scores = geolabel.species_scores([[0.1, 0.2], [0.3, 0.4]], [[0, 1], [0, 1]])
    assert scores.rows() == [(0, *[None] * 5), (2, *[None] * 5)]


def test_a_survey_without_a_probability_is_left_out():
    scores = geolabel.species_scores([[np.nan], [0.1], [0.9], [np.nan]], [[1], [0], [1], [0]])
    assert scores.select("presences", "auc").row(0) == (1, 1)
