"""Surveys, predictors and models that do not belong together."""

import geolabel
import numpy as np
import polars as pl
import pytest
import torch
from geolabel import InputError
from networks import features_of
from tighnari_model import predict, prepare, presets, train
from tighnari_model.data.batches import Batch
from tighnari_model.decoders import calibration
from tighnari_model.decoders.base import HeldOut, Question
from tighnari_model.decoders.blended import Blended
from tighnari_model.decoders.lists import TopK, expected_f1
from tighnari_model.model_folder import ModelFolder
from tighnari_model.training.objective import mix
from virtual import LAYERS, plots_on

pytestmark = pytest.mark.xdist_group("virtual")
TINY = {"preset": "tiny", "output": None, "config": {"near": {"models": 1, "epochs": 1}}}


@pytest.fixture(scope="module")
def sites(climate):
    return plots_on(climate, 300, seed=8).drop("species").with_columns(pl.col("survey_id") + 10_000)


def test_a_plot_sheets_species_never_become_predictors(plots):
    sheet = plots.drop("species").with_columns(
        **{name: plots["species"].list.contains(name).cast(int) for name in ("Frigida montana", "Pluvia media")}
    )
    assert sorted(ModelFolder.open(train(pa=sheet, features=sheet, **TINY)).schema.columns) == sorted(LAYERS)


def test_a_table_whose_ids_match_no_survey_is_refused(world):
    other = world.features.select(survey_id=pl.format("P{}", "survey_id"), depth="soil")
    with pytest.raises(InputError, match=r"none of the ids.*P1"):
        train(pa=world.pa, features=[world.features, other], **TINY)


def test_record_columns_match_in_any_case_and_under_no_other_name(world, tmp_path):
    of_plots, of_records = world.features[:200], world.features[200:500]
    store = prepare(features={"pa": of_plots, "po": of_records.rename({"temperature": "Temperature"})}, output=tmp_path)
    features, _ = features_of(store, {"pa": world.pa, "po": world.po})
    np.testing.assert_allclose(
        features.table[200:, features.schema.numeric.index("temperature")], of_records["temperature"], atol=1e-6
    )
    with pytest.raises(InputError, match=r"lacks the columns temperature.*temp instead"):
        train(
            pa=world.pa,
            po=world.po,
            features={"pa": of_plots, "po": of_records.rename({"temperature": "temp"})},
            **TINY,
        )


def test_patches_are_matched_by_their_bands_names_and_must_be_there(world, tmp_path):
    values = np.random.default_rng(0).random((540, 2, 32, 32), np.float32) + np.array([0, 5])[:, None, None]

    def store(name, bands, order):
        np.savez(tmp_path / f"{name}.npz", survey_id=world.features["survey_id"], values=values[:, order], bands=bands)
        return prepare(features=world.features, images=tmp_path / f"{name}.npz", output=tmp_path / name)

    stores = store("a", ["red", "nir"], [0, 1]), store("b", ["nir", "red"], [1, 0])
    model = train(pa=world.pa, store=stores[0], **TINY)
    usual, swapped = (predict(model, store=own, sites=world.test, probabilities=True).probabilities for own in stores)
    assert usual.equals(swapped)
    with pytest.raises(InputError, match="has the bands green, blue"):
        predict(model, store=store("c", ["green", "blue"], [0, 1]), sites=world.test)
    with pytest.raises(InputError, match="image was there in training"):
        predict(model, features=world.features, sites=world.test)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.col("heat") + 273.15, "heat .* other units"),
        (pl.col("heat") * 10, "heat .* other units"),
        (pl.col("heat") * 1.8 + 32, "heat .* other units"),
        (pl.lit(-9999).alias("rain"), "rain .* missing at every site"),
        (pl.col("soil") + 10, "soil has none of the classes"),
    ],
    ids=["kelvin", "tenths", "fahrenheit", "no-data", "another legend"],
)
def test_a_column_that_cannot_be_the_models_is_refused_until_trusted(model, sites, change, message):
    with pytest.raises(InputError, match=message):
        predict(model, features=sites.with_columns(change))
    assert len(predict(model, features=sites.with_columns(change), trust=change.meta.output_name())) == 300


