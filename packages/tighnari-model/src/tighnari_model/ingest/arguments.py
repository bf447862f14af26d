"""Options that may be repeated, and may name a set: `--features po=FILE`."""

import re
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

from geolabel.support.errors import InputError

from tighnari_model.data.store import SETS

SET = "|".join(SETS)


def as_list(given: Any) -> list[Any]:
    """None, one item or several, as a list."""
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple | Set | Iterator) else [given]


def labelled(given: Any, label: str = SET) -> list[tuple[str | None, Any]]:
    """Pairs of what stands before "=", if anything, and the source. A mapping gives its pairs."""
    if isinstance(given, Mapping):
        if wrong := [name for name in given if not re.fullmatch(label, name)]:
            raise InputError(f"{wrong[0]!r} is not a set; there are {', '.join(SETS)}")
        return list(given.items())
    pairs: list[tuple[str | None, Any]] = []
    for item in as_list(given):
        match = re.fullmatch(f"({label})=(.+)", item) if isinstance(item, str) else None
        pairs.append((match[1], Path(match[2]).expanduser()) if match else (None, item))
    return pairs
