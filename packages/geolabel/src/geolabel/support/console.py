"""Turning public functions into commands. Both packages' command lines are built from this."""

import atexit
import gc
import inspect
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Annotated, Any, get_type_hints
lazy from importlib.metadata import version

import typer

from geolabel.support.errors import InputError
from geolabel.support.options import READ_HELP, ReadOptions
from geolabel.support.progress import Printer

Options = dict[str, Any]
Show = Callable[[Any, Options], None]
"""Prints a function's result, given the options."""


def wrote(result: Any, options: Options) -> None:
    """Print a result's summary, and where it went."""
    paths = result if isinstance(result, list) else [options["output"]]
    print(*getattr(result, "summary", []), f"Wrote {' and '.join(map(str, paths))}", sep="\n")


READING = [
    inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind, typer.Option(help=READ_HELP[name])],
    )
    for name, kind in get_type_hints(ReadOptions).items()
]
"""The options of every command that reads a user's tables."""


class CommandLine:
    """A package's command, with `--version` and plain help. If `silent`, it prints only errors."""

    def __init__(self, name: str, summary: str, example: str, *, silent: bool = False) -> None:
        self.name, self.package, self.silent = name, name.replace("-", "_"), silent
        self.app = typer.Typer(
            add_completion=False,
            no_args_is_help=True,
            pretty_exceptions_enable=False,
            rich_markup_mode=None,
            context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
        )
        flag = typer.Option(False, "--version", callback=self._version, is_eager=True, help="Show the version.")

        @self.app.callback(help=summary, epilog=self._epilog(example))
        def root(version: bool = flag) -> None:
            pass

    def main(self) -> None:
        """Run as a process of its own. Collecting garbage among the libraries would take a third of a quick command."""
        gc.set_threshold(1_000_000)
        atexit.register(_spare_the_last_collection)
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads spin at start-up
        self.app()

    def _epilog(self, example: str) -> str:
        return f"\b\nExample:\n  {self.name} {example}"

    def _version(self, asked: bool) -> None:
        if asked:
            print(self.name, version(self.name))
            raise typer.Exit

    def command(
        self, example: str, show: Show = wrote, shared: Sequence[inspect.Parameter] = ()
    ) -> Callable[[Callable[..., Options | None]], None]:
        """Register a subcommand that calls the package's function of the same name.

        The decorated function declares the help and the options beside the `shared`. It needs no body, but may
        return options to replace. `--json` is for `show` alone.
        """

        def register(declaration: Callable[..., Options | None]) -> None:
            name, own = declaration.__name__, inspect.signature(declaration).parameters

            def run(**options: Any) -> None:
                options |= declaration(**{option: options[option] for option in own}) or {}
                if options.get("threads"):  # Polars and Arrow read these on import
                    os.environ.update(dict.fromkeys(["POLARS_MAX_THREADS", "OMP_NUM_THREADS"], str(options["threads"])))
                with _reporting({"geolabel", self.package}, logging.ERROR if self.silent else logging.DEBUG):
                    function = getattr(import_module(self.package), name)
                    result = function(**{option: value for option, value in options.items() if option != "json"})
                if not self.silent:
                    show(result, options)

            parameters = [*own.values(), *shared]
            run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
            run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
            text, epilog = inspect.getdoc(declaration) or "", self._epilog(f"{name} {example}")
            self.app.command(name, help=text, short_help=text.partition("\n\n")[0], epilog=epilog)(run)

        return register


def _spare_the_last_collection() -> None:
    if "triton" not in sys.modules:  # which would print all that is left as leaks
        gc.freeze()


@contextmanager
def _reporting(packages: set[str], level: int) -> Iterator[None]:
    """Show the log of `packages`, and end on bad input with one message and status 1."""
    handler = Printer()
    loggers = [logging.getLogger(package) for package in packages]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(level)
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
