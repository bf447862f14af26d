"""Chunks of work on threads, in order and with a bounded number in flight."""

import logging
import os
import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from geolabel.support.errors import require_range

log = logging.getLogger(__name__)
_limit: int | None = None
_worker = threading.local()


def thread_count(threads: int | None) -> int:
    """`threads`, or else the `thread_limit`, or else the number of cores that this process may use."""
    require_range("threads", threads, 1, 4096)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return threads or _limit or cores


@contextmanager
def thread_limit(threads: int | None) -> Iterator[None]:
    """Within the block, work that names no number of threads uses this many."""
    global _limit
    earlier, _limit = _limit, thread_count(threads)
    try:
        yield
    finally:
        _limit = earlier


def slices(length: int, size: int) -> list[slice]:
    """Consecutive slices that cover `length` items. There is always at least one."""
    return [slice(start, min(start + size, length)) for start in range(0, max(length, 1), size)]


def slices_by_load(ends: Sequence[int] | Any, load: int) -> list[slice]:
    """Consecutive slices of about `load` each, where item i's load lies between `ends[i]` and `ends[i + 1]`."""
    cuts = {bisect_left(ends, mark, hi=len(ends) - 1) for mark in range(0, ends[-1], load)}
    return [slice(*pair) for pair in pairwise(sorted({0, *cuts, len(ends) - 1}))]


def report_progress(task: str, done: int, total: int) -> None:
    """Log progress at debug level, in a form that the command line draws as a bar.

    Long work on one of `imap`'s threads ends here if its result is no longer wanted, as after Ctrl-C.
    """
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        raise CancelledError
    log.debug("%s: %d of %d", task, done, total, extra={"progress": (task, done, total)})


def imap[A, B](function: Callable[[A], B], items: Sequence[A], threads: int | None, task: str | None) -> Iterator[B]:
    """Like `map`, on threads. At most one result per thread waits for the consumer. A `task` shows progress."""
    workers = min(thread_count(threads), len(items))
    results = _ahead(function, items, workers) if workers > 1 else map(function, items)
    for done in range(1, len(items) + 1):
        yield next(results)
        if task is not None:
            report_progress(task, done, len(items))


def _ahead[A, B](function: Callable[[A], B], items: Sequence[A], workers: int) -> Iterator[B]:
    abandoned = threading.Event()
    with ThreadPoolExecutor(workers, initializer=setattr, initargs=(_worker, "abandoned", abandoned)) as pool:
        try:
            pending: deque[Future[B]] = deque(pool.submit(function, item) for item in items[:workers])
            for done in range(len(items)):
                if done + workers < len(items):
                    pending.append(pool.submit(function, items[done + workers]))
                yield pending.popleft().result()
        finally:
            abandoned.set()


def together(steps: Sequence[Callable[[], Any]], threads: int | None) -> list[Any]:
    """The results of unrelated steps, run at once where there are threads for that. The first is run on this one."""
    helpers = min(thread_count(threads), len(steps)) - 1
    if not helpers:
        return [step() for step in steps]
    with ThreadPoolExecutor(helpers) as pool:
        others = [pool.submit(step) for step in steps[1:]]
        return [steps[0](), *(own.result() for own in others)]
