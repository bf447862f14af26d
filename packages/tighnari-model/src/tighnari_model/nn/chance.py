"""Random numbers for training. Each thread has its own, so that networks can train side by side."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from tighnari_model.hardware import Hardware

_own = threading.local()
_turn_with_torchs = threading.Lock()


@contextmanager
def building(seed: list[int]) -> Iterator[None]:
    """Layers draw their first weights from torch's own generator, so one thread builds at a time."""
    with _turn_with_torchs:
        torch.manual_seed(int(np.random.default_rng(seed).integers(2**62)))
        yield


def seed_step(hardware: Hardware, rng: np.random.Generator) -> None:
    with _turn_with_torchs:
        hardware.seed(int(rng.integers(2**62)))
    _own.generator = torch.Generator().manual_seed(int(rng.integers(2**62)))


def generator_for(values: torch.Tensor) -> torch.Generator | None:
    """This thread's generator, or None where torch's own serves, as on a GPU."""
    return getattr(_own, "generator", None) if values.is_cpu else None
