"""Output files that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from geolabel.support.errors import InputError
from geolabel.support.options import FilePath

TABLE_SUFFIXES = (".parquet", ".csv", ".gpkg", ".geojson")


def check_output(path: FilePath | None, *inputs: object, suffixes: tuple[str, ...] = TABLE_SUFFIXES) -> None:
    """Refuse, before any work, an output of unknown type or one that would replace an input."""
    if path is None:
        return
    path = Path(path)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the output's name must end in {', '.join(suffixes)}")
    if path.is_dir():
        raise InputError(f"{path}: the output is a folder")
    for source in inputs:
        if isinstance(source, list | tuple):
            check_output(path, *source, suffixes=suffixes)
        elif isinstance(source, str | os.PathLike):
            joins = path.suffix.lower() == ".parquet" and Path(source).resolve() in path.resolve().parents
            if joins or Path(source).resolve() == path.resolve():
                raise InputError(f"{path}: the output would {'join' if joins else 'overwrite'} the input {source}")


@contextmanager
def whole(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path of the same name, and move it to `path` if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        yield scratch / path.name
        (scratch / path.name).replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
