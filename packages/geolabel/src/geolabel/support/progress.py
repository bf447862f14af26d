"""The log as the command line shows it."""

import logging
import sys
from datetime import timedelta
from time import monotonic
from typing import Any

_QUIET_S = 1.0
_SOONEST_S, _LATEST_S = 10.0, 600.0  # between plain lines, which thin out as a task goes on


class Printer(logging.Handler):
    """Prints messages, and progress once the work has taken a while: bars on a terminal, lines elsewhere."""

    def __init__(self) -> None:
        super().__init__()
        self.started = self.printed = monotonic()
        self.bars: Any = None
        self.tasks: dict[str, Any] = {}

    def emit(self, record: logging.LogRecord) -> None:
        progress = getattr(record, "progress", None)
        if progress is None:
            self._print(record.getMessage())
        elif not sys.stderr.isatty():
            self._describe(*progress)
        elif monotonic() - self.started > _QUIET_S:
            self._draw(*progress)

    def _print(self, line: str) -> None:
        self.printed = monotonic()
        print(line, file=sys.stderr, flush=True)

    def _describe(self, task: str, done: int, total: int) -> None:
        since, first = self.tasks.setdefault(task, (monotonic(), done))
        spent = monotonic() - since
        if done >= total:
            del self.tasks[task]
        elif (
            done > first
            and spent > _QUIET_S
            and monotonic() - self.printed > min(max(_SOONEST_S, spent / 4), _LATEST_S)
        ):
            left = timedelta(seconds=round(spent * (total - done) / (done - first)))
            self._print(f"{task}: {done / total:.0%}, about {left} left")

    def _draw(self, task: str, done: int, total: int) -> None:
        if self.bars is None:
            from rich.console import Console
            from rich.progress import Progress

            self.bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self.bars.start()
        if task not in self.tasks:
            self.tasks[task] = self.bars.add_task(task, total=total)
        self.bars.update(self.tasks[task], completed=done)
        if done >= total:
            self.bars.remove_task(self.tasks.pop(task))

    def close(self) -> None:
        if self.bars is not None:
            self.bars.stop()
        super().close()
