"""Settings for a whole process. Only processes of our own take them: the command line, and its helpers."""

import ctypes
import platform
import sys


def own_the_process() -> None:
    _keep_freed_memory()
    # TabM imports scikit-learn if it can, which takes half as long as torch. No command needs it.
    sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]


def _keep_freed_memory() -> None:
    """Have glibc keep a step's freed tensors for the next. Paging them in again takes a quarter of a small step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 512 << 20)
        mallopt(mmap_threshold, 32 << 20)  # the most that it allows
