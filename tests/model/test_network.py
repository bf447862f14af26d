import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from geolabel import InputError
from hypothesis import given
from hypothesis import strategies as st
from networks import build, untrained
from tighnari_model import hardware, presets, train
from tighnari_model.config import CubeSettings, FusionSettings, ImageSettings, LossSettings, TableSettings
from tighnari_model.data.labels import Sparse
from tighnari_model.nn.fusion import CrossAttention
from tighnari_model.nn.head import Head
from tighnari_model.nn.image import image_encoder
from tighnari_model.nn.losses import Detection, asymmetric_loss, batch_loss, best_constant
from tighnari_model.nn.tabular import Dropout, TableEncoder
from tighnari_model.nn.temporal import cube_encoder
from tighnari_model.plan import Stage
from tighnari_model.training.loop import Trainer


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fusion": {"blocks": 2, "order": ["table", "image", "series"]}},
        {"fusion": {"kind": "parallel"}, "cubes": {"backbone": "resnet18"}},
        {"fusion": {"kind": "hierarchical"}, "image": {"backbone": "resnet10t"}},
        {"fusion": {"kind": "concatenation"}, "image": {"backbone": "test_vit"}},
        {"image": {"backbone": "none"}, "table": {"member_losses": True, "embedding": 4, "summaries": True}},
        {"cubes": {"backbone": "none"}, "loss": {"missed_positives": True, "cooccurrence": 0.5}},
    ],
)
def test_gradients_reach_every_branch(store, settings):
    network, loader = build(store, settings)
    for module in network.modules():  # timm starts residual branches at zero, which hides them for one step
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(module.weight)
    assert untrained(network, loader, range(16)) == []


def test_a_survey_with_only_its_table_trains_in_a_mixed_batch(store):
    network, loader = build(store)
    for array in loader.features.arrays.values():
        array.present[:5] = False
    assert untrained(network, loader, range(12)) == []
    mixed, alone = loader([np.arange(12), np.arange(2)])
    expected = network.eval().scores(mixed)[:2]
    alone.arrays = {name: 1000 * torch.rand_like(values) for name, values in alone.arrays.items()}
    torch.testing.assert_close(network.scores(alone), expected)


@pytest.mark.parametrize("kind", ["serial", "parallel"])
def test_only_serial_attention_sees_the_latest_state(kind):
    block = CrossAttention([4, 6, 8], FusionSettings(kind, width=8, heads=2))
    tokens, masks = ([torch.randn(2, 3, width) for width in (4, 6, 8)], [torch.ones(2, 3, dtype=torch.bool)] * 3)
    block(tokens, masks)[2].sum().backward()
    assert (block.query[0].weight.grad is not None) == (kind == "serial")


@given(
    st.floats(-15, 15), st.floats(0, 1), st.sampled_from([LossSettings(), LossSettings(1, 2, 0), LossSettings(0, 0, 0)])
)
def test_the_loss_is_ridniks(logit, label, config):
    p = 1 / (1 + math.exp(-logit))
    shifted = max(p - config.margin, 0)
    expected = -label * (1 - p) ** config.gamma_positive * math.log(p) - (
        1 - label
    ) * shifted**config.gamma_negative * math.log(1 - shifted)
    assert asymmetric_loss(torch.tensor([logit]), torch.tensor([label]), config).item() == pytest.approx(
        expected, rel=1e-3, abs=1e-5
    )


def test_the_output_starts_at_the_losss_best_constant():
    frequencies = torch.tensor([0.001, 0.05, 0.6])
    start = best_constant(frequencies, LossSettings())
    here, *beside = (asymmetric_loss(start + step, frequencies, LossSettings()) for step in (0, -0.2, 0.2))
    assert all((here < other).all() for other in beside) and (start > frequencies.logit()).all()