def test_blank_sites_and_unseen_classes_are_counted(model, sites, tmp_path):
    row = pl.int_range(pl.len())
    odd = sites.with_columns(soil=pl.when(row >= 297).then(9).otherwise("soil")).with_columns(
        pl.when(row >= 2).then(pl.col(list(LAYERS)))
    )
    found = predict(model, features=odd, probabilities=True, output=tmp_path / "lists.parquet")
    assert found.table["species"].is_null().arg_true().to_list() == [0, 1]
    assert found.probabilities["Pluvia media"].null_count() == 2
    assert "2 sites have no predictor" in found.summary[1] and "3 in soil" in found.summary[-1]
    truth = sites.select("survey_id", "lon", "lat", species=pl.lit(["Pluvia media"]))
    assert 0 < geolabel.score(tmp_path / "lists.parquet", truth=truth)["f1"] < 1
    with pytest.raises(InputError, match="200 of 300 sites have no predictor"):
        predict(model, features=sites.with_columns(pl.when(row >= 200).then(pl.col(list(LAYERS)))))


def test_own_folds_many_classes_and_predictors_with_our_names_are_kept(world):
    folds = pl.Series("fold", np.arange(200) % 3)
    features = world.features[:200].select(
        "survey_id", distance_km="soil", weight="canopy", site=pl.format("c{}", pl.int_range(200) // 2)
    )
    features = pl.concat(
        [
            features,
            world.features[200:500].select(
                "survey_id", distance_km="soil", weight="canopy", site=pl.format("d{}", pl.int_range(300) // 2)
            ),
        ]
    )
    model = ModelFolder.open(train(pa=world.pa.table.with_columns(folds), po=world.po, features=features, **TINY))
    assert model.lead["fold"].to_pylist() == folds.to_list()
    assert model.schema.numeric == ["distance_km", "weight"] and len(model.schema.categories["site"]) > 200


def test_lists_are_as_long_as_a_rich_plot():
    labels = (torch.arange(900) < 450).float().expand(40, -1)
    scores = 0.01 + 0.98 * labels
    assert expected_f1(scores).equal(labels > 0) and TopK.fit(scores, labels, 0.4, 0.5)(scores).equal(labels > 0)


def test_mixup_draws_its_partners_at_random():
    torch.manual_seed(0)
    rows = torch.arange(200.0)[:, None]
    partners = 2 * mix(Batch(rows, labels=rows), 0.5).table - rows
    assert (partners - rows).abs().median() > 20


def test_a_decoder_stays_near_the_identity_on_few_surveys():
    scores = torch.linspace(0.3, 0.7, 16)
    curve = calibration.fit_curve(scores, (scores > 0.5).float(), torch.ones(16), 16)
    assert calibration.calibrate(torch.tensor([0.2]), curve) > 0.02


def test_records_take_over_far_from_the_plots_as_far_as_they_have_earned():
    torch.manual_seed(0)
    logits = 2 * torch.randn(600, 8) - 1
    noise = {"near": 0.2, "far": 2.0, "po-kriging": 0.7, "po-vote": 50.0}
    scores = {name: (logits + own * torch.randn_like(logits)).sigmoid() for name, own in noise.items()}
    held_out = HeldOut(scores, logits.sigmoid().bernoulli(), np.linspace(1, 30, 600), [])
    decoder = Blended.fit(presets.resolve("default", {}), held_out)
    assert decoder.remote_weights["po-kriging"] > 0.5 and decoder.remote_weights["po-vote"] < 0.15

    def pull_of_the_near_expert(km):
        answers = [
            decoder.probabilities(Question(lambda name, _, own=own: (scores | {"near": own})[name], np.full(600, km)))
            for own in (scores["near"], 1 - scores["near"])
        ]
        return (answers[0] - answers[1]).abs().mean()

    assert pull_of_the_near_expert(5.0) > 0.2 and pull_of_the_near_expert(2000.0) < 0.005
