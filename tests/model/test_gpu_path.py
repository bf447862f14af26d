"""What a GPU will do, as far as a machine without one can show it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from geolabel import InputError
from networks import build
from tighnari_model import hardware, presets
from tighnari_model.config import RuntimeSettings
from tighnari_model.decoders.base import HeldOut, Question
from tighnari_model.decoders.blended import Blended
from tighnari_model.decoders.routed import Routed
from tighnari_model.hardware import Hardware
from tighnari_model.nn import scoring
from tighnari_model.nn.network import Network
from tighnari_model.plan import Stage
from tighnari_model.training import loop
from tighnari_model.training.loop import Trainer
from tighnari_model.training.objective import Objective, validation_loss
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._pytree import tree_map_only

EVERYTHING = {
    "table": {"hide_position": 0.2, "noise": 0.1, "embedding": 4, "member_losses": True},
    "loss": {"gamma_negative": 0, "margin": 0, "missed_positives": True, "cooccurrence": 0.5},
}


def moved(network, batch, mode, device):
    """A network and a batch whose tensors only claim to be on the device, and refuse to mix with the CPU's."""

    def fake(tensor):
        with mode:
            return torch.empty_like(mode.from_tensor(tensor.detach()), device=device).requires_grad_(
                tensor.requires_grad
            )

    for module in network.modules():
        for held in module._parameters, module._buffers:
            held.update(tree_map_only(torch.Tensor, fake, dict(held)))
    return replace(batch, **tree_map_only(torch.Tensor, fake, vars(batch)))


def step_and_validate(store, settings, device, plant=False):
    network, loader = build(store, settings)
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    batch = moved(network, next(loader([np.arange(12)])), mode, device)
    if plant:
        network.table_scaler.knots = torch.zeros(network.table_scaler.knots.shape)
    card = Hardware(torch.device(device))
    objective = Objective(network, network, card, mixup=0.4, teacher=None, compiled=False)
    with mode, torch.set_grad_enabled(device == "meta"):  # autograd would ask for a real card
        loss = objective(batch, np.random.default_rng(0))
        if device == "meta":
            loss.backward()
        return {loss.device.type, validation_loss(network.eval(), batch, card).device.type}


@pytest.mark.parametrize("device", ["cuda", "meta"])
@pytest.mark.parametrize("settings", [{}, EVERYTHING], ids=["paper", "default"])
def test_a_step_and_validation_stay_on_the_device(store, settings, device):
    assert step_and_validate(store, settings, device) == {device}


def test_a_planted_cpu_tensor_is_caught(store):
    with pytest.raises(RuntimeError, match="device"):
        step_and_validate(store, {}, "cuda", plant=True)


@pytest.mark.parametrize("kind", [Routed, Blended])
def test_decoders_stay_on_the_device(kind, monkeypatch):
    torch.manual_seed(0)
    scores = {name: torch.rand(60, 7) for name in ("near", "far", "pa-vote", "po-vote")}
    distance_km = np.linspace(0, 30, 60)
    decoder = kind.fit(presets.resolve("default", {}), HeldOut(scores, scores["near"].bernoulli(), distance_km, [2]))
    monkeypatch.setattr(FakeTensor, "__int__", lambda _: 3, raising=False)  # they have no values to read
    with FakeTensorMode(allow_non_fake_inputs=True):
        answers = decoder(Question(lambda _, rows: torch.rand(len(rows), 7, device="cuda"), distance_km))
    assert [(own.device.type, own.shape) for own in answers] == [("cuda", (60, 7))] * 2


def test_float16_trains_as_float32_does(table_store, world):
    losses = []
    for dtype in torch.float32, torch.float16:
        network, loader = build(table_store, {"table": {"dropout": 0}}, sets={"pa": world.pa})
        loader.hardware = replace(loader.hardware, dtype=dtype)
        trainer = Trainer(network, loader, Stage(("pa",), 15, 5e-3), np.arange(200), [0])
        before = trainer.evaluate(np.arange(200))
        for _ in range(15):
            list(trainer.epoch())
        losses.append(trainer.evaluate(np.arange(200)))
    assert trainer.scaler.is_enabled() and losses[1] == pytest.approx(losses[0], rel=0.1) and losses[1] < 0.8 * before


def test_prediction_halves_its_batches_until_they_fit(store, monkeypatch):
    network, loader = build(store)
    network.eval().narrow(torch.arange(5))
    expected, scores = scoring.mean_scores([network], loader, np.arange(50), 5), Network.scores

    def fitting(most):
        def limited(self, batch):
            if len(batch.table) > most:
                raise torch.OutOfMemoryError
            return scores(self, batch)

        monkeypatch.setattr(Network, "scores", limited)
        return scoring.mean_scores([network], loader, np.arange(50), 5)

    torch.testing.assert_close(fitting(20), expected)
    with pytest.raises(InputError, match="too little free memory"):
        fitting(0)


def test_a_card_that_runs_no_kernel_is_refused_and_a_missing_compiler_is_not(monkeypatch):
    def fail(*_):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(torch, "compile", fail)
    assert not hardware.can_compile(torch.device("meta"))
    monkeypatch.setattr(torch.Tensor, "exp", fail)
    with pytest.raises(InputError, match="no kernel image"):
        Hardware.choose(RuntimeSettings(device="cpu"))


@pytest.mark.parametrize("holders", [0, 3])
def test_a_batch_holds_no_blank_image(store, holders):
    _, loader = build(store)
    loader.features.arrays["image"].which[holders:40] = -1
    vars(loader.features.arrays["image"]).pop("present", None)
    images = next(loader([np.arange(40)])).arrays["image"]
    assert len(images) <= 4 and images.nan_to_num().flatten(1).any(dim=1).all()


def test_only_the_surveys_that_have_arrays_count_against_the_cards_memory(store, monkeypatch):
    _, loader = build(store)
    for array in loader.features.arrays.values():
        array.which[10:] = -1
        for cached in "present", "holders":
            vars(array).pop(cached, None)
    needed = sum(array.take(np.arange(10)).nbytes for array in loader.features.arrays.values())
    expected = next(loader([np.arange(3, 9)])).arrays
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (needed, needed))
    assert not loader._copy_to_device()
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (5 * needed, 5 * needed))
    loader.resident = loader._copy_to_device()
    assert [len(own) for own in loader.resident.values()] == [10] * 3
    torch.testing.assert_close(next(loader([np.arange(3, 9)])).arrays, expected, equal_nan=True)


@pytest.mark.parametrize(("seconds_to_save", "saves"), [(0, 10), (5, 2)])
def test_a_slow_checkpoint_is_written_less_often(table_store, world, tmp_path, monkeypatch, seconds_to_save, saves):
    network, loader = build(table_store, sets={"pa": world.pa})
    trainer, saved = Trainer(network, loader, Stage(("pa",), 10, 1e-3), np.arange(200), [0]), []
    monkeypatch.setattr(loop, "monotonic", lambda: 20 * trainer.step + seconds_to_save * len(saved))
    monkeypatch.setattr(trainer, "_save", lambda *_: saved.append(trainer.step))
    trainer.fit(np.arange(8), tmp_path / "checkpoint", "Training", record=print)
    assert trainer.steps == 30 and len(saved) == saves
