"""Changing the labels of a held-out fold must change nothing that is learnt while it is held out."""

from collections import defaultdict

import geolabel
import polars as pl
import pytest
import torch
from networks import ON_CPU
from safetensors.torch import load_file
from tighnari_model import presets, train
from tighnari_model.nn.network import Network
from tighnari_model.validation import tuning

ONE_FOLD = presets.merge(ON_CPU, {"near": {"models": 1}, "far": {"models": 1}, "geography": {"block_km": 15}})
SHORT = {
    "near": {"epochs": 3},
    "far": {"epochs": 2, "second_epochs": 1},
    "table": {"width": 16},
    "training": {"patience": 0},  # stopping early is a use of validation labels that is meant
    "decoding": {"trees": 10},
}


def with_other_labels(model, lead):
    folded = pl.read_parquet(model / f"{lead}.parquet")
    return folded.with_columns(species=pl.when(fold=0).then(pl.lit([-5, 3], pl.List(pl.Int64))).otherwise("species"))


def species_of(model):
    return pl.read_parquet(model / "species.parquet")["species"]


@pytest.mark.parametrize("kind", ["pa", "po"])
def test_validation_labels_reach_neither_inputs_nor_weights(world, table_store, tmp_path, monkeypatch, kind):
    surveys = world.pa if kind == "pa" else geolabel.aggregate(world.po)
    scale, inputs = Network.scale, defaultdict(list)

    def spy(self, *arguments):
        batch = scale(self, *arguments)
        if not (tmp_path / name / "predictors.parquet").exists():  # after that, held-out labels become evidence
            inputs[name].append([batch.table, batch.neighbors, batch.labels if self.training else None])
        return batch

    monkeypatch.setattr(Network, "scale", spy)
    for name in "ab":
        train(store=table_store, preset="tiny", config=ONE_FOLD, output=tmp_path / name, **{kind: surveys})
        surveys = with_other_labels(tmp_path / name, kind)
    torch.testing.assert_close(inputs["a"], inputs["b"], rtol=0, atol=0)
    assert kind == "po" or inputs["a"][0][1].any()
    a, b = (load_file(next((tmp_path / name).glob("*-0.safetensors"))) for name in "ab")
    assert -5 in species_of(tmp_path / "b")  # so the same species have other numbers
    learnt = [species_of(tmp_path / name)[own.pop("species").numpy()] for name, own in {"a": a, "b": b}.items()]
    assert learnt[0].equals(learnt[1])
    torch.testing.assert_close(a, b, rtol=0, atol=0)


def test_no_member_of_the_default_recipe_sees_validation_labels(world, table_store, tmp_path, monkeypatch):
    held_out_scores, scores = tuning.held_out_scores, {}

    def spy(*arguments):
        held_out = held_out_scores(*arguments)
        if arguments[-1] == "surveyed":
            scores[name] = held_out.scores
        return held_out

    monkeypatch.setattr(tuning, "held_out_scores", spy)
    plots = world.pa
    for name in "ab":
        train(store=table_store, pa=plots, po=world.po, config=presets.merge(ONE_FOLD, SHORT), output=tmp_path / name)
        plots = with_other_labels(tmp_path / name, "pa")
    shared = set(species_of(tmp_path / "a")) & set(species_of(tmp_path / "b"))
    assert {"near", "far", "trees", "smooth", "pa-kriging", "po-kriging", "pa-vote", "po-vote"} <= set(scores["a"])
    for member in scores["a"]:
        a, b = (scores[name][member][:, species_of(tmp_path / name).is_in(shared).to_numpy()] for name in "ab")
        assert a.any()
        torch.testing.assert_close(a, b, rtol=0, atol=1e-6)
