"""Every setting. The defaults here are the `paper` preset; `presets` holds the others."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal, get_args, get_origin

from geolabel.support.errors import InputError, require_range

Modality = Literal["image", "series", "table"]


def bounded(default: Any, low: float, high: float = math.inf) -> Any:
    """A number with its allowed range. Other numbers need only be 0 or more."""
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class ImageSettings:
    backbone: str = "swin_base_patch4_window7_224.ms_in22k_ft_in1k"
    pretrained: bool = True
    frozen: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    max_rate: float = 1e-4
    augment: bool = True


@dataclass(frozen=True)
class CubeSettings:
    backbone: Literal["swin", "resnet18", "none"] = "swin"
    width: int = bounded(96, 1)
    depths: tuple[int, ...] = bounded((2, 6), 1)
    heads: tuple[int, ...] = bounded((12, 24), 1)


@dataclass(frozen=True)
class TableSettings:
    members: int = bounded(32, 1)
    width: int = bounded(512, 1)
    blocks: int = bounded(3, 1)
    dropout: float = bounded(0.1, 0, 0.99)
    embedding: int = 0
    noise: float = 0.0
    directions: int = 2
    hide_position: float = bounded(0.0, 0, 1)
    summaries: bool = False
    member_losses: bool = False


@dataclass(frozen=True)
class FusionSettings:
    kind: Literal["serial", "parallel", "hierarchical", "concatenation"] = "serial"
    width: int = bounded(512, 1)
    heads: int = bounded(8, 1)
    blocks: int = bounded(2, 1)
    order: tuple[Modality, ...] = ("image", "series", "table")


@dataclass(frozen=True)
class LossSettings:
    gamma_positive: float = 0.0
    gamma_negative: float = 4.0
    margin: float = bounded(0.05, 0, 0.99)
    missed_positives: bool = False
    cooccurrence: float = 0.0


@dataclass(frozen=True)
class TrainingSettings:
    scheme: Literal["experts", "pa", "po", "joint", "teacher"] = "experts"
    batch: int = bounded(128, 2)
    weight_decay: float = 0.05
    averaging: bool = False
    patience: int = 0


@dataclass(frozen=True)
class NearSettings:
    models: int = bounded(5, 1)
    epochs: int = bounded(10, 1)
    refit_epochs: int = 0
    rate: float = 1e-3
    mixup: float = 0.4
    neighbors: bool = True
    vote_k: int = bounded(5, 1)
    vote_share: float = bounded(0.8, 0, 1)


@dataclass(frozen=True)
class FarSettings:
    models: int = 1
    epochs: int = bounded(3, 1)
    rate: float = 1e-4
    second_epochs: int = 5
    second_rate: float = 1e-5
    vote_k: int = bounded(6, 1)
    vote_share: float = bounded(0.5, 0, 1)


@dataclass(frozen=True)
class GeographySettings:
    radius_km: float = bounded(10.0, 0.001, 500)
    folds: int = bounded(5, 2, 100)
    block_km: float = bounded(30.0, 0.001)
    like_sites: bool = False
    buffer_km: float = 1.0
    patch_size_m: float = 640.0
    patch_crs: str = ""
    rare_below: int = 100


@dataclass(frozen=True)
class DecodingSettings:
    rule: Literal["threshold", "blend"] = "threshold"
    far_thresholds: tuple[float, ...] = bounded((0.45, 0.5), 0, 1)
    trees: int = 0
    smooth: bool = False
    kriging: tuple[Literal["pa", "po"], ...] = ()
    soft_vote_k: int = 40


@dataclass(frozen=True)
class RuntimeSettings:
    """These may change between a start and a resumption."""

    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    compile: Literal["auto", "on", "off"] = "auto"
    micro_batch: int = 0
    checkpoint_seconds: float = 60.0


@dataclass(frozen=True)
class Config:
    image: ImageSettings = ImageSettings()
    cubes: CubeSettings = CubeSettings()
    table: TableSettings = TableSettings()
    fusion: FusionSettings = FusionSettings()
    loss: LossSettings = LossSettings()
    training: TrainingSettings = TrainingSettings()
    near: NearSettings = NearSettings()
    far: FarSettings = FarSettings()
    geography: GeographySettings = GeographySettings()
    decoding: DecodingSettings = DecodingSettings()
    runtime: RuntimeSettings = RuntimeSettings()

    def __post_init__(self) -> None:
        cubes = self.cubes
        if sorted(self.fusion.order) != sorted(get_args(Modality)):
            raise InputError("fusion.order must hold image, series and table once each")
        if self.fusion.width % self.fusion.heads:
            raise InputError("fusion.heads must divide fusion.width")
        if not cubes.depths or len(cubes.depths) != len(cubes.heads):
            raise InputError("cubes.depths and cubes.heads must be equally long")
        if any(cubes.width * 2**stage % heads for stage, heads in enumerate(cubes.heads)):
            raise InputError("cubes.heads must divide cubes.width, which doubles at each stage")
        if len(self.decoding.far_thresholds) != 2:
            raise InputError("decoding.far_thresholds must be a low and a high")


def overlay[T](base: T, settings: Mapping[str, Any], prefix: str = "") -> T:
    """`base` with nested `settings` in place of its own. Unknown keys and wrong types are errors."""
    known, changes = {item.name: item for item in fields(base)}, {}  # type: ignore[arg-type]
    if not isinstance(settings, Mapping):
        raise InputError(f"{prefix[:-1]} must be a section, such as [{prefix[:-1]}]")
    for key, value in settings.items():
        if key not in known:
            raise InputError(f"unknown setting {prefix}{key}; there are {', '.join(known)}")
        if is_dataclass(getattr(base, key)):
            changes[key] = overlay(getattr(base, key), value, f"{prefix}{key}.")
        else:
            changes[key] = _checked(prefix + key, value, known[key].type, known[key].metadata.get("range", (0,)))
    return replace(base, **changes)  # type: ignore[type-var]


def _checked(name: str, value: Any, kind: Any, limits: tuple[float, ...]) -> Any:
    origin = get_origin(kind) or kind
    if origin is tuple and isinstance(value, list | tuple):
        return tuple(_checked(name, item, get_args(kind)[0], limits) for item in value)
    if origin is Literal:
        if value not in get_args(kind):
            raise InputError(f"{name} must be one of {', '.join(get_args(kind))}, not {value!r}")
    elif type(value) is not origin and not (origin is float and type(value) is int):
        raise InputError(f"{name} must be of type {'list' if origin is tuple else origin.__name__}, not {value!r}")
    elif origin in (int, float):
        require_range(name, value, *limits)
    return float(value) if origin is float else value
