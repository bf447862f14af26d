"""The presets, as changes to the paper's settings."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geolabel.support.errors import InputError, naming
from geolabel.support.options import FilePath

from tighnari_model.config import Config, overlay

PRESETS = ("default", "paper", "tiny")
FEW_SURVEYS, FEW_RECORDS, SMALL_SURVEYS = 10_000, 30_000, 50_000
FEW_SPECIES, FEW_PRESENCES, FEW_OUTPUTS, SMOOTH_CELLS = 100, 10_000, 500, 20_000_000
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


@dataclass(frozen=True)
class Sizes:
    """What `default` sizes itself by."""

    pa: int = 0
    po: int = 0
    species: int = 0
    presences: int = 0
    gpu: bool = False


_DEFAULT: Settings = {
    "table": {
        "members": 8,
        "blocks": 2,
        "dropout": 0.2,
        "embedding": 16,
        "directions": 8,
        "hide_position": 0.2,
        "member_losses": True,
    },
    "loss": {"gamma_negative": 0, "margin": 0, "missed_positives": True, "cooccurrence": 0.5},
    "training": {"averaging": True, "patience": 4},
    "near": {"neighbors": False},
    "far": {"rate": 1e-3, "second_rate": 3e-4},
    "geography": {"like_sites": True},
    "decoding": {"rule": "blend"},
}
_SMALL_DATA: Settings = {
    "image": {"backbone": "swin_tiny_patch4_window7_224.ms_in1k"},
    "table": {"width": 256, "summaries": True, "noise": 0.1},
    "training": {"weight_decay": 0.5},
    "near": {"rate": 4e-3},
    "far": {"rate": 4e-3, "second_rate": 1e-3},
    "decoding": {"trees": 300},
}
_LITTLE_TO_LEARN: Settings = {"table": {"members": 4, "width": 128, "embedding": 8}}
# So many surveys of so few species need little regularisation, and one network on all of them is as good as five.
_NARROW: Settings = {
    "table": {"members": 1, "width": 192, "blocks": 3, "embedding": 0, "dropout": 0.05},
    "near": {"rate": 6e-3, "mixup": 0, "epochs": 5, "refit_epochs": 8},
}
_SMALL_CUBES: Settings = {
    "cubes": {"width": 24, "depths": [1, 1], "heads": [2, 4]},
    "fusion": {"width": 64, "heads": 2, "blocks": 1},
}
# Records of one species hold no contrast for members to learn. Their intensity against background is the model.
_ONE_SPECIES: Settings = {"far": {"models": 0}, "decoding": {"trees": 0, "soft_vote_k": 0}}


def _default(sizes: Sizes) -> Settings:
    """One recipe, sized by the numbers of surveys and species, and by the device."""
    lead, small_in_all = sizes.pa or sizes.po, sizes.pa + sizes.po <= SMALL_SURVEYS
    layers = [_DEFAULT, _schedule(sizes, batch=128 if small_in_all else 512)]
    if lead <= SMALL_SURVEYS:
        layers.append(_SMALL_DATA)
        carries_records_to_plots = sizes.pa and sizes.po  # which takes a wider network, however few the species
        if sizes.presences <= FEW_PRESENCES or (sizes.species <= FEW_SPECIES and not carries_records_to_plots):
            layers.append(_LITTLE_TO_LEARN)
    elif sizes.species <= FEW_OUTPUTS:
        layers.append(_NARROW)
    if small_in_all:
        layers.append({"far": {"models": 5}})
    if min(lead, 20_000) * sizes.species <= SMOOTH_CELLS:
        layers.append({"decoding": {"smooth": True}})
    if 0 < sizes.pa <= FEW_SURVEYS:
        few_records = 0 < sizes.po <= FEW_RECORDS and sizes.po * sizes.species <= SMOOTH_CELLS
        layers.append({"decoding": {"kriging": ["pa", "po"] if few_records else ["pa"]}})
    if lead <= SMALL_SURVEYS or not sizes.gpu:
        layers.append(_SMALL_CUBES)
    if lead <= FEW_SURVEYS:
        layers.append({"cubes": {"backbone": "none"}})
    if lead <= FEW_SURVEYS or not sizes.gpu:
        layers.append({"image": {"backbone": "resnet18.a1_in1k", "frozen": True}})
    if sizes.species == 1 and not sizes.pa:
        layers.append(_ONE_SPECIES)
    return merge(*layers)


def _schedule(sizes: Sizes, batch: int) -> Settings:
    def epochs(surveys: int, steps: int, least: int) -> int:
        return min(max(steps * batch // max(surveys, 1), least), 80)

    return {
        "training": {"batch": batch},
        "near": {"epochs": epochs(sizes.pa, 1200, 15)},
        "far": {"epochs": epochs(sizes.pa + sizes.po, 1200, 3), "second_epochs": epochs(sizes.pa, 200, 5)},
    }


def read_settings(config: FilePath | Settings | None) -> Settings:
    """A user's settings, from a TOML file or a mapping, checked."""
    if config is None or isinstance(config, Mapping):
        return config or {}
    with naming(config, OSError, UnicodeError, tomllib.TOMLDecodeError):
        return tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))


def resolve(preset: str, settings: Settings, sizes: Sizes | None = None) -> Config:
    """A preset, for data of these `sizes`, under the user's `settings`."""
    if preset not in PRESETS:
        raise InputError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    base = {"default": _default(sizes or Sizes()), "paper": {}, "tiny": _TINY}[preset]
    config = overlay(overlay(Config(), base), settings)
    image, geography = settings.get("image", {}), settings.get("geography", {})
    if "backbone" in image:  # a preset's options belong to its own backbone
        config = overlay(config, {"image": {"options": image.get("options", {})}})
    if image.get("pretrained") is False or {"max_rate", "augment"} & image.keys():  # these ask for training
        config = overlay(config, {"image": {"frozen": image.get("frozen", False)}})
    if "block_km" in geography:  # blocks of a stated size stay that size
        config = overlay(config, {"geography": {"like_sites": geography.get("like_sites", False)}})
    return config


def merge(*layers: Settings) -> Settings:
    """Settings, with the later over the earlier."""
    sections = {section for layer in layers for section in layer}
    return {
        name: {key: value for layer in layers for key, value in layer.get(name, {}).items()}
        for name in sorted(sections)
    }
