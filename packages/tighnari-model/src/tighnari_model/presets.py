"""The presets, as changes to the paper's settings."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from geolabel.support.errors import InputError, naming
from geolabel.support.options import FilePath

from tighnari_model.config import Config, overlay

PRESETS = ("default", "paper", "tiny")
FEW_SURVEYS, SMALL_SURVEYS = 10_000, 50_000
Settings = Mapping[str, Any]

_TINY = {
    "image": {
        "backbone": "swin_tiny_patch4_window7_224",
        "pretrained": False,
        "options": {"patch_size": 16, "embed_dim": 16, "depths": [1, 1], "num_heads": [2, 2], "window_size": 2},
    },
    "cubes": {"width": 16, "depths": [1, 1], "heads": [2, 2]},
    "table": {"members": 4, "width": 64, "blocks": 2},
    "fusion": {"width": 32, "heads": 2, "blocks": 1},
    "training": {"batch": 64},
    "near": {"models": 2, "epochs": 2, "rate": 5e-3},
    "far": {"epochs": 1, "rate": 5e-3, "second_epochs": 1, "second_rate": 5e-4},
}


def _default(pa: int, po: int, gpu: bool) -> Settings:
    """One recipe, sized by the numbers of surveys and the device."""
    lead, batch = pa or po, 128 if pa + po <= SMALL_SURVEYS else 512

    def epochs(surveys: int, steps: int, least: int) -> int:
        return min(max(steps * batch // max(surveys, 1), least), 80)

    layers: list[Settings] = [
        {
            "table": {
                "members": 8,
                "blocks": 2,
                "dropout": 0.2,
                "embedding": 16,
                "directions": 8,
                "member_losses": True,
            },
            "loss": {"gamma_negative": 0, "margin": 0, "missed_positives": True, "cooccurrence": 0.5},
            "training": {"batch": batch, "averaging": True, "patience": 6},
            "near": {"epochs": epochs(pa, 1200, 15), "neighbors": False},
            "far": {
                "epochs": epochs(pa + po, 1200, 3),
                "rate": 1e-3,
                "second_epochs": epochs(pa, 200, 5),
                "second_rate": 3e-4,
            },
            "decoding": {"rule": "blend"},
        }
    ]
    if lead <= SMALL_SURVEYS:
        layers.append({
            "image": {"backbone": "swin_tiny_patch4_window7_224.ms_in1k"},
            "table": {"width": 256, "summaries": True, "noise": 0.1},
            "training": {"weight_decay": 0.5},
            "near": {"rate": 4e-3},
            "far": {"rate": 4e-3, "second_rate": 1e-3, "models": 5 if pa + po <= SMALL_SURVEYS else 1},
            "decoding": {"trees": 300},
        })  # fmt: skip
    if lead <= SMALL_SURVEYS or not gpu:
        cubes = {"backbone": "swin" if lead > FEW_SURVEYS else "none", "width": 24, "depths": [1, 1], "heads": [2, 4]}
        layers.append({"cubes": cubes, "fusion": {"width": 64, "heads": 2, "blocks": 1}})
    if not gpu:
        layers.append({"image": {"backbone": "resnet18.a1_in1k"}})
    return merge(*layers)


def read_settings(config: FilePath | Settings | None) -> Settings:
    """A user's settings, from a TOML file or a mapping, checked."""
    if config is None or isinstance(config, Mapping):
        return config or {}
    with naming(config, OSError, UnicodeError, tomllib.TOMLDecodeError):
        return tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))


def resolve(preset: str, settings: Settings, *, pa: int = 0, po: int = 0, gpu: bool = False) -> Config:
    """A preset, for so many PA and PO surveys, under the user's `settings`."""
    if preset not in PRESETS:
        raise InputError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    base = {"default": _default(pa, po, gpu), "paper": {}, "tiny": _TINY}[preset]
    config = overlay(overlay(Config(), base), settings)
    if "backbone" in (image := settings.get("image", {})):  # a preset's options belong to its own backbone
        return overlay(config, {"image": {"options": image.get("options", {})}})
    return config


def merge(*layers: Settings) -> Settings:
    """Settings, with the later over the earlier."""
    sections = {section for layer in layers for section in layer}
    return {
        name: {key: value for layer in layers for key, value in layer.get(name, {}).items()}
        for name in sorted(sections)
    }
