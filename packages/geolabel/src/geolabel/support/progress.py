"""The log as the command line shows it."""

import logging
import sys
from datetime import timedelta
from time import monotonic
from typing import Any

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_QUIET_S, _QUIET_IN_FILES_S = 1.0, 5.0  # quick commands show no progress, and never load rich
_SOONEST_S, _LATEST_S = 10.0, 600.0  # between plain lines, which thin out as a task goes on


class Printer(logging.Handler):
    """Prints messages, and progress once the work has taken a while: bars on a terminal, lines elsewhere."""

    def __init__(self) -> None:
        super().__init__()
        self.started = self.printed = monotonic()
        self.on_terminal = sys.stderr.isatty()
        self.bars: Any = None

    def emit(self, record: logging.LogRecord) -> None:
        progress = getattr(record, "progress", None)
        if progress is None:
            self._print(record.getMessage())
        elif monotonic() - self.started >= (_QUIET_S if self.on_terminal else _QUIET_IN_FILES_S):
            self._advance(*progress)

    def _print(self, line: str) -> None:
        self.printed = monotonic()
        print(line, file=sys.stderr, flush=True)

    def _advance(self, name: str, done: int, total: int) -> None:
        if self.bars is None:
            self.bars = _start_bars(drawn=self.on_terminal)
        if not any(task.description == name for task in self.bars.tasks):
            self.bars.add_task(name)
        task = next(task for task in self.bars.tasks if task.description == name)
        self.bars.update(task.id, completed=done, total=total)
        pause = min(max(_SOONEST_S, task.elapsed / 4), _LATEST_S)
        if done >= total:
            self.bars.remove_task(task.id)
        elif not self.on_terminal and monotonic() - self.printed > pause and task.time_remaining:
            self._print(f"{name}: {done / total:.0%}, about {timedelta(seconds=task.time_remaining)} left")

    def close(self) -> None:
        if self.bars is not None and self.on_terminal:
            self.bars.stop()
        super().close()


def _start_bars(*, drawn: bool) -> Any:
    bars = Progress(
        TextColumn("{task.description}", markup=False),  # a file's name may hold brackets
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=3600,
        get_time=monotonic,
        disable=not drawn,
    )
    bars.start()
    return bars
