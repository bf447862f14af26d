"""A setting must take effect, or be refused."""

from collections.abc import Iterator
from dataclasses import asdict
from fnmatch import fnmatchcase

from geolabel.support.errors import InputError

from tighnari_model.config import Config
from tighnari_model.presets import Settings

# A setting, the values of it that switch others off, and those others.
_SWITCHES: list[tuple[str, tuple[object, ...], list[str]]] = [
    ("decoding.rule", ("blend",), ["*.vote_k", "*.vote_share", "decoding.far_thresholds"]),
    (
        "decoding.rule",
        ("threshold",),
        ["decoding.trees", "decoding.smooth", "decoding.kriging", "decoding.soft_vote_k"],
    ),
    ("image.backbone", ("none",), ["image.*"]),
    ("image.pretrained", (False,), ["image.max_rate"]),
    ("image.frozen", (True,), ["image.max_rate", "image.augment"]),
    ("cubes.backbone", ("none", "resnet18"), ["cubes.*"]),
    ("fusion.kind", ("concatenation",), ["fusion.*"]),
    ("fusion.kind", ("hierarchical",), ["fusion.blocks"]),
    ("near.neighbors", (True,), ["near.refit_epochs"]),
    ("far.second_epochs", (0,), ["far.second_rate"]),
    ("training.scheme", ("pa",), ["far.*", "loss.missed_positives"]),
    ("training.scheme", ("po", "joint"), ["near.models", "near.epochs", "near.rate", "far.second_*"]),
    ("training.scheme", ("po", "joint", "teacher"), ["near.mixup", "near.neighbors", "near.refit_epochs"]),
    ("training.scheme", ("joint", "teacher"), ["far.vote_*"]),
    ("training.scheme", ("teacher",), ["near.models", "loss.missed_positives"]),
]


def _flat(settings: Settings) -> dict[str, object]:
    return {f"{section}.{key}": value for section, values in settings.items() for key, value in values.items()}


def _idle(config: Config, settings: Settings) -> Iterator[tuple[str, str]]:
    """Those of the `settings` that another switches off, each with that other and its value."""
    values = _flat(asdict(config))
    for switch, off, patterns in _SWITCHES:
        if values[switch] in off:
            for name in _flat(settings):
                if name != switch and any(fnmatchcase(name, pattern) for pattern in patterns):
                    yield name, f"{switch} is {values[switch]!r}"


def check_effective(config: Config, settings: Settings, preset: Config) -> None:
    """Refuse a user's setting that would be ignored. One that only repeats the preset's or the paper's may stay."""
    values, usual = _flat(asdict(config)), [_flat(asdict(preset)), _flat(asdict(Config()))]
    for name, cause in _idle(config, settings):
        if all(values[name] != other[name] for other in usual):
            raise InputError(f"the setting {name} has no effect while {cause}: change that too, or remove it")


def without_idle(config: Config, settings: Settings) -> Settings:
    """The settings that take effect in `config`."""
    idle = {name for name, _ in _idle(config, settings)}
    return {
        section: {key: value for key, value in values.items() if f"{section}.{key}" not in idle}
        for section, values in settings.items()
    }
