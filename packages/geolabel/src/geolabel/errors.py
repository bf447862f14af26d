"""The one error that bad input raises."""

import math
from collections.abc import Iterator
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
