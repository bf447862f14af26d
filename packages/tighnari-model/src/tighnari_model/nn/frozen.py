"""A pretrained backbone that is never trained: each patch is encoded once, into a few columns of the table."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tighnari_model.config import ImageSettings
from tighnari_model.data.gathered import Gathered
from tighnari_model.data.tables import thin
from tighnari_model.nn.image import image_encoder
from tighnari_model.nn.scaling import ChannelScaler
from tighnari_model.tensor_files import load_tensors

COMPONENTS = 16
_FIT_PATCHES, _PATCHES_AT_ONCE = 2000, 64


class FrozenEncoder(nn.Module):
    """Raw patches (batch, channel, height, width) -> the leading principal components of their mean tokens."""

    axes: Tensor

    def __init__(self, shape: list[int], config: ImageSettings, *, download: bool) -> None:
        super().__init__()
        self.scaler, self.encoder = ChannelScaler(shape[0]), image_encoder(shape, config, download=download)
        self.register_buffer("axes", torch.zeros(self.encoder.width, COMPONENTS))
        self.eval().requires_grad_(False)

    @classmethod
    def fit(cls, patches: Gathered, config: ImageSettings) -> "FrozenEncoder":
        """The scaling and the components of a sample of the patches. No label plays a part."""
        frozen, rows = cls(patches.shape, config, download=True), thin(patches.holders, _FIT_PATCHES)
        frozen.scaler.fit(patches, rows)
        parts = np.array_split(rows, len(rows) // _PATCHES_AT_ONCE + 1)
        tokens = torch.cat([frozen._mean_tokens(patches.floats(torch.from_numpy(patches.take(own)))) for own in parts])
        leading = torch.linalg.svd(tokens - tokens.mean(dim=0), full_matrices=False).Vh[:COMPONENTS]
        frozen.axes[:, : len(leading)] = leading.T
        return frozen

    @classmethod
    def load(cls, path: Path, shape: list[int], config: ImageSettings) -> "FrozenEncoder":
        frozen = cls(shape, config, download=False)
        frozen.load_state_dict(load_tensors(path)[0])
        return frozen

    def _mean_tokens(self, patches: Tensor) -> Tensor:
        parts = patches.to(self.axes.device).split(_PATCHES_AT_ONCE)
        return torch.cat([self.encoder(self.scaler(part)).mean(dim=1) for part in parts])

    def forward(self, patches: Tensor) -> Tensor:
        return (self._mean_tokens(patches) @ self.axes).cpu()
