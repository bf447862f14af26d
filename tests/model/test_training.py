import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import run, wait_for
from geolabel import InputError
from networks import build
from safetensors.torch import load_file
from tighnari_model import export, predict, prepare, train
from tighnari_model.model import Model
from tighnari_model.model_folder import ModelFolder
from tighnari_model.plan import Stage
from tighnari_model.training import checkpoint, experts
from tighnari_model.training.loop import Trainer
from tighnari_model.training.optimising import Optimiser


def assert_same_weights(a, b):
    torch.testing.assert_close(load_file(a), load_file(b), rtol=0, atol=0)


def test_two_kills_in_a_row_end_in_the_same_weights(store, tmp_path, caplog):
    (tmp_path / "c.toml").write_text(
        '[runtime]\ndevice = "cpu"\ncheckpoint_seconds = 0\n[near]\nmodels = 1\nepochs = 4\n'
        "[training]\nbatch = 16\naveraging = true\npatience = 3\n"
    )
    arguments = ["train", "--store", store, "--preset", "tiny", "--config", tmp_path / "c.toml", "-o"]
    state = tmp_path / "broken/work/near-0/near-0.checkpoint"
    for step in (3, 14):
        process = subprocess.Popen([sys.executable, "-m", "tighnari_model", *map(str, arguments), tmp_path / "broken"])
        deadline = time.monotonic() + 200
        while not state.exists() or checkpoint.load(state)[1]["step"] < step:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.02)
        process.kill()
        process.wait(60)
    with caplog.at_level("INFO"):
        for name in ("broken", "whole"):
            train(store=store, preset="tiny", config=tmp_path / "c.toml", output=tmp_path / name)
    assert "Resuming near-0 at step" in caplog.text
    for name in ("near-0.safetensors", "far-0.safetensors"):
        assert_same_weights(tmp_path / "broken" / name, tmp_path / "whole" / name)
    for name in ("metrics.csv", "model.json"):
        assert (tmp_path / "broken" / name).read_text() == (tmp_path / "whole" / name).read_text()


def test_networks_that_train_in_helpers_end_as_they_do_alone(world, table_store, tmp_path, monkeypatch, caplog):
    settings = {"near": {"models": 3, "epochs": 4}, "far": {"models": 2, "epochs": 2, "second_epochs": 1}}
    options = {"store": table_store, "pa": world.pa, "po": world.po, "config": settings}
    alone, together = train(**options, threads=1, output=tmp_path / "alone"), tmp_path / "together"

    def fit_once_the_helper_is_done(*arguments, **named):
        wait_for(lambda: len(list(together.glob("*ar-?.safetensors"))) == 4)
        fit(*arguments, **named)

    fit = Trainer.fit
    monkeypatch.setattr(Trainer, "fit", fit_once_the_helper_is_done)
    monkeypatch.setattr(experts, "_LEAST_SHARED_STEPS", 0)
    with caplog.at_level("INFO"):
        train(**options, threads=2, output=together)
    for path in alone.glob("*.safetensors"):
        assert_same_weights(path, together / path.name)
    assert (alone / "metrics.csv").read_text() == (together / "metrics.csv").read_text()
    assert caplog.text.count(": trained on") == 7


def test_a_refit_learns_from_every_plot_and_answers_alone(world, table_store, tmp_path, caplog):
    settings = {"near": {"models": 2, "epochs": 1, "refit_epochs": 3}}
    with caplog.at_level("INFO"):
        model = Model(train(store=table_store, pa=world.pa, config=settings, output=tmp_path / "model"))
    assert "near-5: trained on 200 surveys, to epoch 3" in caplog.text
    near = model.ensemble("surveyed", "near").members["near"]
    for member, number in (near, 5), (near.of_fold(1), 1):
        (network,) = member.networks
        assert network.head.linear.bias.equal(
            load_file(tmp_path / f"model/near-{number}.safetensors")["head.linear.bias"]
        )
    assert (
        len(predict(export(tmp_path / "model", output=tmp_path / "shared"), store=table_store, sites=world.test)) == 40
    )


