"""The dissimilarity index and the area of applicability."""

import geolabel
import numpy as np
import polars as pl
import pytest
import references
from commands import run
from geolabel import Applicability, InputError
from geolabel.validation import dissimilarity
from hypothesis import given
from hypothesis import strategies as st


@given(st.integers(0, 2**32), st.integers(4, 60), st.integers(1, 4), st.booleans())
def test_the_index_and_threshold_equal_their_definitions(seed, surveys, predictors, with_folds):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(surveys + 30, predictors)) * rng.lognormal(0, 3, predictors)
    values = np.column_stack([values, rng.integers(0, 4, len(values))])
    values[:2, -1], values[3] = [0, 1], values[2]  # two classes, and two surveys in one pixel
    weights = np.append(1, rng.uniform(-0.3, 1, predictors))
    folds = np.arange(surveys) % 3 if with_folds else None
    area = Applicability(values[:surveys], weights=weights, folds=folds, categorical=[predictors])
    expected, threshold = references.dissimilarity(values[:surveys], values, weights, folds)
    assert area.dissimilarity(values) == pytest.approx(expected, abs=1e-9)
    assert area.threshold == pytest.approx(threshold)
    assert (area.applicable(values) == (area.dissimilarity(values) <= area.threshold)).all()


def test_among_many_surveys_the_mean_distance_is_within_a_thousandth(monkeypatch):
    values = np.random.default_rng(0).lognormal(size=(2000, 3))
    exact = Applicability(values).threshold
    monkeypatch.setattr(dissimilarity, "_ALL_PAIRS_UP_TO", 100)
    assert Applicability(values).threshold == pytest.approx(exact, rel=1e-3)


def test_a_gap_counts_as_the_mean_and_a_row_of_gaps_has_no_index():
    area = Applicability([[0, 0, 7], [1, 4, 7], [2, 2, 7], [np.nan] * 3])
    found = area.dissimilarity([[np.nan, 3, 7], [1, 3, 7], [np.nan] * 3])
    assert found[0] == found[1] > 0 and np.isnan(found[2]) and not area.applicable([[np.nan] * 3])[0]
    assert area.dissimilarity(np.empty((0, 3))).shape == (0,)


def test_frames_are_matched_by_name_and_text_is_a_class():
    training = pl.DataFrame({"warmth": [1.0, 2, 3, 4], "soil": ["clay", "clay", "sand", "sand"]})
    sites = pl.DataFrame({"soil": ["clay", "peat"], "other": 0, "warmth": 1.0})
    area = Applicability(training.to_pandas(), weights={"soil": 1, "warmth": 2})
    assert area.dissimilarity(sites)[0] == 0 < area.dissimilarity(sites)[1]
    with pytest.raises(InputError, match="lack the predictors soil"):
        area.dissimilarity(sites.drop("soil"))


def test_predictors_that_never_differ_are_refused():
    with pytest.raises(InputError, match="no predictor with a weight"):
        Applicability([[1.0, 2], [1.0, 3]], weights=[1, 0])


def test_the_command_heeds_weights_and_folds(tmp_path):
    (tmp_path / "plots.csv").write_text("plot,Warmth,noise\n1,10,5\n2,11,7\n3,20,6\n4,21,8\n")
    (tmp_path / "folds.csv").write_text("survey_id,fold\n4,1\n3,1\n2,0\n1,0\n")
    (tmp_path / "weights.csv").write_text(
        "species,predictor,importance\na,warmth,1\nb,warmth,3\na,noise,0\na,position,9\n"
    )
    (tmp_path / "sites.csv").write_text("plot,lon,lat,noise,warmth\n7,8,47,900,26\n8,8,48,6,40\n9,8,49,,\n")
    line = "applicability sites.csv --training plots.csv --weights weights.csv --folds folds.csv -o out.csv"
    assert "1 applicable, 1 not, 1 with no predictor" in run("geolabel", *line.split(), cwd=tmp_path).stdout
    table = pl.read_csv(tmp_path / "out.csv")
    assert table.select("lat", "applicable").rows() == [(47, True), (48, False), (49, None)]
    assert table["dissimilarity"][:2].to_list() == pytest.approx([5 / 7, 19 / 7])


def test_the_training_tables_own_folds_set_the_threshold():
    plots = pl.DataFrame({"plot": [1, 2, 3, 4], "lon": 8.0, "lat": 47.0, "warmth": [10.5, 11.5, 20.5, 21.5]})
    sites = pl.DataFrame({"plot": [7], "warmth": [26.5]})
    assert not geolabel.applicability(sites, training=plots).table["applicable"][0]
    assert geolabel.applicability(sites, training=plots.with_columns(Fold=pl.Series([1, 1, 2, 2]))).table["applicable"][
        0
    ]


def test_a_predictor_that_the_sites_lack_is_refused_until_others_are_named():
    plots = pl.DataFrame({"survey_id": [1, 2], "year": [2001, 2002], "warmth": [10.5, 11.5], "rain": [300.5, 500.5]})
    sites = plots.drop("year", "rain")
    with pytest.raises(InputError, match=r"no predictor rain, .* --predictor"):
        geolabel.applicability(sites, training=plots)
    assert geolabel.applicability(sites, training=plots, predictor=["warmth"]).table["applicable"].all()
