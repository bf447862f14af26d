"""Versioned JSON manifests, and folders that belong to one command."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from geolabel.support.errors import InputError, naming
from geolabel.support.files import whole

FORMAT_VERSIONS = {"store": 1, "model": 1}


def read_manifest(folder: Path, kind: str) -> dict[str, Any]:
    """The manifest of a store or a model."""
    path = folder / f"{kind}.json"
    if not path.is_file():
        raise InputError(f"{folder}: it is not a finished {kind}, as it has no {path.name}")
    with naming(path, ValueError, KeyError):
        manifest = json.loads(path.read_text(encoding="utf-8"))
        if manifest["format_version"] > FORMAT_VERSIONS[kind]:
            raise InputError(f"its format version {manifest['format_version']} needs a newer tighnari-model")
    return manifest


def write_manifest(folder: Path, kind: str, manifest: dict[str, Any]) -> None:
    """Save a manifest, unless it would not change."""
    write_text(folder / f"{kind}.json", json.dumps({"format_version": FORMAT_VERSIONS[kind], **manifest}, indent=1))


def write_text(path: Path, text: str) -> None:
    """Save text whole, unless it would not change."""
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        with whole(path) as scratch:
            scratch.write_text(text, encoding="utf-8")


@contextmanager
def claim(folder: Path, kind: str, *, keep: str) -> Iterator[None]:
    """Hold a folder that is new, empty or already of this kind, so that no second command writes to it.

    If the input turns out to be bad, a new folder is removed again, unless a file that matches `keep` shows
    that it holds work worth resuming.
    """
    mark = folder / f".{kind}"
    new = not folder.exists()
    ours = new or mark.exists() or (folder / f"{kind}.json").exists()
    if not ours and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder}: it exists and is not a {kind} folder; choose a new one")
    folder.mkdir(parents=True, exist_ok=True)
    if not mark.exists():
        mark.touch()
    try:
        with FileLock(folder / ".lock", timeout=0):
            for leftover in [*folder.glob(".partial-*"), *folder.glob("work/*/.partial-*")]:
                shutil.rmtree(leftover, ignore_errors=True)
            yield
    except Timeout:
        raise InputError(f"{folder}: another command is writing to it") from None
    except InputError:
        if new and not any(folder.glob(keep)):
            shutil.rmtree(folder)
        raise
