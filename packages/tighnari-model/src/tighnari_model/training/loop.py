"""One stage of training one network.

All randomness is seeded from the step's number, so the weights and the optimiser are the whole state, and a
resumed run repeats an unbroken one.
"""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import torch
from geolabel.support.errors import InputError
from geolabel.support.parallel import report_progress
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from tighnari_model.data.batches import Batch, Loader
from tighnari_model.data.store import IMAGE
from tighnari_model.nn.losses import batch_loss
from tighnari_model.nn.model import Network
from tighnari_model.training import checkpoint

log = logging.getLogger(__name__)
_SYNC_STEPS = 50
_LEAST_PATIENCE_STEPS = 100
_COMPILE_FROM_STEPS = 5000
_TEACHER_POSITIVE, _TEACHER_NEGATIVE = 0.4, 0.05


class Diverged(InputError):
    """The loss is no longer a number."""


@dataclass(frozen=True)
class Stage:
    """`epochs` over `rows`. With a `teacher`, the labels are completed by that network's predictions."""

    name: str
    rows: np.ndarray
    epochs: int
    rate: float
    mixup: float = 0.0
    teacher: Network | None = None


class Trainer:
    def __init__(self, network: Network, loader: Loader, stage: Stage, seed: list[int]) -> None:
        self.loader, self.stage, self.seed, self.hardware = loader, stage, seed, loader.hardware
        self.network, self.config = network.to(self.hardware.device), network.config
        world, runtime = self.hardware.world, self.config.runtime
        self.batch = min(self.config.training.batch, len(stage.rows)) // world * world
        if self.batch < 2 * world:
            raise InputError(f"{stage.name}: {self.batch} surveys a batch are too few for {world} processes")
        self.per_epoch = len(stage.rows) // self.batch
        self.steps = stage.epochs * self.per_epoch
        self.micro_batch = runtime.micro_batch or micro_batch_for(network, loader)
        self.optimiser = torch.optim.AdamW(self._groups(), fused=True)
        self.weights = [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
        self.average = [tensor.clone() for tensor in self.weights] if self.config.training.averaging else []
        self.best: dict[str, Tensor] = {}
        self.step, self.loss_sum = 0, torch.zeros((), device=self.hardware.device)
        self.history: list[dict[str, Any]] = []
        # Checkpoints hold `network`, never these wrappers, whose names for the weights differ.
        self.parallel = DistributedDataParallel(network, gradient_as_bucket_view=True) if world > 1 else None
        self.forward: Callable[[Batch], Tensor] = self.parallel or network
        self.loss: Callable[..., Tensor] = batch_loss
        if runtime.compile == "on" or (
            runtime.compile == "auto" and self.hardware.cuda and self.steps >= _COMPILE_FROM_STEPS
        ):
            torch.compiler.reset()  # or earlier networks would use up its allowance of compilations
            self.forward, self.loss = (torch.compile(self.forward, dynamic=False), torch.compile(batch_loss))

    def _groups(self) -> list[dict[str, Any]]:
        arrays = self.network.sizes.arrays
        groups: dict[tuple[float, float], list[Tensor]] = {}
        backbone = f"encoders.{arrays.index(IMAGE)}." if IMAGE in arrays and self.config.image.pretrained else "\0"
        for name, weight in self.network.named_parameters():
            rate = min(self.stage.rate, self.config.image.max_rate if name.startswith(backbone) else math.inf)
            decay = self.config.training.weight_decay * (weight.ndim > 1)
            groups.setdefault((rate, decay), []).append(weight)
        return [{"params": weights, "peak": rate, "weight_decay": decay} for (rate, decay), weights in groups.items()]

    def fit(
        self, validation: np.ndarray, path: Path, task: str, on_epoch: Callable[[list[dict[str, Any]]], None]
    ) -> None:
        """Train from the checkpoint at `path`, if there is one, to the stage's end. Progress is shown as `task`."""
        if path.exists():
            self._restore(path)
            log.info("Resuming %s at step %d of %d", self.stage.name, self.step, self.steps)
        saved = monotonic()
        while not self._finished():
            for _ in self.epoch():
                report_progress(task, self.step, self.steps)
                ended = self.step % self.per_epoch == 0
                if ended or self.step % _SYNC_STEPS == 0 or not self.hardware.cuda:
                    due = monotonic() - saved >= self.config.runtime.checkpoint_seconds and self.hardware.rank == 0
                    loss_sum, save = self._synchronise(due)
                    if ended:
                        self._end_epoch(loss_sum, validation)
                        on_epoch(self.history)
                    if save:
                        self._save(path, 0.0 if ended else loss_sum)
                        saved = monotonic()
        report_progress(task, self.steps, self.steps)
        if self.best:
            self.network.load_state_dict(self.best)
        elif self.average:
            torch._foreach_copy_(self.weights, self.average)

    def epoch(self) -> Iterator[None]:
        """Take the remaining steps of the current epoch, pausing after each."""
        epoch, done = divmod(self.step, self.per_epoch)
        order = np.random.default_rng([*self.seed, epoch]).permutation(self.stage.rows)
        shares = order[: self.per_epoch * self.batch].reshape(self.per_epoch, self.hardware.world, -1)[
            done:, self.hardware.rank
        ]
        parts = math.ceil(shares.shape[1] / self.micro_batch)
        batches = self.loader(np.sort(rows) for share in shares for rows in np.array_split(share, parts))
        self.network.train()
        for _ in shares:
            rng = np.random.default_rng([*self.seed, epoch, self.step, self.hardware.rank])
            self.hardware.seed(int(rng.integers(2**62)))
            self.optimiser.zero_grad()
            for part in range(parts):
                with self.parallel.no_sync() if self.parallel and part + 1 < parts else nullcontext():
                    loss = self._loss(next(batches), rng) * (self.hardware.world / self.batch)
                    loss.backward()
                self.loss_sum += loss.detach()
            self._update()
            yield

    def _loss(self, raw: Batch, rng: np.random.Generator) -> Tensor:
        batch, counted = self.network.scale(raw), None
        if self.stage.mixup:
            batch = mix(batch, float(rng.beta(self.stage.mixup, self.stage.mixup)))
        labels = batch.labels
        assert labels is not None
        with self.hardware.autocast():
            if self.stage.teacher is not None:
                with torch.no_grad():
                    taught = self.stage.teacher.scores(raw)
                labels = torch.maximum(labels, (taught > _TEACHER_POSITIVE).float())
                counted = (labels > 0) | (taught < _TEACHER_NEGATIVE)
            logits = self.forward(batch)
        return self.loss(logits, labels, self.config.loss, self.network.noticed(batch), counted)

    def _update(self) -> None:
        warm_up = max(self.steps // 20, 1)
        share = min((self.step + 1) / warm_up, 1) * (1 + math.cos(math.pi * self.step / self.steps)) / 2
        for group in self.optimiser.param_groups:
            group["lr"] = share * group["peak"]
        self.optimiser.step()
        self.step += 1
        if self.average:  # over about the last tenth of the steps so far
            torch._foreach_lerp_(self.average, self.weights, min(10 / self.step, 1.0))

    def _synchronise(self, due: bool) -> tuple[float, bool]:
        """The epoch's loss so far, and whether to save. This is the only place where the host waits."""
        loss_sum, saving = self.hardware.total(
            torch.stack([self.loss_sum, torch.full_like(self.loss_sum, due)])
        ).tolist()
        if not math.isfinite(loss_sum) or (
            saving and not torch.nn.utils.get_total_norm(self.network.parameters(), math.inf).isfinite()
        ):
            raise self._diverged()
        return loss_sum / self.hardware.world, bool(saving)

    def _diverged(self) -> Diverged:
        broken = next((name for name, weight in self.network.named_parameters() if not weight.isfinite().all()), None)
        return Diverged(
            f"{self.stage.name}: the loss was no longer finite by step {self.step}, as {broken or 'the output'} "
            f"overflowed. Inputs are always finite, so lower the learning rate from {self.stage.rate:g}"
        )

    def _end_epoch(self, loss_sum: float, validation: np.ndarray) -> None:
        current = [tensor.clone() for tensor in self.weights] if self.average else []
        if self.average:
            torch._foreach_copy_(self.weights, self.average)
        loss = self.evaluate(validation)
        if not math.isfinite(loss):
            raise self._diverged()
        if self.config.training.patience and loss < min(
            (row["validation_loss"] for row in self.history), default=math.inf
        ):
            self.best = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}
        if self.average:
            torch._foreach_copy_(self.weights, current)
        self.history.append(
            {"epoch": len(self.history) + 1, "training_loss": loss_sum / self.per_epoch, "validation_loss": loss}
        )
        self.loss_sum.zero_()

    @torch.no_grad()
    def evaluate(self, rows: np.ndarray) -> float:
        """The mean loss over `rows`. Processes take disjoint shares, so that each survey counts once."""
        self.network.eval()
        share, total = (rows[self.hardware.rank :: self.hardware.world], torch.zeros((), device=self.hardware.device))
        for raw in self.loader(share[at : at + self.micro_batch] for at in range(0, len(share), self.micro_batch)):
            with self.hardware.autocast():
                logits = self.network.scores(raw).logit(1e-7)[:, None]
            assert raw.labels is not None
            total += batch_loss(
                logits, raw.labels[:, self.network.species], self.config.loss, self.network.noticed(raw)
            )
        return self.hardware.total(total).item() / len(rows)

    def _finished(self) -> bool:
        losses, patience = [row["validation_loss"] for row in self.history], self.config.training.patience
        stale = len(losses) - 1 - int(np.argmin(losses)) if patience and losses else 0
        return self.step >= self.steps or (stale >= patience and stale * self.per_epoch >= _LEAST_PATIENCE_STEPS)

    def _save(self, path: Path, loss_sum: float) -> None:
        if self.hardware.rank == 0:
            groups = {"network": self.network.state_dict(), "best": self.best}
            groups["average"] = {str(at): tensor for at, tensor in enumerate(self.average)}
            groups |= {f"optimiser {at}": state for at, state in self.optimiser.state_dict()["state"].items()}
            checkpoint.save(path, groups, {"step": self.step, "loss_sum": loss_sum, "history": self.history})

    def _restore(self, path: Path) -> None:
        groups, progress = checkpoint.load(path)
        self.network.load_state_dict(groups["network"])
        self.best = groups.get("best", {})
        for at, tensor in enumerate(self.average):
            tensor.copy_(groups["average"][str(at)])
        state = {int(name.split()[1]): own for name, own in groups.items() if name.startswith("optimiser")}
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state})
        self.step, self.history = progress["step"], progress["history"]
        self.loss_sum.fill_(progress["loss_sum"])


def micro_batch_for(network: Network, loader: Loader) -> int:
    """How many surveys to pass at once. Larger batches are accumulated from several passes."""
    if not loader.hardware.cuda:
        return 128
    # Swin-B keeps about 30 MB a survey at 64 px for the backward pass; this leaves as much again.
    pixels = math.prod(loader.features.arrays[IMAGE].shape[1:]) if IMAGE in network.sizes.arrays else 1024
    memory = torch.cuda.get_device_properties(loader.hardware.device).total_memory
    return 2 ** max(int(math.log2(memory / (pixels * 15e3 * (1 if loader.hardware.bfloat16 else 2)))), 3)


def mix(batch: Batch, share: float) -> Batch:
    """Mixup: each survey keeps the larger `share` of itself, and takes the rest from the one before it."""
    other = min(share, 1 - share)

    def blend(values: Tensor | None) -> Any:
        return None if values is None else values.lerp(values.roll(1, 0), other)

    arrays = {
        name: torch.where(batch.present[name].roll(1)[:, None, None, None], blend(values), values)
        for name, values in batch.arrays.items()
    }
    return replace(
        batch, table=blend(batch.table), arrays=arrays, neighbors=blend(batch.neighbors), labels=blend(batch.labels)
    )
