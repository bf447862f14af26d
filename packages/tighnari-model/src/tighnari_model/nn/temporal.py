"""Encoders of time-series cubes into tokens."""

from typing import Any

from torch import nn

from tighnari_model.config import CubeSettings
from tighnari_model.nn.image import Tokens

Pair = tuple[int, int]
_PAPER: dict[tuple[int, ...], tuple[Pair, Pair]] = {(19, 12): ((3, 3), (3, 2)), (4, 21): ((2, 5), (2, 3))}


def patch_and_window(height: int, width: int) -> tuple[Pair, Pair]:
    """The paper's settings for its two cubes. Others are cut exactly, into at most 8 patches a side."""
    if (height, width) in _PAPER:
        return _PAPER[height, width]

    def side(length: int) -> int:
        least = max(-(-length // 8), 2 if length >= 4 else 1)
        return next(size for size in range(least, length + 1) if length % size == 0)

    return (side(height), side(width)), (min(3, height // side(height)), min(3, width // side(width)))


def cube_encoder(shape: list[int], config: CubeSettings) -> Tokens:
    """A temporal Swin, or a ResNet-18 whose stem keeps the resolution."""
    import timm
    from timm.models.swin_transformer import SwinTransformer

    channels, height, width = shape
    if config.backbone == "resnet18":
        resnet: Any = timm.create_model("resnet18", num_classes=0)
        resnet.conv1, resnet.maxpool = nn.Conv2d(channels, 64, 3, padding=1, bias=False), nn.Identity()
        return Tokens(resnet, shape)
    patch, window = patch_and_window(height, width)
    cropped = (height - height % patch[0], width - width % patch[1])
    sizes: dict[str, Any] = {"img_size": cropped, "patch_size": patch, "window_size": [window] * len(config.depths)}
    swin = SwinTransformer(
        **sizes, in_chans=channels, num_classes=0, embed_dim=config.width, depths=config.depths, num_heads=config.heads
    )
    return Tokens(swin, [channels, *cropped])
