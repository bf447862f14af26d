"""Folds that users bring, folds sized like the sites, and the scikit-learn classes' corners."""

import geolabel
import numpy as np
import polars as pl
import pytest
import references
import sklearn
from geolabel import BlockKFold, InputError, VoteClassifier
from geolabel.validation.matching import wasserstein
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import wasserstein_distance
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator


def scattered(count, spread, seed=0, centre=(8, 47)):
    lon, lat = (centre + np.random.default_rng(seed).uniform(-spread, spread, (count, 2))).T
    return pl.DataFrame({"survey_id": np.arange(count), "lon": lon, "lat": lat})


def nearest_km(site, surveys):
    lon, lat = surveys["lon"].to_numpy(), surveys["lat"].to_numpy()
    return references.GEOD.inv(np.full(len(lon), site["lon"]), np.full(len(lon), site["lat"]), lon, lat)[2].min() / 1e3


def test_a_tables_own_folds_are_kept_and_buffered():
    plots = pl.DataFrame({"survey_id": [1, 2, 3], "lon": 8.0, "lat": [47.03, 47.031, 47.06], "fold": [1, 0, 1]})
    result = geolabel.folds(plots)
    assert result.table.select("fold", "buffer_of").rows() == [(1, [0]), (0, [1]), (1, [])]
    assert "own fold column" in result.summary[-1]


def test_earlier_folds_are_dealt_anew():
    assert geolabel.folds(geolabel.folds(scattered(60, 1)), folds=3).table["fold"].max() == 2


@given(*[st.lists(st.floats(0, 1000), min_size=1, max_size=20)] * 2)
def test_the_misfit_is_the_wasserstein_distance(a, b):
    assert wasserstein(np.array(a), np.array(b)) == pytest.approx(wasserstein_distance(a, b))


def test_like_matches_the_sites_distances_and_states_them():
    plots, sites = scattered(400, 1), scattered(200, 1.45, seed=1)
    result = geolabel.folds(plots, like=sites, buffer_km=2)
    table, stated = result.table, result.provenance["parameters"]
    trains = [table.filter((pl.col("fold") != f) & ~pl.col("buffer_of").list.contains(f)) for f in range(5)]
    held_out = [nearest_km(row, trains[row["fold"]]) for row in table.rows(named=True)]
    wanted = [nearest_km(row, plots) for row in sites.rows(named=True)]
    assert stated["held_out_km"] == pytest.approx(np.percentile(held_out, [25, 50, 75]))
    assert stated["sites_km"] == pytest.approx(np.percentile(wanted, [25, 50, 75]))
    assert np.mean(held_out) == pytest.approx(np.mean(wanted), rel=0.25) and stated["block_km"] > 30
    assert table.equals(geolabel.folds(plots, block_km=stated["block_km"], buffer_km=2).table)


def test_like_keeps_to_the_smallest_block_for_sites_among_the_surveys():
    plots = scattered(300, 1)
    assert geolabel.folds(plots, like=plots, min_block_km=25).provenance["parameters"]["block_km"] == 25
    with pytest.raises(InputError, match="--min-block-km"):
        geolabel.folds(plots, like=plots, min_block_km=5000)
    with pytest.raises(InputError, match="leave out --block-km"):
        geolabel.folds(plots, like=plots, block_km=5)


def test_like_warns_of_sites_farther_than_any_fold_can_be(raster):
    result = geolabel.folds(scattered(200, 0.5), like=raster("far.tif", [[1]], west=20))
    assert "will flatter" in result.summary[-1]
    assert result.table["fold"].value_counts()["count"].is_between(10, 100).all()


@pytest.mark.parametrize("X", [np.ones((40, 3)), pl.DataFrame({"temperature": range(40), "rainfall": range(40)})])
def test_the_splitter_never_takes_predictors_for_coordinates(X):
    with pytest.raises(InputError, match="groups"):
        next(BlockKFold().split(X))


def test_the_splitter_takes_groups_under_metadata_routing():
    places, y = scattered(50, 1)["lon", "lat"].to_numpy(), np.arange(50.0)
    plain = cross_val_score(DummyRegressor(), np.ones((50, 3)), y, cv=BlockKFold(), groups=places)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = cross_val_score(DummyRegressor(), np.ones((50, 3)), y, cv=BlockKFold(), params={"groups": places})
    assert routed.tolist() == plain.tolist()


def test_the_vote_predicts_classes():
    X, y = [[8, 47], [8, 47.1], [8, 47.2], [9, 47]], ["fen", "bog", "fen", "heath"]
    model = VoteClassifier(k=3).fit(X, y)
    assert model.predict([[8, 47]]).tolist() == ["fen"] and model.score(X[:3], y[:3]) == pytest.approx(2 / 3)
    assert model.predict_proba([[8, 47]])[0] == pytest.approx([1 / 3, 2 / 3, 0])


def test_one_species_needs_its_share_of_the_vote():
    X, y = [[8, 47], [8, 47.1], [8, 47.2]], [1, 0, 1]
    assert [VoteClassifier(min_share=share).fit(X, y).predict(X[:1]).tolist() for share in (0.5, 0.8)] == [[1], [0]]


@pytest.mark.filterwarnings("ignore")
def test_the_vote_passes_scikit_learns_checks():
    off_earth = ["check_fit_idempotent", "check_fit_check_is_fitted", "check_n_features_in"]
    excused = dict.fromkeys(off_earth, "its latitudes are near 100")
    excused["check_classifiers_multilabel_output_format_predict_proba"] = "a share may be exactly 0 or 1"
    results = check_estimator(VoteClassifier(min_share=0.5), expected_failed_checks=excused)
    assert sum(result["status"] == "passed" for result in results) > 45
