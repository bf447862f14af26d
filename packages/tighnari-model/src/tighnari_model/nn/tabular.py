"""TabM, as an encoder of a table's row into one token per ensemble member."""

import torch
from torch import Tensor, nn

from tighnari_model.config import TableSettings
from tighnari_model.nn.chance import generator_for


class Dropout(nn.Dropout):
    """Dropout that draws four 16-bit numbers at once on a CPU, where torch's own takes a fifth of a step."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p and values.is_cpu) or torch.compiler.is_compiling():
            return super().forward(values)
        draws = torch.empty(values.numel() // 4 + 1, dtype=torch.int64)
        draws.random_(-(2**63), None, generator=generator_for(values))
        kept = draws.view(torch.int16)[: values.numel()] >= int(self.p * 2**16) - 2**15
        return values * kept.view_as(values).to(values.dtype).div_(1 - self.p)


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
