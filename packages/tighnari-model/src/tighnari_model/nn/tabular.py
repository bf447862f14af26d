"""TabM, as an encoder of a table's row into one token per ensemble member."""

from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from tighnari_model.config import TableSettings
from tighnari_model.nn.embedding import Embeddings, TabulatedEmbeddings

_MASKS = 1 << 17


class Dropout(nn.Dropout):
    """On a CPU, a mask is a random stretch of one long row. Drawing a new one would take a fifth of a step."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p and values.is_cpu) or torch.compiler.is_compiling():
            return super().forward(values)
        start = int(torch.randint(_MASKS, ()))
        factors = _dropout_factors(values.numel() + _MASKS, self.p, values.dtype)
        return values * factors[start : start + values.numel()].view_as(values)


@lru_cache(4)
def _dropout_factors(length: int, share: float, dtype: torch.dtype) -> Tensor:
    kept = torch.rand(length, generator=torch.Generator().manual_seed(0)) >= share
    return kept.to(dtype) / (1 - share)


class TableEncoder(nn.Module):
    """(batch, columns) -> (batch, members, width)

    The last columns may be `flags`, which need no embedding.
    """

    def __init__(self, columns: int, flags: int, config: TableSettings) -> None:
        from tabm import make_tabm_backbone  # slow to import, and some models have no network

        super().__init__()
        self.members, each = config.members, config.embedding or 1
        self.numbers = columns - flags
        self.embeddings: nn.Module | None = None
        if config.embedding and self.numbers:
            self.embeddings = Embeddings(self.numbers, each)
        self.backbone = make_tabm_backbone(
            d_in=self.numbers * each + flags,
            n_blocks=config.blocks,
            d_block=config.width,
            dropout=config.dropout,
            k=config.members,
            start_scaling_init="normal" if config.embedding else "random-signs",
            start_scaling_init_chunks=[each] * self.numbers + [1] * flags,
        )
        for block in self.backbone.blocks:
            block[-1] = Dropout(block[-1].p)

    def forward(self, table: Tensor) -> Tensor:
        # TabM's own pass would leave the members' scalings in float32, where they cost more than the matrix products.
        device = table.device.type
        autocasting = not table.is_meta and torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if autocasting else table.dtype
        numbers, flags = table.tensor_split([self.numbers], dim=1)
        embedded = numbers.to(dtype) if self.embeddings is None else self.embeddings(numbers, dtype)
        rows = torch.cat([embedded, flags.to(dtype)], dim=1)[:, None]
        for layer, _, dropout in self.backbone.blocks:
            mixed = functional.linear(rows * layer.r.to(dtype), layer.weight)
            rows = dropout(torch.addcmul(layer.bias.to(dtype), mixed, layer.s.to(dtype)).relu_())
        return rows

    def settle(self, dtype: torch.dtype) -> None:
        """For prediction alone: do once what is the same for every row."""
        self.backbone.to(dtype)
        if isinstance(self.embeddings, Embeddings):
            self.embeddings = TabulatedEmbeddings(self.embeddings, self.numbers)
