"""An image or cube for every survey, gathered from the sources that hold it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from tighnari_model.data.store import Source


@dataclass(frozen=True)
class Gathered:
    """One array for all surveys, left where it lies: survey i is row `rows[i]` of `sources[which[i]]`."""

    shape: list[int]
    sources: list[Source]
    which: np.ndarray
    rows: np.ndarray
    band_orders: list[list[int] | None]
    """For each source whose bands are in another order than the model's, where those stand."""

    def subset(self, rows: np.ndarray) -> "Gathered":
        return replace(self, which=self.which[rows], rows=self.rows[rows])

    @cached_property
    def present(self) -> np.ndarray:
        return self.which >= 0

    @cached_property
    def holders(self) -> np.ndarray:
        """The surveys that have it."""
        return np.flatnonzero(self.present)

    @cached_property
    def _one_nodata(self) -> bool:
        """Whether the sources mark gaps alike. If not, `take` brings them all to NaN."""
        return len({source.nodata for source in self.sources}) == 1

    @cached_property
    def nodata(self) -> float | None:
        return self.sources[0].nodata if self._one_nodata else None

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*(source.values for source in self.sources)) if self._one_nodata else np.dtype("float32")

    def take(self, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The arrays of `rows`. Those that are not `present` are zeros, and must be masked."""
        out = np.empty((len(rows), *self.shape), self.dtype) if out is None else out
        which = self.which[rows]
        out[which < 0] = 0
        for number, (source, order) in enumerate(zip(self.sources, self.band_orders, strict=True)):
            own = which == number
            source.fetch(self.rows[rows[own]])
            if own.all() and not order and source.values.dtype == self.dtype and source.nodata == self.nodata:
                np.take(source.values, self.rows[rows], axis=0, out=out, mode="clip")
            elif own.any():
                values = source.values[self.rows[rows[own]]]
                if source.nodata != self.nodata:
                    values = np.where(values == source.nodata, np.nan, values)
                out[own] = values[:, order] if order else values
        return out

    def floats(self, values: torch.Tensor) -> torch.Tensor:
        """Values as float32, with NaN for no-data."""
        values = values.float()
        return values if self.nodata is None else values.masked_fill(values == self.nodata, torch.nan)
