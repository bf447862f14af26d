"""One stage of training one network.

All randomness is seeded from the step's number, so the weights and the optimiser are the whole state, and a
resumed run repeats an unbroken one.
"""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from time import monotonic

import numpy as np
import torch
from geolabel.support.errors import InputError
from geolabel.support.parallel import report_progress
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from tighnari_model.data.batches import Loader
from tighnari_model.hardware import can_compile
from tighnari_model.nn.network import Network
from tighnari_model.nn.scoring import surveys_per_pass
from tighnari_model.plan import Stage
from tighnari_model.training import checkpoint
from tighnari_model.training.metrics import History
from tighnari_model.training.objective import Objective, validation_loss
from tighnari_model.training.optimising import Average, Optimiser, rate_share

log = logging.getLogger(__name__)
_SYNC_STEPS = 50
_RECORD_SECONDS = 2  # epochs can be quicker than writing a file
_LEAST_PATIENCE_STEPS = 60
_COMPILE_FROM_STEPS = 5000


class Trainer:
    def __init__(
        self,
        network: Network,
        loader: Loader,
        stage: Stage,
        rows: np.ndarray,
        seed: list[int],
        *,
        name: str = "network",
        teacher: Network | None = None,
    ) -> None:
        self.loader, self.stage, self.rows, self.seed, self.name = loader, stage, rows, seed, name
        self.hardware, self.config = loader.hardware, network.config
        self.network = network.to(self.hardware.device)

        processes = self.hardware.world
        self.batch = min(self.config.training.batch, len(rows)) // processes * processes
        if self.batch < 2 * processes:
            raise InputError(f"{name}: {self.batch} surveys a batch are too few for {processes} processes")
        self.per_epoch = len(rows) // self.batch
        self.steps = stage.epochs * self.per_epoch
        self.micro_batch = self.config.runtime.micro_batch or surveys_per_pass(network, self.hardware)

        scaler = network.table_scaler
        self.training_loader = loader.keeping_scaled(scaler, rows, scaler.width) if stage.epochs > 1 else loader

        self.optimiser = Optimiser(network, stage.rate)
        self.scaler = torch.GradScaler(self.hardware.device.type, enabled=self.hardware.dtype == torch.float16)
        self.average = Average(network) if self.config.training.averaging else None
        self.kept = self.average.network if self.average else network
        """What is validated, and in the end saved."""
        self.best: dict[str, Tensor] = {}
        self.step, self.loss_sum = 0, torch.zeros((), device=self.hardware.device)
        self.history: History = []

        # Checkpoints hold `network`, never these wrappers, whose names for the weights differ.
        self.parallel = DistributedDataParallel(network, gradient_as_bucket_view=True) if processes > 1 else None
        forward = self.parallel or network
        self.objective = Objective(
            network, forward, self.hardware, mixup=stage.mixup, teacher=teacher, compiled=self._worth_compiling()
        )

    def _worth_compiling(self) -> bool:
        if self.config.runtime.compile == "auto":
            return self.hardware.cuda and self.steps >= _COMPILE_FROM_STEPS and can_compile(self.hardware.device)
        return self.config.runtime.compile == "on"

    def fit(self, validation: np.ndarray, path: Path, task: str, record: Callable[[History], None]) -> None:
        """Train from the checkpoint at `path`, if there is one, to the stage's end. Progress is shown as `task`."""
        if path.exists():
            self._restore(path)
            log.info("Resuming %s at step %d of %d", self.name, self.step, self.steps)
        first_process, next_save = self.hardware.rank == 0, monotonic() + self.config.runtime.checkpoint_seconds
        next_record = monotonic()
        while not self._finished():
            for _ in self.epoch():
                report_progress(task, self.step, self.steps)
                epoch_ended = self.step % self.per_epoch == 0
                if self.hardware.cuda and self.step % _SYNC_STEPS and not epoch_ended:
                    continue
                loss_sum, saving = self._synchronise(due=first_process and monotonic() >= next_save)
                if epoch_ended:
                    self._end_epoch(loss_sum, validation)
                if epoch_ended and first_process and (monotonic() >= next_record or self._finished()):
                    record(self.history)
                    next_record = monotonic() + _RECORD_SECONDS
                if saving and first_process:
                    started = monotonic()
                    self._save(path, 0.0 if epoch_ended else loss_sum)
                    seconds = max(monotonic() - started, 1)  # a checkpoint that takes n seconds is n times as rare
                    next_save = monotonic() + self.config.runtime.checkpoint_seconds * seconds
        report_progress(task, self.steps, self.steps)
        self.network.load_state_dict(self.best or self.kept.state_dict())

    def epoch(self) -> Iterator[None]:
        """Take the remaining steps of the current epoch, pausing after each."""
        epoch, done = divmod(self.step, self.per_epoch)
        order = np.random.default_rng([*self.seed, epoch]).permutation(self.rows)
        by_step = order[: self.per_epoch * self.batch].reshape(self.per_epoch, self.hardware.world, -1)
        own_shares = by_step[done:, self.hardware.rank]
        passes = math.ceil(own_shares.shape[1] / self.micro_batch)
        batches = self.training_loader(np.sort(rows) for share in own_shares for rows in np.array_split(share, passes))
        self.network.train()
        for _ in own_shares:
            rng = np.random.default_rng([*self.seed, epoch, self.step, self.hardware.rank])
            self.hardware.seed(int(rng.integers(2**62)))
            self.optimiser.zero_grad()
            for number in range(1, passes + 1):
                with self.parallel.no_sync() if self.parallel and number < passes else nullcontext():
                    loss = self.objective(next(batches), rng) * (self.hardware.world / self.batch)
                    self.scaler.scale(loss).backward()
                self.loss_sum += loss.detach()
            self.scaler.step(self.optimiser, rate_share(self.step, self.steps))  # type: ignore[arg-type]
            self.scaler.update()
            self.step += 1
            if self.average:
                self.average.update(self.step)
            yield

    def _synchronise(self, due: bool) -> tuple[float, bool]:
        """The epoch's loss so far, and whether to save. This is the only place where the host waits."""
        own = torch.stack([self.loss_sum, torch.full_like(self.loss_sum, due)])
        loss_sum, saving = self.hardware.total(own).tolist()
        if not math.isfinite(loss_sum) or (saving and self._overflowed()):
            raise self._diverged()
        return loss_sum / self.hardware.world, bool(saving)

    def _overflowed(self) -> str | None:
        """The first weight that is no longer finite."""
        return next((name for name, weight in self.network.named_parameters() if not weight.isfinite().all()), None)

    def _diverged(self) -> InputError:
        return InputError(
            f"{self.name}: the loss was no longer finite by step {self.step}, as {self._overflowed() or 'the output'} "
            f"overflowed. Inputs are always finite, so lower the learning rate from {self.stage.rate:g}"
        )

    def _end_epoch(self, loss_sum: float, validation: np.ndarray) -> None:
        loss = self.evaluate(validation) if len(validation) else None
        if self._overflowed() if loss is None else not math.isfinite(loss):
            raise self._diverged()
        watched = self.config.training.patience and loss is not None
        if watched and all(loss < row["validation_loss"] for row in self.history):
            self.best = {name: tensor.clone() for name, tensor in self.kept.state_dict().items()}
        epoch = len(self.history) + 1
        self.history.append({"epoch": epoch, "training_loss": loss_sum / self.per_epoch, "validation_loss": loss})
        self.loss_sum.zero_()

    @torch.no_grad()
    def evaluate(self, rows: np.ndarray) -> float:
        """The mean loss over `rows`. Processes take disjoint shares, so that each survey counts once."""
        self.kept.eval()
        share = rows[self.hardware.rank :: self.hardware.world]
        total = torch.zeros((), device=self.hardware.device)
        for raw in self.loader(share[at : at + self.micro_batch] for at in range(0, len(share), self.micro_batch)):
            total += validation_loss(self.kept, raw, self.hardware)
        return self.hardware.total(total).item() / len(rows)

    def _finished(self) -> bool:
        patience = self.config.training.patience
        if self.step >= self.steps:
            return True
        if not self.best:  # which is kept only with patience, and surveys to validate on
            return False
        best_epoch = min(self.history, key=lambda row: row["validation_loss"])["epoch"]
        stale_epochs = len(self.history) - best_epoch
        return stale_epochs >= patience and stale_epochs * self.per_epoch >= _LEAST_PATIENCE_STEPS

    def _averaged_weights(self) -> dict[str, Tensor]:
        weights = self.average.weights if self.average else []
        return {str(number): tensor for number, tensor in enumerate(weights)}

    def _save(self, path: Path, loss_sum: float) -> None:
        groups = {"network": self.network.state_dict(), "best": self.best, "average": self._averaged_weights()}
        groups |= {f"optimiser {number}": state for number, state in enumerate(self.optimiser.state.values())}
        checkpoint.save(path, groups, {"step": self.step, "loss_sum": loss_sum, "history": self.history})

    def _restore(self, path: Path) -> None:
        groups, progress = checkpoint.load(path)
        self.step, self.history = progress["step"], progress["history"]
        self.loss_sum.fill_(progress["loss_sum"])
        self.network.load_state_dict(groups["network"])
        self.best = groups.get("best", {})
        for number, tensor in self._averaged_weights().items():
            tensor.copy_(groups["average"][number])
        for position, state in enumerate(self.optimiser.state.values()):
            for name, saved in groups.get(f"optimiser {position}", {}).items():
                state[name].copy_(saved)
