"""Scaling and imputation: fitted on training surveys, saved with the network, and run on its device."""

import numpy as np
import torch
from torch import Tensor, nn

from tighnari_model.data.features import Features
from tighnari_model.data.gathered import Gathered
from tighnari_model.data.schema import Schema
from tighnari_model.data.tables import thin

KNOTS = 64
_FIT_ROWS = 50_000
_FIT_ARRAYS = 1_000


class TableScaler(nn.Module):
    """Maps each number to the normal score of its rank, which no outlier can disturb, and each category to a
    flag. A gap becomes 0, and is flagged in the columns that have `gaps` in training.

    (batch, columns) -> (batch, width)
    """

    source: Tensor
    level: Tensor
    knots: Tensor
    scores: Tensor
    gaps: Tensor
    of_position: Tensor
    blank: Tensor
    """What a row of gaps becomes."""

    def __init__(self, schema: Schema, columns: int, gaps: list[int]) -> None:
        super().__init__()
        first = len(schema.numeric)
        self.numbers = [column for column in range(columns) if not first <= column < first + len(schema.categories)]
        flags = [
            (first + at, level) for at, levels in enumerate(schema.categories.values()) for level in range(len(levels))
        ]
        self.register_buffer("source", torch.tensor(self.numbers + [at for at, _ in flags], dtype=torch.long))
        self.register_buffer("level", torch.tensor([level for _, level in flags], dtype=torch.float32))
        self.register_buffer("gaps", torch.tensor(gaps, dtype=torch.long))
        self.register_buffer("knots", torch.zeros(len(self.numbers), KNOTS))
        self.register_buffer("scores", torch.zeros(len(self.numbers), KNOTS))
        self.width = len(self.source) + len(gaps)
        origin = torch.cat([self.source, self.gaps])
        of_position = (origin >= schema.position.start) & (origin < schema.position.stop)
        self.register_buffer("of_position", of_position, persistent=False)
        self.register_buffer("blank", (torch.arange(self.width) >= len(self.source)).float(), persistent=False)

    @classmethod
    def fitted(cls, features: Features, rows: np.ndarray) -> "TableScaler":
        scaler = cls(features.schema, features.table.shape[1], cls.find_gaps(features, rows))
        scaler.fit(features, rows)
        return scaler

    @classmethod
    def restored(cls, schema: Schema, saved: dict[str, Tensor], prefix: str) -> "TableScaler":
        """From the tensors of `state_dict(prefix=prefix)`."""
        scaler = cls(schema, len(saved[f"{prefix}knots"]) + len(schema.categories), saved[f"{prefix}gaps"].tolist())
        scaler.load_state_dict({name: saved[prefix + name] for name in scaler.state_dict()})
        return scaler

    @staticmethod
    def find_gaps(features: Features, rows: np.ndarray) -> list[int]:
        """One column for each distinct pattern of gaps."""
        missing = ~np.isfinite(features.table[thin(rows, _FIT_ROWS)])
        patterns = {np.packbits(column).tobytes(): at for at, column in enumerate(missing.T) if 0 < column.mean() < 1}
        return sorted(patterns.values())

    def fit(self, features: Features, rows: np.ndarray) -> None:
        ranks = (np.arange(KNOTS) + 0.5) / KNOTS
        for at, column in enumerate(features.table[thin(rows, _FIT_ROWS)][:, self.numbers].T):
            if len(values := np.sort(column[np.isfinite(column)])):
                knots = values[np.rint(np.linspace(0, len(values) - 1, KNOTS)).astype(int)].clip(-1e37, 1e37)
                tied = knots[:, None] == knots
                self.knots[at] = torch.from_numpy(knots)
                self.scores[at] = torch.special.ndtri(torch.from_numpy(tied @ ranks / tied.sum(axis=1)))

    def forget(self, columns: slice) -> None:
        """Blank the quantiles of some numeric columns, which must then always be gaps."""
        for at, column in enumerate(self.numbers):
            if columns.start <= column < columns.stop:
                self.knots[at], self.scores[at] = 0, 0

    def forward(self, table: Tensor) -> Tensor:
        columns = table.T.contiguous()
        numbers, codes = columns.index_select(0, self.source).split([len(self.numbers), len(self.level)])
        below = torch.searchsorted(self.knots[:, 1:-1].contiguous(), numbers)
        low, high = self.knots.gather(1, below), self.knots[:, 1:].gather(1, below)
        share = (numbers - low).div_(high.sub_(low)).nan_to_num_().clamp_(0, 1)
        scaled = self.scores.gather(1, below).lerp_(self.scores[:, 1:].gather(1, below), share)
        known = numbers.abs() < torch.inf
        flags = [codes == self.level[:, None], ~columns.index_select(0, self.gaps).isfinite()]
        return torch.cat([scaled.mul_(known), *flags]).T.contiguous()

    def without_position(self, scaled: Tensor, hidden: Tensor) -> Tensor:
        """A scaled table, as if the rows that `hidden` (batch, 1) masks had gaps for their position."""
        return torch.where(hidden & self.of_position, self.blank, scaled)


class ChannelScaler(nn.Module):
    """Centres each channel on its median and scales it by its central 90%. Gaps become 0, and outliers ±6.

    (batch, channel, height, width) -> the same
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels, 1, 1))
        self.register_buffer("scale", torch.ones(channels, 1, 1))

    def fit(self, array: Gathered, rows: np.ndarray) -> None:
        values = array.floats(torch.from_numpy(array.take(thin(rows[array.present[rows]], _FIT_ARRAYS))))
        for at, channel in enumerate(values.transpose(0, 1).numpy()):
            if len(known := channel[np.isfinite(channel)]):
                low, middle, high = np.quantile(known, [0.05, 0.5, 0.95]).tolist()
                self.centre[at], self.scale[at] = middle, (high - low) / 3.3 or float(known.std()) or 1.0

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.centre) / self.scale).nan_to_num().clamp(-6, 6)
