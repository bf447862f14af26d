"""Which species, which predictors, and where to trust a map, for virtual species."""

import json

import numpy as np
import polars as pl
import pytest
import tighnari_model
from geolabel import InputError
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score
from tighnari_model import explain, export, predict, train
from virtual import LAT, LAYERS, LON, QUICK, WEST, bands, plots_on

pytestmark = pytest.mark.xdist_group("virtual")


def test_noise_is_unreliable_and_scores_are_those_of_the_held_out_values(model, plots):
    scores = pl.read_csv(model / "species.csv", glob=False)
    assert dict(scores.select("species", "reliable").rows()) == {
        "Fortuita vaga": False,
        "Frigida montana": True,
        "Pluvia media": True,
    }
    assert scores["auc"][0] == pytest.approx(0.5, abs=0.07)
    held_out = pl.read_parquet(model / "held-out.parquet", glob=False).join(plots, "survey_id")
    for species, auc in scores.select("species", "auc").rows():
        assert auc == pytest.approx(
            roc_auc_score(held_out["species"].list.contains(species), held_out[species]), abs=1e-4
        )


def test_the_true_driver_ranks_first_and_its_curve_has_its_shape(model, tmp_path):
    explain(model, output=tmp_path)
    ranked = (
        pl.read_csv(tmp_path / "importance.csv").sort("importance", descending=True).unique("species", keep="first")
    )
    assert (
        dict(ranked.select("species", "predictor").rows()).items()
        >= {"Frigida montana": "heat", "Pluvia media": "rain"}.items()
    )
    curves = pl.read_csv(tmp_path / "responses.csv")
    falling = curves.filter(species="Frigida montana", predictor="heat")["probability"]
    bell = curves.filter(species="Pluvia media", predictor="rain")
    assert falling[0] > 0.9 > 0.1 > falling[-1] and falling.diff().max() < 0.02
    assert bell["value"][bell["probability"].arg_max()] == pytest.approx(1000, abs=70)
    assert max(bell["probability"][0], bell["probability"][-1]) < 0.2


def test_a_model_of_the_south_does_not_apply_in_the_tropics(climate, tmp_path):
    south = plots_on(climate, 300, area="131,-40,142,-30").drop(LAYERS)
    model = train(pa=south, rasters=climate, config=QUICK | {"near": {"epochs": 6, "models": 2}}, output=None)
    tighnari_model.map(model, rasters=climate, output=tmp_path)
    applicable, land = bands(tmp_path / "applicability.tif")["applicable"], LON > WEST + 1
    assert applicable[land & (LAT > -23.4)].mean() < 0.05 and applicable[land & (LAT < -30)].mean() > 0.9


def test_an_export_holds_no_place_and_predicts_as_the_environment_does(model, climate, plots, tmp_path):
    shared = export(model, output=tmp_path / "shared")
    sites = plots.select("lon", "lat")[:50]
    ours, theirs = (
        predict(own, rasters=climate, sites=sites, scenario=True, probabilities=True).probabilities
        for own in (model, shared)
    )
    np.testing.assert_allclose(theirs[:, -3:], ours[:, -3:], atol=1e-6)

    assert json.loads((shared / "model.json").read_text())["schema"]["centre"] == [0, 0]
    for path in shared.glob("*.parquet"):
        assert not {"lon", "lat", "survey_id"} & pl.read_parquet_schema(path).keys()
    for path in shared.glob("near-*.safetensors"):
        assert not load_file(path)["table_scaler.knots"][3:].any()
    tighnari_model.map(shared, rasters=climate, output=tmp_path / "maps")
    explain(shared, output=tmp_path / "explanation")
    assert 'class="records"' not in (tmp_path / "maps/index.html").read_text(encoding="utf-8")
    assert "Map of the folds" not in (shared / "report.html").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="environment alone"):
        predict(shared, rasters=climate, sites=sites, scenario=False)


def test_a_species_name_stays_text_in_every_page(climate, plots, tmp_path):
    name = "<script>alert(1)</script>"
    records = plots.filter(pl.col("heat") < 22).select("lon", "lat", species=pl.lit(name))
    model = train(po=records, rasters=climate, keep_names=True, output=None)
    pages = [
        model / "report.html",
        explain(model, output=tmp_path / "a")[-1],
        tighnari_model.map(model, rasters=climate, output=tmp_path / "b")[-1],
    ]
    for page in pages:
        text = page.read_text(encoding="utf-8")
        assert name not in text and "&lt;script&gt;alert" in text
