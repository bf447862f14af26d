"""Any timm backbone, as an encoder of patches into tokens."""

import logging
import warnings
from typing import Any

import torch
from geolabel.support.errors import InputError
from torch import Tensor, nn

from tighnari_model.config import ImageSettings


class Tokens(nn.Module):
    """A backbone's last feature map as a sequence. (batch, *shape) -> (batch, tokens, width)

    Inputs are first cropped to `shape`.
    """

    def __init__(self, backbone: Any, shape: list[int]) -> None:
        super().__init__()
        self.backbone, self.shape, self.width = backbone, shape, backbone.num_features
        self.channels_last = getattr(backbone, "output_fmt", "NCHW") == "NHWC"

    def forward(self, values: Tensor) -> Tensor:
        # Convolutions are faster with the channels last in memory.
        values = values[:, :, : self.shape[1], : self.shape[2]]
        found = self.backbone.forward_features(values.contiguous(memory_format=torch.channels_last))
        if found.ndim == 3:
            return found
        return found.flatten(1, 2) if self.channels_last else found.flatten(2).transpose(1, 2)


def image_encoder(shape: list[int], config: ImageSettings, *, download: bool) -> Tokens:
    """The backbone for patches of `shape`, with pretrained weights if they are wanted and to `download`."""
    import timm  # it takes seconds, which a model of tables alone is spared

    if not timm.is_model(config.backbone):
        raise InputError(f"image.backbone {config.backbone!r} is not a model of timm")
    options: dict[str, Any] = {"in_chans": shape[0], "num_classes": 0}
    try:
        known = timm.models.get_pretrained_cfg(config.backbone) or timm.models.PretrainedCfg()
        if known.fixed_input_size:
            options["img_size"] = tuple(shape[1:])
        if config.backbone.startswith("swin_") and not (shape[1] % 32 or shape[2] % 32) and shape[1] % 7:
            options["window_size"] = 8  # 7 would pad a 16 by 16 grid to 21 by 21
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):  # timm's resizing of position tables warns of its own code
            backbone = timm.create_model(
                config.backbone, pretrained=config.pretrained and download, **options | config.options
            )
    except Exception as error:  # the hub's client, timm and the backbones each have errors of their own
        advice = "; to train from scratch, set image.pretrained = false" if config.pretrained and download else ""
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"cannot load image.backbone {config.backbone}: {cause}{advice}") from error
    if config.pretrained and download and shape[0] > 3 and isinstance(known.first_conv, str):
        with torch.no_grad():  # timm repeats the red filters; a further band is more like the mean of all three
            weight = backbone.get_parameter(f"{known.first_conv}.weight")
            weight[:, 3:] = weight[:, :3].mean(dim=1, keepdim=True)
    return Tokens(backbone, shape)


def flip_at_random(images: Tensor) -> Tensor:
    """Flip and transpose each patch at random: seen from above, no side is up."""
    toss = torch.rand(3, len(images), 1, 1, 1, device=images.device) < 0.5
    images = torch.where(toss[0], images.flip(2), images)
    images = torch.where(toss[1], images.flip(3), images)
    return torch.where(toss[2], images.transpose(2, 3), images) if images.shape[2] == images.shape[3] else images
