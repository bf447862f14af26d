"""The device, its precision, and this process's place under `torchrun`."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

import torch
from geolabel.support.errors import InputError
from geolabel.support.parallel import imap, slices, thread_limit
from torch import distributed

from tighnari_model.config import RuntimeSettings

_TILE_CELLS = 1 << 18
_MOST_WORKERS = 5  # each takes memory, and waits for the interpreter
_worker = threading.local()


def tiles(values: torch.Tensor, least_rows: int = 1) -> list[slice]:
    """Slices of rows to work through in turn. On a CPU each fits the cache, so that many passes over it are cheap."""
    if values.device.type != "cpu":
        return [slice(None)]
    return slices(len(values), max(_TILE_CELLS // values.shape[1:].numel(), least_rows))


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype = torch.float32
    """What the networks compute in."""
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
            torch.ones(1, device=device).exp().item()  # a card that torch no longer supports fails only on a kernel
        except (RuntimeError, AssertionError) as error:
            cause = str(error).splitlines()[0].rstrip(".")
            raise InputError(
                f"device {name!r} cannot be used: {cause}. Install a torch that supports it, or choose device cpu"
            ) from None
        if device.type == "cuda":
            torch.cuda.set_device(device)
        return cls(device, _fastest_dtype(device) if runtime.precision == "auto" else getattr(torch, runtime.precision))

    @property
    def cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def cpu(self) -> bool:
        return self.device.type == "cpu"

    def autocast(self) -> AbstractContextManager:
        return torch.autocast(self.device.type, self.dtype) if self.dtype != torch.float32 else nullcontext()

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


def _fastest_dtype(device: torch.device) -> torch.dtype:
    """Emulated bfloat16 is slower than float32. Torch has no public test for the CPU."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32


@cache
def can_compile(device: torch.device) -> bool:
    """Compiling needs Triton, a card that it supports, a C compiler and Python's headers."""
    try:
        torch.compile(lambda values: values.exp() + 1)(torch.ones(8, device=device)).tolist()
    except Exception:  # each of those fails with an error of its own
        return False
    return True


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
        yield Hardware(alone.device, alone.dtype, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def worker_count(items: int, threads: int, *, spare: bool = True) -> int:
    """How many of some `items` to work on at once. A `spare` worker keeps the cores busy in the last round."""
    workers = max(min(_MOST_WORKERS, threads, items), 1)
    full_rounds, left_over = divmod(items, workers)
    return min(workers + 1, _MOST_WORKERS) if spare and left_over and full_rounds < 3 else workers


def side_by_side[A, B](
    work: Callable[[A], B], items: Sequence[A], task: str | None, *, alone: bool = False
) -> Iterator[B]:
    """Like `map`, on workers that share out the threads, which suits small operations. Or else each runs `alone`.

    Called from such a worker, it is a plain `map`.
    """
    if getattr(_worker, "busy", False):
        yield from map(work, items)
        return
    total = torch.get_num_threads()
    workers = 1 if alone else worker_count(len(items), total)
    share = max(total // workers, 1)

    def on_own_share(item: A) -> B:
        torch.set_num_threads(share)
        _worker.busy = workers > 1
        return work(item)

    with threads_for_all(share):
        yield from imap(on_own_share, items, workers, task)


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
