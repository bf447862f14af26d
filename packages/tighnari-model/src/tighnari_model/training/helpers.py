"""Sharing work with helper processes. On threads, a small network's many operations queue for the interpreter.

`multiprocessing` would run a user's script again in each helper, and its helpers outlive a parent that is killed.
"""

import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from logging.handlers import QueueHandler
from queue import Empty, Queue
from time import monotonic
from typing import IO, Any

from tighnari_model.process import own_the_process

_PROGRESS_SECONDS = 0.25
_parent: "_Parent | None" = None


def share_out[A](work: Callable[[A], None], items: Sequence[A], helpers: int) -> None:
    """Do `work` on each item, here and in so many `helpers`, which take items as soon as they have started.

    An item that fails in a helper is done again here, so its error is raised here, and a lost helper loses nothing.
    """
    waiting: Queue[A] = Queue()
    for item in items:
        waiting.put(item)
    failed: list[A] = []
    pickled = pickle.dumps(work) if helpers else b""

    def drive(helper: subprocess.Popen) -> None:
        _ask(helper, pickled)
        for item in _drain(waiting):
            try:
                _ask(helper, pickle.dumps(item))
            except Exception:
                failed.append(item)
                helper.kill()
                helper.wait()
                return
            finally:
                waiting.task_done()

    with ThreadPoolExecutor(max(helpers, 1)) as drivers, ExitStack() as stack:
        for _ in range(helpers):
            drivers.submit(drive, stack.enter_context(_started()))
        for item in _drain(waiting):
            work(item)
            waiting.task_done()
        waiting.join()
    for item in failed:
        work(item)


def in_parent(function: Callable[..., None], *arguments: Any) -> None:
    """Make a call in the process that shares out the work, and wait for its end."""
    if _parent is None:
        function(*arguments)
    else:
        _parent.tell((function, arguments))


def _drain[A](queue: Queue[A]) -> Iterator[A]:
    with suppress(Empty):
        while True:
            yield queue.get_nowait()


@contextmanager
def _started() -> Iterator[subprocess.Popen]:
    command = [sys.executable, "-P", "-c", f"import {__name__}; {__name__}.serve()"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with suppress(BrokenPipeError), subprocess.Popen(command, env=environment, **pipes) as helper:
        try:
            yield helper
        finally:
            helper.kill()


def _ask(helper: Any, request: bytes) -> None:
    """Send a request, and make the helper's calls until it is ready for another."""
    while True:
        helper.stdin.write(request)
        helper.stdin.flush()
        call = pickle.load(helper.stdout)
        if call is None:
            return
        function, arguments = call
        function(*arguments)
        request = pickle.dumps(None)


class _Parent(QueueHandler):
    """A helper's line to its parent, which also carries its log. The helper ends at once if the line closes."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        super().__init__(Queue())
        self.incoming, self.outgoing, self.next_progress = incoming, outgoing, 0.0
        self.received: Queue[Any] = Queue()

    def listen(self) -> None:
        try:
            while True:
                self.received.put(pickle.load(self.incoming))
        finally:
            os._exit(1)

    def tell(self, message: object) -> Any:
        """Send a message, and return the answer."""
        pickle.dump(message, self.outgoing)
        self.outgoing.flush()
        return self.received.get()

    def filter(self, record: logging.LogRecord) -> bool:
        _, done, total = getattr(record, "progress", (None, 0, 0))
        return done == total or monotonic() >= self.next_progress

    def enqueue(self, record: logging.LogRecord) -> None:
        self.next_progress = monotonic() + _PROGRESS_SECONDS
        in_parent(_log, record)


def _log(record: logging.LogRecord) -> None:
    logger = logging.getLogger(record.name)
    if logger.isEnabledFor(record.levelno):
        logger.handle(record)


def serve() -> None:
    """Be a helper: take the work, and then one item after another."""
    global _parent
    own_the_process()
    _parent = _Parent(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # whatever a library prints is no message
    for package in "geolabel", "tighnari_model":
        logging.getLogger(package).setLevel(logging.DEBUG)
        logging.getLogger(package).addHandler(_parent)
    work = pickle.load(_parent.incoming)
    threading.Thread(target=_parent.listen, daemon=True).start()
    while True:
        work(_parent.tell(None))
