import json
from itertools import product

import geolabel
import numpy as np
import polars as pl
import pytest
import rasterio
import tighnari_model
import torch
from geolabel import InputError
from hypothesis import given
from hypothesis import strategies as st
from networks import ON_CPU
from tighnari_model import ablate, predict, prepare, presets, train
from tighnari_model import model as model_module
from tighnari_model import prediction as prediction_module
from tighnari_model.decoders import calibration
from tighnari_model.decoders.lists import TopK, expected_f1, f1_of

QUICK = presets.merge(
    ON_CPU,
    {
        "near": {"models": 2, "epochs": 25},
        "far": {"models": 2, "epochs": 8, "second_epochs": 2},
        "table": {"width": 64},
    },
)


@pytest.fixture(scope="module")
def routed(world, table_store, tmp_path_factory):
    return train(
        store=table_store,
        pa=world.pa,
        po=world.po,
        preset="tiny",
        config=QUICK,
        output=tmp_path_factory.mktemp("routed"),
    )


@pytest.fixture(scope="module")
def blended(world, table_store, tmp_path_factory):
    return train(store=table_store, pa=world.pa, po=world.po, config=QUICK, output=tmp_path_factory.mktemp("blended"))


def test_each_site_gets_its_experts_list_and_its_vote(world, table_store, routed):
    def lists(**options):
        return predict(routed, store=table_store, sites=world.test, **options).table["species"].to_list()

    strict = geolabel.aggregate(world.po, strategy="strict")
    votes = {
        "near": geolabel.vote(world.test, surveys=world.pa),
        "far": geolabel.vote(world.test, surveys=strict, k=6, min_share=0.5),
    }
    experts, sides = (
        {side: lists(member=side) for side in votes},
        geolabel.partition(world.test, pa=world.pa).table["partition"],
    )
    assert lists() == [
        sorted({*experts[side][row], *votes[side].table["species"][row]}) for row, side in enumerate(sides)
    ]
    assert lists(votes=world.test.table.with_columns(species=[999])) == [
        [*experts[side][row], 999] for row, side in enumerate(sides)
    ]
    assert (
        0.45 <= json.loads((routed / "model.json").read_text())["decoder"]["routes"]["far"]["top_k"]["threshold"] <= 0.5
    )


def test_the_blend_is_calibrated_and_does_not_depend_on_chunks(world, table_store, blended, tmp_path, monkeypatch):
    predict(
        blended, store=table_store, sites=world.test, probabilities=tmp_path / "a.parquet", output=tmp_path / "a.csv"
    )
    monkeypatch.setattr(prediction_module, "_SITES_AT_ONCE", 17)
    monkeypatch.setattr(model_module, "_CELLS_AT_ONCE", 100)
    predict(blended, store=table_store, sites=world.test.table.reverse(), probabilities=tmp_path / "b.parquet")
    species = list(map(str, sorted({*world.pa.to_sparse()[1], *world.po.to_sparse()[1]})))
    a, b = (pl.read_parquet(tmp_path / f"{name}.parquet") for name in "ab")
    assert a.columns == ["survey_id", "lon", "lat", "year", "applicable", *species]
    a, b = (own.select("survey_id", *species) for own in (a, b))
    np.testing.assert_allclose(a.to_numpy(), b.to_numpy(), atol=1e-4)
    assert a[:, 1:].to_numpy().sum() == pytest.approx(world.test.to_sparse()[0].sum(), rel=0.35)
    assert (tmp_path / "a.csv").read_text().startswith("surveyId,predictions\n501,")
    usual = geolabel.vote(world.test, surveys=world.pa, k=200, min_share=0.15)
    assert (
        geolabel.score(tmp_path / "a.csv", truth=world.test)["f1"]
        > geolabel.score(usual, truth=world.test)["f1"] + 0.05
    )


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_only_the_models_own_partition_is_taken(world, table_store, routed, tmp_path, suffix):
    path = tmp_path / f"partition.{suffix}"
    geolabel.partition(world.test, pa=world.pa, output=path)
    assert (
        predict(routed, store=table_store, sites=path)
        .table["species"]
        .equals(predict(routed, store=table_store, sites=world.test).table["species"])
    )
    for cause, options in {
        "another radius": {"pa": world.pa, "radius_km": 1},
        "other PA": {"pa": world.pa.table[:50]},
    }.items():
        geolabel.partition(world.test, output=path, **options)
        with pytest.raises(InputError, match=cause):
            predict(routed, store=table_store, sites=path)


def test_sites_that_reuse_ids_need_their_own_source(world, table_store, routed, tmp_path):
    renumber = pl.col("survey_id") - 500
    sites, features = world.test.table.with_columns(renumber), world.features[500:].with_columns(renumber)
    with pytest.raises(InputError, match="id 1 is at one place in set sites and another in set pa"):
        predict(routed, store=table_store, sites=sites)
    both = prepare(features=[world.features, f"sites={write(features[:, ::-1], tmp_path)}"], output=tmp_path / "both")
    expected = predict(routed, store=table_store, sites=world.test).table["species"]
    assert predict(routed, store=both, sites=sites).table["species"].equals(expected)
    with pytest.raises(InputError, match="lack the model's columns soil"):
        predict(routed, store=prepare(features=features.drop("soil"), output=tmp_path / "less"), sites=sites)


