"""The device, its precision, and this process's place under `torchrun`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from geolabel.support.errors import InputError
from geolabel.support.parallel import slices, thread_limit
from torch import distributed

from tighnari_model.config import RuntimeSettings

_TILE_CELLS = 1 << 18


def tiles(values: torch.Tensor) -> list[slice]:
    """Slices of rows to work through in turn. On a CPU each fits the cache, so that many passes over it are cheap."""
    if values.device.type != "cpu":
        return [slice(None)]
    return slices(len(values), max(_TILE_CELLS // values.shape[1:].numel(), 1))


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bfloat16: bool
    rank: int = 0
    world: int = 1

    @classmethod
    def choose(cls, runtime: RuntimeSettings) -> "Hardware":
        """The best that this machine has, unless `runtime` says otherwise."""
        name = runtime.device
        if name == "auto":
            name = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)
            torch.empty(1, device=device)
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"runtime.device {name!r} cannot be used: {str(error).splitlines()[0]}") from None
        if device.type == "cuda":
            torch.cuda.set_device(device)
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:  # torch has no public test for the CPU, and emulated bfloat16 is slower than float32
            native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        return cls(device, native if runtime.precision == "auto" else runtime.precision == "bfloat16")

    @property
    def cuda(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def seed(self, seed: int) -> None:
        """Seed this device's generator. Unlike `torch.manual_seed`, it is cheap enough for every step."""
        if self.cuda:
            torch.cuda.manual_seed(seed)
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    def total(self, values: torch.Tensor) -> torch.Tensor:
        """The sum over all processes."""
        if self.world > 1:
            values = values.clone()
            distributed.all_reduce(values)
        return values

    def wait(self) -> None:
        """Wait for every process."""
        if self.world > 1:
            distributed.barrier()


@contextmanager
def process_group(runtime: RuntimeSettings) -> Iterator[Hardware]:
    """The hardware, joined to the other processes that `torchrun` started, if any."""
    alone = Hardware.choose(runtime)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield alone
        return
    # The first process lays out the folds while the others wait, which can take long.
    distributed.init_process_group("nccl" if alone.cuda else "gloo", timeout=timedelta(hours=6))
    try:
        yield Hardware(alone.device, alone.bfloat16, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


@contextmanager
def threads_for_all(threads: int | None) -> Iterator[None]:
    """Within the block, torch and geolabel use this many threads, if a number is given."""
    earlier = torch.get_num_threads()
    with thread_limit(threads):
        torch.set_num_threads(threads or earlier)
        try:
            yield
        finally:
            torch.set_num_threads(earlier)
