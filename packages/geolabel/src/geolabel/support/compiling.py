"""Compiling loops with Numba. A kernel calls only kernels of its own file, since the cache misses edits to others.

Each releases the interpreter lock, so that `parallel.imap` runs it on plain threads, which survive a fork.
"""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, event
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic

log = logging.getLogger(__name__)
trailing_zeros: Any = numbers.trailing_zeros


def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values = context.make_array(array)(context, builder, arguments[0])
        offset = context.cast(builder, arguments[1], index, numba.intp)
        offset = builder.mul(offset, builder.extract_value(values.strides, 0))
        address = builder.gep(builder.bitcast(values.data, cgutils.voidptr_t), [offset])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        read_and_keep = [cgutils.int32_t(flag) for flag in (0, 3, 1)]
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, *read_and_keep]
        )

    return numba.void(array, index), generate


prefetch: Any = intrinsic(_prefetch)
"""`prefetch(array, index)` starts loading that row, at any index."""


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
