"""Compiling loops with Numba. A kernel calls only kernels of its own file, since the cache misses edits to others.

Each releases the interpreter lock, so that `parallel.imap` runs it on plain threads, which survive a fork.
"""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba.core import event
from numba.cpython.unsafe import numbers

log = logging.getLogger(__name__)
trailing_zeros: Any = numbers.trailing_zeros


@cache
def _announce() -> None:
    log.warning("Compiling this step for this machine; that takes a few seconds, the first time only.")


class _Notice(event.Listener):
    def on_start(self, compilation: Any) -> None:
        if str(compilation.data["dispatcher"].py_func.__module__).startswith(("geolabel", "tighnari")):
            _announce()

    def on_end(self, compilation: Any) -> None:
        pass


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and cache the result wherever Numba may write."""
    try:
        return numba.njit(function, nogil=True, cache=True, error_model="numpy")
    except RuntimeError:  # a read-only installation and no home folder
        return numba.njit(function, nogil=True, error_model="numpy")


event.register("numba:compile", _Notice())
