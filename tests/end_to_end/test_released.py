"""What release 0.1.0 stored opens whole, and predicts as it did. `released/make_0_1_0.py` made the files."""

import shutil
from pathlib import Path

import geolabel
import numpy as np
import polars as pl
import pytest
from released.make_0_1_0 import BLEND
from tighnari_model import predict, prepare, train


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "released/0.1.0.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


def assert_predicts_as_it_did(model, store="store", recorded=None, tolerance=1e-4):
    recorded = recorded or model
    lists = predict(model, store=store, sites="sites.parquet", device="cpu", probabilities="now.parquet").table
    then = pl.read_parquet(f"{recorded}-probabilities.parquet")
    now = pl.read_parquet("now.parquet").select(then.columns)
    np.testing.assert_allclose(now.to_numpy(), then.to_numpy(), atol=tolerance)
    assert lists["species"].equals(pl.read_parquet(f"{recorded}-lists.parquet")["species"])


@pytest.mark.parametrize("name", ["pa", "po", "sites", "default/pa", "paper-lists"])
def test_survey_parquet_opens_whole(name):
    assert geolabel.convert(f"{name}.parquet").table.equals(pl.read_parquet(f"{name}.parquet"))


@pytest.mark.parametrize("model", ["default", "paper"])
def test_models_predict_as_they_did(model, monkeypatch):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)
    assert_predicts_as_it_did(model)


def test_sampled_patches_pack_into_a_store_that_the_model_takes(monkeypatch):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)
    table = next(
        path for path in Path("store/sources").glob("*/index.parquet") if "soil" in pl.read_parquet_schema(path)
    )
    prepare(features=pl.read_parquet(table), cube="series=series.npz", images="patches.npz", output="new-store")
    assert_predicts_as_it_did("paper", "new-store")


def test_an_interrupted_training_resumes(caplog):
    settings = BLEND | {"image": {"backbone": "none"}}
    with caplog.at_level("INFO"):
        train(store="store", pa="pa.parquet", po="po.parquet", config=settings, output="interrupted")
    assert "Resuming near-0 at step 5" in caplog.text
    resumed, unbroken = (
        predict(model, store="store", sites="sites.parquet", member="near", probabilities=True).probabilities
        for model in ("interrupted", "default")
    )
    species = pl.read_parquet("default-probabilities.parquet").columns[1:]
    assert np.corrcoef(resumed[species].to_numpy().ravel(), unbroken[species].to_numpy().ravel())[0, 1] > 0.95
