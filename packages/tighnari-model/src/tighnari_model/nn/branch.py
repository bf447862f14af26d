"""The way of one array, an image or a cube, into the network."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from tighnari_model.config import Config, Modality
from tighnari_model.data.store import modality_of
from tighnari_model.nn.image import Tokens, flip_at_random, image_encoder
from tighnari_model.nn.scaling import ChannelScaler
from tighnari_model.nn.temporal import cube_encoder


@dataclass(frozen=True)
class Branch:
    name: str
    modality: Modality
    scaler: ChannelScaler
    encoder: Tokens
    augment: Callable[[Tensor], Tensor] | None = None
    max_rate: float = math.inf
    """Caps the encoder's learning rate, so that pretrained weights are not washed out."""

    @staticmethod
    def is_wanted(name: str, config: Config) -> bool:
        """Whether the settings give an array a branch."""
        if modality_of(name) == "series":
            return config.cubes.backbone != "none"
        return config.image.backbone != "none" and not config.image.frozen

    @classmethod
    def build(cls, name: str, shape: list[int], config: Config, *, download: bool) -> "Branch":
        scaler, image = ChannelScaler(shape[0]), config.image
        if modality_of(name) == "series":
            return cls(name, "series", scaler, cube_encoder(shape, config.cubes))
        return cls(
            name,
            "image",
            scaler,
            image_encoder(shape, image, download=download),
            augment=flip_at_random if image.augment else None,
            max_rate=image.max_rate if image.pretrained else math.inf,
        )

    def scale(self, values: Tensor, *, training: bool) -> Tensor:
        """Raw values as the encoder takes them."""
        values = self.scaler(values)
        return self.augment(values) if training and self.augment else values