@pytest.mark.parametrize("detection", [False, True])
@pytest.mark.parametrize("counted", [None, torch.ones(9, 7)], ids=["in one sweep", "by autograd"])
def test_cross_entropy_has_torchs_value_and_gradients(monkeypatch, detection, counted):
    monkeypatch.setattr(hardware, "_TILE_CELLS", 50)
    torch.manual_seed(0)
    logits, noticed = (3 * torch.randn(9, 3, 7)).requires_grad_(), torch.randn(9, 7)
    labels, noticed[0] = (2 * torch.rand(9, 7) - 0.5).clamp(0, 1), 100
    chances = logits.double().sigmoid() * (noticed.requires_grad_().double().sigmoid()[:, None] if detection else 1)
    theirs = torch.nn.functional.binary_cross_entropy(
        chances, labels[:, None].expand(9, 3, 7).double(), reduction="sum"
    )
    ours = batch_loss(logits, labels, LossSettings(0, 0, 0), noticed if detection else None, counted)
    torch.testing.assert_close(ours, theirs.float() / 3, rtol=1e-4, atol=0)
    gradients = (torch.autograd.grad(loss, [logits, noticed][: 1 + detection]) for loss in (ours, theirs / 3))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("noticed", [None, torch.full((1, 4), 100.0)])
def test_a_sure_mistake_keeps_its_gradient(noticed):
    logits = torch.tensor([[[-100.0, 100, -100, 100]]], requires_grad=True)
    (loss := batch_loss(logits, torch.tensor([[1.0, 0, 0, 1]]), LossSettings(0, 0, 0), noticed)).backward()
    assert loss.isfinite() and logits.grad.flatten().tolist() == pytest.approx([-1, 1, 0, 0], abs=1e-5)


def test_effort_raises_the_chance_of_a_record_up_to_that_of_presence():
    chances = Detection(1)(torch.tensor([0.0, 1, 10, 1e6])).sigmoid().flatten().tolist()
    assert chances[0] == 1 and chances[1] == 0.5 and chances[1] < chances[2] < chances[3] <= 1


def test_associates_are_the_species_most_often_found_together():
    present, rows = np.random.default_rng(0).random((60, 14)) < 0.3, np.arange(5, 50)
    present[rows, 4] = False
    species, lengths = np.delete(np.arange(14), 4), np.append(0, present.sum(axis=1))
    labels = Sparse(lengths.cumsum(), present.nonzero()[1], np.ones(present.sum(), np.float32))
    (head := Head(3, 13, LossSettings(cooccurrence=1))).fit(labels, rows, species, len(rows))
    columns = torch.nn.functional.normalize(torch.tensor(present[rows][:, species].T).float())
    cosines = (columns @ columns.T).fill_diagonal_(0)
    torch.testing.assert_close(cosines.gather(1, head.associates), cosines.topk(8).values)


def test_dropout_drops_its_share_in_every_position():
    torch.manual_seed(0)
    kept = Dropout(0.2)(torch.ones(20_000, 4))
    assert kept.unique().tolist() == [0, 1.25] and kept.mean(dim=0).tolist() == pytest.approx([1] * 4, abs=0.02)
    over_steps = torch.stack([Dropout(0.2)(torch.ones(8)) for _ in range(5000)])
    assert over_steps.mean(dim=0).tolist() == pytest.approx([1] * 8, abs=0.03)
    torch.testing.assert_close(over_steps.T.corrcoef(), torch.eye(8), atol=0.06, rtol=0)


@pytest.mark.parametrize("shape", [[4, 4, 10], [1, 1, 37], [3, 5, 7], [2, 1, 1], [2, 24, 3]])
def test_cubes_of_other_shapes_are_used_whole(shape):
    values = torch.randn(2, *shape, requires_grad=True)
    cube_encoder(shape, CubeSettings(width=24, depths=(2, 1), heads=(2, 2))).eval()(values)[..., 0].sum().backward()
    assert values.grad.all()


def test_the_table_encoder_computes_what_tabm_does():
    torch.manual_seed(0)
    encoder = TableEncoder(7, 2, TableSettings(members=3, width=16, embedding=4)).eval()
    for weight in encoder.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    table, own = torch.randn(20, 7).clamp(-2.42, 2.42), encoder.embeddings
    rows = torch.cat([own.linear(own.periodic(table[:, :5])).relu().flatten(1), table[:, 5:]], dim=1)
    found, expected = encoder(table), encoder.backbone(rows[:, None].expand(-1, 3, -1))
    torch.testing.assert_close(found, expected)
    slopes = (torch.autograd.grad(each.square().mean(), list(encoder.parameters())) for each in (found, expected))
    torch.testing.assert_close(*slopes, atol=1e-4, rtol=1e-4)
    encoder.settle(torch.float32)
    torch.testing.assert_close(encoder(table), expected, atol=2e-3, rtol=1e-3)


