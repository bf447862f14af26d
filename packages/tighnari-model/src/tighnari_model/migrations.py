"""Bringing the manifests of earlier format versions up to date, in memory. The files stay as they are."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

Manifest = dict[str, Any]


def _store_from_1(manifest: Manifest, folder: Path) -> Manifest:
    """Version 1 had no checksums, and did not name bands."""
    return manifest | {"files": {}}


def _model_from_1(manifest: Manifest, folder: Path) -> Manifest:
    """Version 1 was finished if it had a decoder, whose weights were in the order of its curves."""
    if "decoder" not in manifest:
        return manifest | {"finished": False}
    decoder = manifest["decoder"] | {"radius_km": manifest["config"]["geography"]["radius_km"]}
    if "weights" in decoder:
        near, far = decoder["weights"]
        decoder["weights"] = {name: [near[at], far[at]] for at, name in enumerate(decoder["curves"])}
        decoder.setdefault("po_only", [])
    return manifest | {"finished": True, "decoder": decoder}


STEPS: dict[str, list[Callable[[Manifest, Path], Manifest]]] = {"store": [_store_from_1], "model": [_model_from_1]}
"""For each kind of folder, the steps from version 1 to 2, from 2 to 3, and so on."""


def current_version(kind: str) -> int:
    return len(STEPS[kind]) + 1


def migrate(manifest: Manifest, kind: str, folder: Path) -> Manifest:
    """A manifest of any version, as the current one."""
    for step in STEPS[kind][manifest["format_version"] - 1 :]:
        manifest = step(manifest, folder)
    return manifest | {"format_version": current_version(kind)}
