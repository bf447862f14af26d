"""Bringing the manifests of earlier format versions up to date, in memory. The files stay as they are."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from geolabel.support.errors import naming
from safetensors import SafetensorError, safe_open

Manifest = dict[str, Any]


def _store_from_1(manifest: Manifest, folder: Path) -> Manifest:
    """Version 1 had no checksums, and did not name bands."""
    return manifest | {"files": {}}


def _model_from_1(manifest: Manifest, folder: Path) -> Manifest:
    """Version 1 had no checksums and no evidence. It was finished if it had a decoder."""
    geography = manifest["config"]["geography"]
    manifest = manifest | {
        "finished": "decoder" in manifest,
        "files": {},
        "schema": manifest["schema"] | {"embeds_flags": True},
        "surveys": dict.fromkeys(manifest["surveys"]),
        "folds": {key: geography[key] for key in ("folds", "block_km", "buffer_km")},
    }
    if not manifest["finished"]:
        return manifest
    decoder = manifest["decoder"] | {"radius_km": geography["radius_km"]}
    if "weights" in decoder:  # they were in the order of the curves
        near, far = decoder["weights"]
        decoder["weights"] = {name: [near[at], far[at]] for at, name in enumerate(decoder["curves"])}
        decoder = {"po_only": [], **decoder, "averages_probabilities": True}
    return manifest | {"decoder": decoder, "seen": {"coverage": {}, "quantiles": _quantiles_from_1(manifest, folder)}}


def _quantiles_from_1(manifest: Manifest, folder: Path) -> dict[str, list[float]]:
    """A network's scaling holds the quantiles of each numeric column."""
    path = folder / ("near-0.safetensors" if "near" in manifest["decoder"]["curves"] else "far-0.safetensors")
    with naming(path, OSError, SafetensorError), safe_open(path, "np") as file:
        knots = file.get_tensor("table_scaler.knots")
    return {name: own.tolist() for name, own in zip(manifest["schema"]["numeric"], knots, strict=False) if own.any()}


STEPS: dict[str, list[Callable[[Manifest, Path], Manifest]]] = {"store": [_store_from_1], "model": [_model_from_1]}
"""For each kind of folder, the steps from version 1 to 2, from 2 to 3, and so on."""


def current_version(kind: str) -> int:
    return len(STEPS[kind]) + 1


def migrate(manifest: Manifest, kind: str, folder: Path) -> Manifest:
    """A manifest of any version, as the current one."""
    for step in STEPS[kind][manifest["format_version"] - 1 :]:
        manifest = step(manifest, folder)
    return manifest | {"format_version": current_version(kind)}