def test_hiding_position_after_scaling_is_as_if_it_were_a_gap(store):
    network, loader = build(store, {"table": {"hide_position": 0.2}})
    scaler, features, hidden = network.table_scaler, loader.features, torch.arange(len(loader.features))[:, None] < 9
    placed, unplaced = (scaler(torch.from_numpy(own.table)) for own in (features, features.without_position()))
    assert scaler.without_position(placed, hidden).equal(torch.where(hidden, unplaced, placed))
    assert not placed[:9].equal(unplaced[:9])


def test_a_table_that_is_scaled_once_gives_the_same_batches(store):
    network, loader = build(store)
    scaler, rows = network.table_scaler, np.arange(5, 150, 3)
    batch = next(loader.keeping_scaled(scaler, rows, scaler.width)([rows[7:20]]))
    assert batch.scaled_table.equal(scaler(batch.table))


def test_scaling_survives_no_data_values(store):
    network, loader = build(store)
    table = torch.from_numpy(loader.features.table.copy())
    table[0], table[1], table[2] = -8.5e37, torch.inf, torch.nan
    scaled = network.table_scaler(table)
    footprint = scaled[:, loader.features.schema.numeric.index("HumanFootprint-road")]
    assert scaled.abs().max() < 3 and footprint[3:].std() == pytest.approx(1, abs=0.15)


def test_a_failed_download_never_trains_from_scratch():
    with pytest.raises(InputError, match="pretrained = false"):
        image_encoder([4, 64, 64], ImageSettings("test_resnet.r160_in1k"), download=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"near": {"epoch": 3}}, r"unknown setting near\.epoch"),
        ({"near": {"epochs": "3"}}, "must be of type int"),
        ({"near": {"epochs": 0}}, "at least 1"),
        ({"fusion": {"kind": "x"}}, "one of serial"),
        ({"image": 3}, "must be a section"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        presets.resolve("default", settings)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    ("precision", "compiled", "tolerance"),
    [("bfloat16", "off", 0.1), ("float16", "off", 0.1), ("float32", "on", 0.01), ("bfloat16", "on", 0.1)],
)
def test_fast_paths_on_cuda_are_close_to_float32_eager(store, precision, compiled, tolerance):
    network, loader = build(store, {"runtime": {"device": "cuda", "compile": compiled}})
    loader.hardware = replace(loader.hardware, dtype=getattr(torch, precision))
    trainer = Trainer(network, loader, Stage(("pa",), 1, 1e-3, mixup=0.4), np.arange(128), [0])
    assert len(list(trainer.epoch())) == 2 and trainer.loss_sum.isfinite()
    batch = network.eval().scale(next(loader([np.arange(64)])))
    with loader.hardware.autocast():
        fast = trainer.objective.forward(batch)
    torch.testing.assert_close(fast.float(), network(batch), atol=tolerance, rtol=tolerance)


def test_the_network_and_its_loss_trace_whole_for_the_compiler(table_store, world):
    settings = {"table": {"dropout": 0}}
    network, loader = build(table_store, settings, "default", {"pa": world.pa})
    batch = network.scale(next(loader([np.arange(8)])))

    def loss(batch):
        with torch.autocast("cpu"):
            logits = network(batch)
        return batch_loss(logits, batch.labels, network.config.loss, network.noticed(batch))

    traced = torch.compile(loss, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(*(torch.autograd.grad(way(batch), list(network.parameters())) for way in (loss, traced)))


@pytest.mark.parametrize(
    ("preset", "settings", "cause"),
    [
        ("default", {"near": {"vote_k": 9}}, "near.vote_k has no effect while decoding.rule is 'blend'"),
        ("paper", {"decoding": {"trees": 50}}, "decoding.trees has no effect while decoding.rule is 'threshold'"),
        ("default", {"cubes": {"width": 48}}, "cubes.width has no effect while cubes.backbone is 'none'"),
        ("tiny", {"training": {"scheme": "pa"}, "far": {"epochs": 7}}, "far.epochs has no effect"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(world, table_store, tmp_path, preset, settings, cause):
    with pytest.raises(InputError, match=cause):
        train(store=table_store, pa=world.pa, preset=preset, config=settings, output=tmp_path / "model")
