"""Output files that appear whole or not at all."""

import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from geolabel.support.errors import InputError
from geolabel.support.options import FilePath

TABLE_SUFFIXES = (".parquet", ".csv", ".gpkg", ".geojson")
_SCRATCH = ".partial-"
_LOCK = ".writing"
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_SPACE_WORDS = re.compile("no space left|quota exceeded|file too large|disk is full|disk space", re.IGNORECASE)


def check_output(path: FilePath | None, *inputs: object, suffixes: tuple[str, ...] = TABLE_SUFFIXES) -> None:
    """Refuse, before any work, an output of unknown type, or that would replace an input, or cannot be written.

    An input may be a path, a `Stack`, or a list or mapping of them. Anything else is passed over.
    """
    if path is None:
        return
    path = Path(path)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the output's name must end in {', '.join(suffixes)}")
    if path.is_dir():
        raise InputError(f"{path}: the output is a folder")
    for source in _paths(inputs):
        if source.resolve() == path.resolve() or _same_file(source, path):
            raise InputError(f"{path}: the output would overwrite the input {source}")
        if path.suffix.lower() == ".parquet" and source.resolve() in path.resolve().parents:
            raise InputError(f"{path}: the output would join the input {source}")
    check_writable(path)


def check_writable(path: FilePath) -> None:
    """Refuse a file or folder that cannot be made, without making it."""
    folder = next(place for place in (Path(path).absolute(), *Path(path).absolute().parents) if place.exists())
    if folder == Path(path).absolute() and not folder.is_dir():
        folder = folder.parent
    if not folder.is_dir():
        raise InputError(f"{path}: cannot be written: {folder} is a file, not a folder")
    _remove_abandoned(folder)
    try:
        _write_a_byte(folder)
    except OSError as error:
        cause = "there is not enough space on the disk" if error.errno in _NO_SPACE else error.strerror
        raise InputError(f"{path}: cannot be written: {cause}") from None


def _paths(source: object) -> Iterator[Path]:
    if isinstance(source, str | os.PathLike):
        yield Path(source)
    elif isinstance(source, Mapping):
        yield from _paths(list(source.values()))
    elif isinstance(source, list | tuple):
        for part in source:
            yield from _paths(part)
    elif hasattr(type(source), "files"):
        yield from _paths(source.files)  # type: ignore[attr-defined]


def _same_file(a: Path, b: Path) -> bool:
    try:
        return a.samefile(b)
    except OSError:
        return False


@contextmanager
def whole(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path of the same name, and move it to `path` if the block succeeds.

    A full disk raises an OSError that says so, whether the writer raised an error of its own or, like GDAL on
    closing a file, none.
    """
    path = Path(path)
    with minding_space(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(path.parent)
        with _scratch_folder(path.parent) as folder:
            try:
                yield folder / path.name
            except Exception as error:
                if not isinstance(error, InputError):
                    _check_space(folder)
                raise
            _check_space(folder)
            (folder / path.name).replace(path)


@contextmanager
def minding_space(path: FilePath) -> Iterator[None]:
    """An error that comes of a full disk is raised as one that says so, and names `path`."""
    try:
        yield
    except Exception as error:
        if _tells_of_no_space(error):
            raise OSError(errno.ENOSPC, "there is not enough space on the disk to write it", str(path)) from error
        raise


def _tells_of_no_space(error: BaseException) -> bool:
    """Libraries in other languages pass on the system's words, but not its number."""
    if isinstance(error, InputError):
        return False
    return getattr(error, "errno", None) in _NO_SPACE or bool(_NO_SPACE_WORDS.search(str(error)))


def _check_space(folder: Path) -> None:
    """Raise if the disk is full, or a file in `folder` is as large as files may be: its writer was then cut short."""
    _write_a_byte(folder)
    if sys.platform != "win32":
        import resource

        limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        files = filter(Path.is_file, folder.rglob("*"))
        if limit != resource.RLIM_INFINITY and limit in (file.stat().st_size for file in files):
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))


def _write_a_byte(folder: Path) -> None:
    with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
        probe.write(b"\0")


@contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    """A new folder, locked for as long as this process uses it."""
    while True:
        folder = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=parent))
        try:
            lock = (folder / _LOCK).open("ab")
        except FileNotFoundError:  # another command took it for abandoned
            continue
        try:
            with lock:
                _lock(lock, wait=True)
                if (folder / _LOCK).exists():
                    yield folder
                    return
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(parent: Path) -> None:
    """Remove the scratch folders of killed commands, whose locks the system has released."""
    for folder in parent.glob(_SCRATCH + "[a-z0-9_]" * 8):
        if not folder.is_symlink():
            with suppress(OSError), (folder / _LOCK).open("ab") as lock:
                if _lock(lock, wait=False):
                    shutil.rmtree(folder, ignore_errors=True)


def _lock(file: IO[bytes], *, wait: bool) -> bool:
    """Whether the lock was taken. Where there are no locks it never is, so nothing counts as abandoned."""
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (ImportError, OSError):
        return False
    return True