def test_the_optimiser_steps_as_torchs_does(store):
    (ours, _), (theirs, _) = (build(store, {"training": {"weight_decay": 0}}) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    optimiser, reference = Optimiser(ours, 0.02), torch.optim.AdamW(theirs.parameters(), 0.01, weight_decay=0)
    for _ in range(3):
        for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            own.grad = other.grad = torch.randn_like(own)
        optimiser.step(0.5)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_finished_model_is_left_alone_and_changes_are_refused_by_name(world, table_store, tmp_path):
    options = {"store": table_store, "pa": world.pa, "preset": "tiny", "output": tmp_path}

    def files():
        return {path.name: path.stat().st_mtime_ns for path in tmp_path.iterdir()}

    train(**options)
    before = files()
    assert {Path(name).suffix for name in before if name[0] != "."} == {
        ".safetensors",
        ".json",
        ".parquet",
        ".csv",
        ".png",
        ".html",
    }
    train(**options, config={"runtime": {"micro_batch": 8}})
    for name, change in {
        "seed": {"seed": 1},
        "near.epochs": {"config": {"near": {"epochs": 3}}},
        "--pa": {"pa": world.pa.table[1:]},
    }.items():
        with pytest.raises(InputError, match=f"different {name}"):
            train(**options | change)
    assert files() == before


def test_a_loss_that_overflows_stops_with_its_cause(world, table_store, tmp_path):
    with pytest.raises(InputError, match=r"near-0: the loss was no longer finite.*learning rate"):
        train(store=table_store, pa=world.pa, preset="tiny", config={"near": {"rate": 1e30}}, output=tmp_path / "model")


def test_a_frozen_backbone_is_run_once_and_travels_with_the_model(world, download, tmp_path):
    patches = download / "SatelitePatches"
    store = prepare(images={"pa": patches / "PA-train", "sites": patches / "PA-test"}, output=tmp_path / "store")
    image = {"backbone": "test_resnet", "pretrained": False, "frozen": True}
    settings = {"image": image, "table": {"summaries": False, "directions": 0}, "near": {"models": 2, "epochs": 20}}
    model = train(store=store, pa=world.pa, config=settings, output=tmp_path / "model")
    assert not [name for name in load_file(model / "near-0.safetensors") if name.startswith("encoders")]
    importance = ModelFolder.open(model).manifest["importance"]
    assert importance["image"] > 0.02
    shared = export(model, output=tmp_path / "shared")
    values = predict(shared, store=store, sites=world.test, probabilities=True).probabilities
    assert values["3"].n_unique() == 40


def one_step(store, hardware=None, micro_batch=0):
    """The gradients of one step without dropout, and the loss on an odd number of surveys before it."""
    settings = {"table": {"dropout": 0}, "image": {"augment": False}, "runtime": {"micro_batch": micro_batch}}
    network, loader = build(store, settings)
    for module in network.modules():
        module.drop_prob = 0
    loader.hardware = hardware or loader.hardware
    trainer = Trainer(network, loader, Stage(("pa",), 1, 1e-3), np.arange(128), [0])
    loss = trainer.evaluate(np.arange(33))
    next(trainer.epoch())
    return {"loss": torch.tensor(loss)} | {name: weight.grad for name, weight in network.named_parameters()}


def torchrun(*arguments):
    options = [
        "--nproc-per-node",
        2,
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    loopback = {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    return run("torch.distributed.run", *options, *arguments, env=os.environ | loopback)


def test_two_processes_and_accumulation_give_one_processs_gradients(store, tmp_path):
    torchrun(__file__, store, tmp_path / "gradients.pt")
    expected = one_step(store)
    for found in torch.load(tmp_path / "gradients.pt"), one_step(store, micro_batch=24):
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)


def test_the_train_command_runs_under_torchrun(store, tmp_path):
    (tmp_path / "c.toml").write_text('[runtime]\ndevice = "cpu"\n[near]\nmodels = 1\n[loss]\nmissed_positives = true\n')
    done = torchrun(
        "-m",
        "tighnari_model",
        "train",
        "--store",
        store,
        "--preset",
        "tiny",
        "--config",
        tmp_path / "c.toml",
        "-o",
        tmp_path / "m",
    )
    assert done.stdout.count("Wrote") == 1 and ModelFolder.open(tmp_path / "m").finished


if __name__ == "__main__":
    from tighnari_model.config import RuntimeSettings
    from tighnari_model.hardware import process_group

    with process_group(RuntimeSettings("cpu", "float32")) as group:
        gradients = one_step(sys.argv[1], group, micro_batch=16)
        if group.rank == 0:
            torch.save(gradients, sys.argv[2])
