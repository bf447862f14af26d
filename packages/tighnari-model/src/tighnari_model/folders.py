"""Versioned JSON manifests, checksums, and folders that belong to one command."""

import json
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from geolabel.support.errors import InputError, listing
from geolabel.support.files import whole

from tighnari_model.migrations import current_version, migrate

_REPAIRS = {"store": "run the same prepare command again", "model": "delete the folder and train again"}
_KEYS = {"store": {"sources", "surveys", "patch_crs"}, "model": {"request", "config", "schema", "surveys"}}


def read_manifest(folder: Path, kind: str) -> dict[str, Any]:
    """The manifest of a store or a model, in the current format."""
    path = folder / f"{kind}.json"
    if not path.is_file():
        raise InputError(f"{folder}: it is not a finished {kind}, as it has no {path.name}")
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format_version"] <= current_version(kind):
            manifest = migrate(manifest, kind, folder)
            if _KEYS[kind] - manifest.keys():
                raise KeyError
            return manifest
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path}: it is damaged, or tighnari-model did not write it; choose another folder, or delete this one"
        ) from None
    raise InputError(f"{path}: its format version {manifest['format_version']} needs a newer tighnari-model")


def write_manifest(folder: Path, kind: str, manifest: dict[str, Any]) -> None:
    """Save a manifest, unless it would not change."""
    write_text(folder / f"{kind}.json", json.dumps({"format_version": current_version(kind), **manifest}, indent=1))


def write_text(path: Path, text: str) -> None:
    """Save text whole, unless it would not change."""
    if not path.exists() or path.read_bytes() != text.encode():
        with whole(path) as scratch:
            scratch.write_bytes(text.encode())


def checksums(folder: Path, names: Iterable[str]) -> dict[str, int]:
    """The CRC-32 of each named file."""
    sums = {}
    for name in names:
        with (folder / name).open("rb") as file:
            sums[name] = 0
            while block := file.read(1 << 20):
                sums[name] = zlib.crc32(block, sums[name])
    return sums


def damaged(folder: Path, recorded: Mapping[str, int]) -> list[str]:
    """The files that are gone, or no longer have their recorded checksums."""
    found = checksums(folder, [name for name in recorded if (folder / name).is_file()])
    return [name for name in recorded if found.get(name) != recorded[name]]


def check_sound(folder: Path, recorded: Mapping[str, int], kind: str) -> None:
    """Refuse the files of a store or a model if they are not as they were written."""
    if names := damaged(folder, recorded):
        raise InputError(f"{folder}: {listing(names)} is missing or damaged; restore it, or {_REPAIRS[kind]}")


@contextmanager
def claim(folder: Path, kind: str, *, keep: str) -> Iterator[None]:
    """Hold a folder that is new, empty or already of this kind, so that no second command writes to it.

    If the input turns out to be bad, a new folder is removed again, unless a file that matches `keep` shows
    that it holds work worth resuming.
    """
    mark, new = folder / f".{kind}", not folder.exists()
    if not (new or mark.exists()):
        if kind in _KEYS and (folder / f"{kind}.json").exists():
            read_manifest(folder, kind)  # a copy may have lost its hidden files
        elif folder.is_file() or any(folder.iterdir()):
            raise InputError(f"{folder}: it exists and is not a {kind} folder; choose a new one")
    folder.mkdir(parents=True, exist_ok=True)
    if not mark.exists():
        mark.touch()
    try:
        with FileLock(folder / ".lock", timeout=0):
            yield
    except Timeout:
        raise InputError(f"{folder}: another command is writing to it") from None
    except InputError:
        if new and not any(folder.glob(keep)):
            shutil.rmtree(folder)
        raise
