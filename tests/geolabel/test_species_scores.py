"""AUC, TSS and the Boyce index, and the command that gives them."""

import json

import geolabel
import numpy as np
import polars as pl
import pytest
import references
from commands import run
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


TRUTH = pl.DataFrame(
    {"survey_id": [1, 2, 3], "lon": 8.0, "lat": [47.0, 47.1, 48.0], "species": [["Abies alba"], ["Acer opalus"], []]}
)


def test_the_command_scores_a_table_of_probabilities_by_id_and_name(tmp_path):
    TRUTH.write_parquet(tmp_path / "truth.parquet")
    (tmp_path / "p.csv").write_text(
        "plot;elevation;Acer.opalus;Abies alba\n3;900;0,5;0,125\n9;1;0;0\n2;800;0,25;0,2\n1;700;0,1;0,7\n"
    )
    done = run(
        "geolabel", *["score", "p.csv", "--truth", "truth.parquet", "--per-species", "s.csv", "--json"], cwd=tmp_path
    )
    assert json.loads(done.stdout)["auc"] == 0.75
    rows = pl.read_csv(tmp_path / "s.csv").select("species", "auc", "threshold").rows()
    assert rows == [("Abies alba", 1, 0.7), ("Acer opalus", 0.5, 0.25)]


def test_probabilities_are_never_taken_for_presences_and_none_may_be_missing():
    table = pl.DataFrame({"survey_id": [1, 2, 3], "Abies alba": [0.9, 0.2, 0.1]})
    assert set(geolabel.score(table, truth=TRUTH)) == {"auc", "tss", "boyce"}
    with pytest.raises(geolabel.InputError, match="no prediction for 1 surveys: 3"):
        geolabel.score(table[:2], truth=TRUTH)


def test_a_votes_shares_are_scored_by_species(tmp_path):
    votes = TRUTH.with_columns(species=pl.Series([["Abies alba"]] * 3), share=pl.Series([[0.6], [0.8], [0.2]]))
    scores = geolabel.score(geolabel.Surveys(votes), truth=TRUTH, per_species=tmp_path / "s.parquet")
    assert scores["f1"] == pytest.approx(1 / 3)
    assert pl.read_parquet(tmp_path / "s.parquet").select("auc", "threshold").rows() == [(0.5, 0.6), (0.5, 0)]
