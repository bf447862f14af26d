"""TabM, as an encoder of a table's row into one token per ensemble member."""

from functools import lru_cache

import torch
from torch import Tensor, nn

from tighnari_model.config import TableSettings
from tighnari_model.nn.chance import generator_for

_MASKS = 1 << 17


class Dropout(nn.Dropout):
    """On a CPU, a mask is a random stretch of one long row. Drawing a new one would take a fifth of a step."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p and values.is_cpu) or torch.compiler.is_compiling():
            return super().forward(values)
        start = int(torch.randint(_MASKS, (), generator=generator_for(values)))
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
        from rtdl_num_embeddings import PeriodicEmbeddings  # slow to import, and some models have no network
        from tabm import make_tabm_backbone

        super().__init__()
        self.members, each = config.members, config.embedding or 1
        self.numbers = columns - flags
        self.embeddings: nn.Module = nn.Identity()
        if config.embedding and self.numbers:
            self.embeddings = PeriodicEmbeddings(
                self.numbers, each, n_frequencies=16, frequency_init_scale=0.06, lite=False
            )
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
        # Autocast leaves the members' scalings in float32, and those cost more than the matrix products.
        device = table.device.type
        autocasting = not table.is_meta and torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if autocasting else table.dtype
        numbers, flags = table.tensor_split([self.numbers], dim=1)
        rows = torch.cat([self.embeddings(numbers).flatten(1).to(dtype), flags.to(dtype)], dim=1)
        rows = rows[:, None].expand(-1, self.members, -1)
        if next(self.backbone.parameters()).dtype == dtype:
            return self.backbone(rows)
        weights = {name: weight.to(dtype) for name, weight in self.backbone.named_parameters()}
        return torch.func.functional_call(self.backbone, weights, rows)
