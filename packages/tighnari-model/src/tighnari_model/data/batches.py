"""Whole batches, sliced from memory maps on a background thread, and made dense on the device."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from geolabel.support.parallel import imap
from torch import Tensor

from tighnari_model.data.features import Features
from tighnari_model.data.surveys import Sparse
from tighnari_model.hardware import Hardware

PREFETCH = 3


@dataclass
class Batch:
    """Raw inputs on the device. Gaps are NaN.

    For each array, `present` masks the surveys that have it, and `active` lists the rows worth encoding:
    those, and a few more to keep the number of distinct shapes small.
    """

    table: Tensor
    arrays: dict[str, Tensor] = field(default_factory=dict)
    present: dict[str, Tensor] = field(default_factory=dict)
    active: dict[str, Tensor] = field(default_factory=dict)
    neighbors: Tensor | None = None
    labels: Tensor | None = None
    effort: Tensor | None = None
    """The number of PO surveys merged, or 0 for a PA survey."""


class Loader:
    """Batches of `features`. `lists` holds the `labels` and `neighbors` of `species` columns, where known."""

    def __init__(
        self,
        features: Features,
        hardware: Hardware,
        species: int,
        lists: dict[str, Sparse],
        effort: np.ndarray | None = None,
        *,
        resident: bool = False,
    ) -> None:
        self.features, self.hardware, self.species, self.lists, self.effort = (
            features,
            hardware,
            species,
            lists,
            effort,
        )
        self.resident: dict[str, Tensor] = {}
        size = sum(len(features) * np.prod(a.shape) * a.dtype.itemsize for a in features.arrays.values())
        if resident and hardware.cuda and size < torch.cuda.mem_get_info()[0] // 4:
            for name, array in features.arrays.items():
                if array.dtype != np.uint16:  # which CUDA cannot index
                    parts = np.array_split(np.arange(len(features)), len(features) // 4096 + 1)
                    self.resident[name] = torch.cat(
                        [torch.from_numpy(array.take(rows)).to(hardware.device) for rows in parts]
                    )

    def __call__(self, batches: Iterable[np.ndarray]) -> Iterator[Batch]:
        """A batch for each array of rows."""
        threads = PREFETCH if self.hardware.cuda else 1  # on a CPU, slicing ahead would only contend for the cores
        return map(self._finish, imap(self._slice, list(batches), threads, None))

    def _slice(self, rows: np.ndarray) -> dict[str, Tensor]:
        if pinned := self.hardware.cuda:
            torch.cuda.set_device(self.hardware.device)  # or this thread would pin through the first card
        small = {"rows": rows, "table": self.features.table[rows]}
        large = {}
        for name, array in self.features.arrays.items():
            present = small[f"present/{name}"] = array.present[rows]
            step = max(len(rows) // 4, 2) if pinned else 2
            small[f"active/{name}"] = np.argsort(~present, kind="stable")[: max(-(-present.sum() // step), 1) * step]
            if name not in self.resident:
                dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
                large[f"array/{name}"] = buffer = torch.empty((len(rows), *array.shape), dtype=dtype, pin_memory=pinned)
                array.take(rows, buffer.numpy())
        for name, sparse in self.lists.items():
            owner, columns, small[f"values/{name}"] = sparse.entries(rows)
            small[f"cells/{name}"] = owner * self.species + columns
        if self.effort is not None:
            small["effort"] = self.effort[rows]
        tensors = {name: torch.from_numpy(values) for name, values in small.items()}
        return large | {name: tensor.pin_memory() if pinned else tensor for name, tensor in tensors.items()}

    def _finish(self, host: dict[str, Tensor]) -> Batch:
        parts = {
            name: tensor.to(self.hardware.device, non_blocking=self.hardware.cuda) for name, tensor in host.items()
        }
        batch = Batch(parts["table"], effort=parts.get("effort"))
        for name, array in self.features.arrays.items():
            values = self.resident[name][parts["rows"]] if name in self.resident else parts[f"array/{name}"]
            batch.arrays[name] = array.floats(values)
            batch.present[name], batch.active[name] = parts[f"present/{name}"], parts[f"active/{name}"]
        for name in self.lists:
            dense = batch.table.new_zeros(len(batch.table) * self.species)
            setattr(
                batch, name, dense.scatter_(0, parts[f"cells/{name}"], parts[f"values/{name}"]).view(-1, self.species)
            )
        return batch
