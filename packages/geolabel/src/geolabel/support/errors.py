"""The one error that bad input raises."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class InputError(ValueError):
    """A file or option that cannot be used. The message names the cause and, where there is one, the fix."""


def require_range(name: str, value: float | None, low: float, high: float = math.inf) -> None:
    """Refuse a number outside `low` to `high`, both included. None stands for an option not given."""
    if value is not None and not (low <= value <= high and math.isfinite(value)):
        allowed = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise InputError(f"{name} must be {allowed}, not {value:g}")


@contextmanager
def naming(source: object, *unreadable: type[BaseException]) -> Iterator[None]:
    """Put the name of `source` before input errors, and turn a library's `unreadable` errors into them."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except unreadable as error:
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise InputError(f"{source}: cannot be read: {cause or type(error).__name__}") from error


def listing(names: Sequence[object], most: int = 8) -> str:
    """A few names, for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(str(name)[:200] for name in names[:most]) + more


def name_of(source: object) -> str:
    """What messages call a source."""
    if isinstance(source, list | tuple):
        return listing([name_of(part) for part in source], 3)
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"
