import geolabel
import numpy as np
import polars as pl
import pytest
import references
from geolabel import earth
from geolabel.nearby import neighbors as neighborhoods
from hypothesis import given
from hypothesis import strategies as st

PAIRS = st.one_of(references.tables(15000, 2), references.tables(15000).map(lambda one: one * 2))
THREADS = st.sampled_from([1, 4])


def expectations(sites, surveys):
    return [references.ranked(site, references.by_id(surveys)) for site in references.by_id(sites)]


@given(PAIRS, THREADS)
def test_partition_equals_brute_force(pair, threads):
    result = geolabel.partition(pair[0], pa=pair[1], radius_km=3, threads=threads).table
    for row, ranked in zip(result.rows(named=True), expectations(*pair), strict=True):
        km, nearest = ranked[0] if ranked else (None, {"survey_id": None})
        assert (row["nearest_id"], row["distance_km"]) == (nearest["survey_id"], pytest.approx(km, abs=1e-8))
        assert row["partition"] == ("near" if ranked and km <= 3 else "far")


@given(PAIRS, THREADS, st.integers(1, 8), st.sampled_from([0, 0.5, 0.8]), st.booleans())
def test_vote_equals_brute_force(pair, threads, k, share, weighted):
    result = geolabel.vote(pair[0], surveys=pair[1], k=k, min_share=share, weighted=weighted, threads=threads)
    for row, ranked in zip(result.table.rows(named=True), expectations(*pair), strict=True):
        means = references.mean_labels(ranked[:k], weighted)
        expected = {species: mean for species, mean in means.items() if mean > share + 1e-11}
        assert (row["species"], row["share"]) == (list(expected), pytest.approx(list(expected.values())))


@given(PAIRS, THREADS, st.booleans())
def test_neighbors_equals_brute_force(monkeypatch, pair, threads, same_year):
    monkeypatch.setattr(neighborhoods, "_CHUNK_PAIRS", 300)
    result = geolabel.neighbors(pair[0], surveys=pair[1], same_year=same_year, threads=threads)
    for row, ranked in zip(result.table.rows(named=True), expectations(*pair), strict=True):
        close = [(km, other) for km, other in ranked if km <= 10 and (other["year"] == row["year"] or not same_year)]
        expected = references.mean_labels(close, True)
        assert (row["species"], row["weight"]) == (list(expected), pytest.approx(list(expected.values())))


def test_neighbors_can_leave_out_the_own_block():
    table = references.scatter(np.random.default_rng(0), 80, (8, 47), 12000).sort("survey_id")
    table = table.with_columns(species=pl.concat_list(pl.lit(pl.Series(earth.block_of(table, 10)))))
    found = geolabel.neighbors(table, surveys=table, leave_out_block_km=10).table["species"]
    assert (found.list.len() > 0).any() and (found.list.set_intersection(table["species"]).list.len() == 0).all()


@pytest.mark.parametrize(("km", "error_m"), [(10, 1e-6), (499, 2e-3), (15000, 1e-6)])
def test_distances_are_geodesic(km, error_m):
    lon, lat, azimuth = np.random.default_rng(0).uniform([-180, -90, 0], [180, 90, 360], (2000, 3)).T
    *far, _ = references.GEOD.fwd(lon, lat, azimuth, np.full(2000, km * 1000.0))
    assert np.abs(earth.distance_km(earth.cartesian(lon, lat), earth.cartesian(*far)) - km).max() < error_m / 1000


@given(references.tables(18000, centres=references.CENTRES[:4]), st.integers(0, 9), st.sampled_from([3, 12]))
def test_folds_hold_whole_blocks_and_exact_buffers(tables, seed, buffer_km):
    if len(set(earth.block_of(tables[0], 10))) < 3:
        with pytest.raises(geolabel.InputError, match="too few"):
            geolabel.folds(tables[0], folds=3)
        return
    table = geolabel.folds(tables[0], folds=3, buffer_km=buffer_km, seed=seed).table
    assert set(table["fold"]) == {0, 1, 2}
    assert len(set(zip(earth.block_of(table, 10), table["fold"], strict=True))) == len(set(earth.block_of(table, 10)))
    for row, ranked in zip(table.rows(named=True), expectations(table, table), strict=True):
        assert row["buffer_of"] == sorted({other["fold"] for km, other in ranked if km <= buffer_km} - {row["fold"]})


def test_score_compares_mixed_types_as_text_and_needs_every_prediction():
    truth = pl.DataFrame({"survey_id": [1, 2, 3], "lon": [8.0, 8.0, 9.0], "lat": 47.0, "species": [[1, 2], [], [3]]})
    predicted = pl.DataFrame({"survey_id": ["1", "2", "3", "x"], "species": [["1", "b"], [], ["3", "4", "5"], []]})
    pa = pl.DataFrame({"survey_id": [1], "lon": 8.01, "lat": 47.0})
    assert geolabel.score(predicted, truth=truth, pa=pa) == pytest.approx({"f1": 2 / 3, "f1_near": 0.75, "f1_far": 0.5})
    with pytest.raises(geolabel.InputError, match="no prediction for 1 surveys: 1"):
        geolabel.score(predicted[1:], truth=truth)