def write(table, folder):
    table.write_csv(folder / "features.csv")
    return folder / "features.csv"


def test_a_range_map_holds_the_probabilities(world, blended, tmp_path):
    grid = geolabel.grid(bbox="2,44,8,48", cell_km=40)
    fields = pl.DataFrame(world.world.environment(*grid.coordinates.T), world.features.columns[1:])
    store = prepare(features=grid.table.hstack(fields), output=tmp_path / "store")
    png, tif = tighnari_model.map(blended, store=store, sites=grid, species=3, output=tmp_path / "range.png")
    predict(blended, store=store, sites=grid, probabilities=tmp_path / "p.parquet")
    with rasterio.open(tif) as raster:
        assert raster.width * raster.height == len(grid) and png.read_bytes().startswith(b"\x89PNG")
    np.testing.assert_allclose(
        geolabel.sample(grid, tif).table["range"], pl.read_parquet(tmp_path / "p.parquet")["3"], atol=1e-5
    )


def test_whoever_may_read_a_model_may_read_its_weights(blended):
    assert {path.stat().st_mode for path in blended.glob("*.safetensors")} == {(blended / "model.json").stat().st_mode}


def test_ablation_runs_every_scheme(world, table_store, tmp_path):
    table = ablate(store=table_store, pa=world.pa, po=world.po, preset="tiny", seeds=2, output=tmp_path)
    assert (
        table["comparison"].to_list() == ["data"] * 4 and table["bce"].n_unique() == 4 and (table["bce_sd"] > 0).all()
    )
    assert pl.read_csv(tmp_path / "models/data-teacher-Chen-et-al-0/metrics.csv")["stage"].n_unique() == 3


def test_ablation_compares_aggregations_of_raw_records(world, table_store, tmp_path):
    options = {"store": table_store, "pa": world.pa, "preset": "tiny", "seeds": 1, "comparison": "aggregation"}
    table = ablate(**options, po=world.po, config={"geography": {"patch_size_m": 20_000}}, output=tmp_path)
    sets = {name: pl.read_parquet(tmp_path / f"models/aggregation-{name}-0/po.parquet") for name in table["variant"]}
    assert len(sets["strict"]) <= len(sets["balanced"]) <= len(sets["loose"]) == len(sets["raw"]) > len(sets["strict"])
    assert sets["raw"]["n_merged"].max() == 1 < sets["loose"]["n_merged"].max()
    with pytest.raises(InputError, match="needs raw PO records"):
        ablate(**options, po=sets["strict"], output=tmp_path / "again")


@given(st.integers(0, 1000))
def test_decoding_equals_brute_force(seed):
    generator = torch.Generator().manual_seed(seed)
    scores = torch.rand(6, 7, generator=generator) ** 3
    labels = (torch.rand(6, 7, generator=generator) < scores).float()
    for row, chosen, sized in zip(scores, TopK(0.3, 2, 3)(scores), expected_f1(scores, allow_empty=True), strict=True):
        order = row.argsort(descending=True)
        assert set(chosen.nonzero()[:, 0].tolist()) == set(order[: min(max((row > 0.3).sum(), 2), 3)].tolist())
        gains = [(1 - row).prod(), *(2 * row[order[:k]].sum() / (k + row.sum()) for k in range(1, 8))]
        assert set(sized.nonzero()[:, 0].tolist()) == set(order[: np.argmax(gains)].tolist())

    def mean_f1(top_k):
        return f1_of(top_k(scores), labels).mean()

    best = max(mean_f1(TopK(*settings)) for settings in product([0.3, 0.31, 0.32], [0, 1, 2, 3], [3, 5, 10]))
    assert mean_f1(TopK.fit(scores, labels, 0.3, 0.32)) >= best - 1e-6


def test_calibration_undoes_a_distortion_and_weights_follow_the_better_member():
    torch.manual_seed(0)
    truth = torch.rand(50_000) ** 4
    labels, distorted, ones = torch.bernoulli(truth), truth**0.25 * 0.8, torch.ones(50_000)
    assert (
        calibration.calibrate(distorted, calibration.fit_curve(distorted, labels, ones, 50_000)) - truth
    ).abs().mean() < 0.01
    far = (torch.rand(50_000) < 0.5).float()
    members = torch.stack([truth.lerp(truth.flip(0), far), truth.lerp(truth.flip(0), 1 - far)])
    np.testing.assert_allclose(calibration.fit_weights(members.logit(1e-7), far, labels, ones), np.eye(2), atol=0.05)
