"""Turning public functions into commands. Both packages' command lines are built from this."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

import typer

from geolabel.errors import InputError

_QUIET_S = 1.0
_PLAIN_EVERY_S = 10.0


def application(name: str, summary: str, example: str) -> typer.Typer:
    """A command line with `--version` and plain help."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )

    def show_version(asked: bool) -> None:
        if asked:
            from importlib.metadata import version

            print(name, version(name))
            raise typer.Exit

    @app.callback(help=summary, epilog=f"\b\nExample:\n  {example}")
    def root(
        version: bool = typer.Option(
            False, "--version", callback=show_version, is_eager=True, help="Show the version."
        ),
    ) -> None:
        pass

    return app


def is_first_process() -> bool:
    """False in all but one of the processes that `torchrun` starts, so that they do not all print."""
    return os.environ.get("RANK", "0") == "0"


class _Handler(logging.Handler):
    """Prints messages, and progress once the work has taken a while: bars on a terminal, lines elsewhere."""

    def __init__(self) -> None:
        super().__init__()
        self.started = self.printed = monotonic()
        self.bars: Any = None
        self.tasks: dict[str, Any] = {}

    def emit(self, record: logging.LogRecord) -> None:
        progress = getattr(record, "progress", None)
        if progress is not None and sys.stderr.isatty():
            if monotonic() - self.started > _QUIET_S:
                self._draw(*progress)
        elif record.levelno > logging.DEBUG or monotonic() - self.printed > _PLAIN_EVERY_S:
            self.printed = monotonic()
            print(record.getMessage(), file=sys.stderr, flush=True)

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


@contextmanager
def reporting(*packages: str) -> Iterator[None]:
    """Show the log of `packages`, and end on bad input with one message and status 1."""
    handler = _Handler()
    loggers = [logging.getLogger(package) for package in packages]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG if is_first_process() else logging.ERROR)
        logger.propagate = False
    try:
        yield
    except (InputError, OSError, MemoryError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        print(f"Error: {cause or 'out of memory'}", file=sys.stderr)
        raise typer.Exit(1) from None
    finally:
        handler.close()
        for logger in loggers:
            logger.removeHandler(handler)
            logger.propagate = True
