"""Whole batches, sliced from memory maps on a background thread, and made dense on the device."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from geolabel.support.parallel import imap
from torch import Tensor

from tighnari_model.data.features import Features
from tighnari_model.data.gathered import Gathered
from tighnari_model.data.labels import Sparse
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
    """Batches of `features`, with whatever is known of their labels and their neighbours' among so many `species`.

    If `resident`, arrays that fit easily are kept on the GPU.
    """

    def __init__(
        self,
        features: Features,
        hardware: Hardware,
        species: int,
        *,
        labels: Sparse | None = None,
        neighbors: Sparse | None = None,
        effort: np.ndarray | None = None,
        resident: bool = False,
    ) -> None:
        self.features, self.hardware, self.species = features, hardware, species
        self.labels, self.neighbors, self.effort = labels, neighbors, effort
        self.resident = self._copy_to_device() if resident and hardware.cuda else {}

    def _copy_to_device(self) -> dict[str, Tensor]:
        arrays, count = self.features.arrays, len(self.features)
        size = sum(count * math.prod(array.shape) * array.dtype.itemsize for array in arrays.values())
        if size >= torch.cuda.mem_get_info()[0] // 4:
            return {}
        parts = np.array_split(np.arange(count), count // 4096 + 1)
        return {
            name: torch.cat([torch.from_numpy(array.take(rows)).to(self.hardware.device) for rows in parts])
            for name, array in arrays.items()
            if array.dtype != np.uint16  # which CUDA cannot index
        }

    def __call__(self, batches: Iterable[np.ndarray]) -> Iterator[Batch]:
        """A batch for each array of rows."""
        threads = PREFETCH if self.hardware.cuda else 1  # on a CPU, slicing ahead would only contend for the cores
        return map(self._finish, imap(self._slice, list(batches), threads, None))

    def _slice(self, rows: np.ndarray) -> dict[str, Tensor]:
        """The host's part: tensors that are ready to be copied to the device."""
        if self.hardware.cuda:
            torch.cuda.set_device(self.hardware.device)  # or this thread would pin through the first card
        small = {"rows": rows, "table": self.features.table[rows]}
        large = {}
        for name, array in self.features.arrays.items():
            small[f"present/{name}"] = array.present[rows]
            small[f"active/{name}"] = self._active(array.present[rows])
            if name not in self.resident:
                large[f"array/{name}"] = self._take(array, rows)
        for name, lists in {"labels": self.labels, "neighbors": self.neighbors}.items():
            if lists is not None:
                owner, columns, values = lists.entries(rows)
                small[f"cells/{name}"], small[f"values/{name}"] = owner * self.species + columns, values
        if self.effort is not None:
            small["effort"] = self.effort[rows]
        tensors = {name: torch.from_numpy(values) for name, values in small.items()}
        if self.hardware.cuda:
            tensors = {name: tensor.pin_memory() for name, tensor in tensors.items()}
        return large | tensors

    def _active(self, present: np.ndarray) -> np.ndarray:
        multiple = max(len(present) // 4, 2) if self.hardware.cuda else 2
        count = max(math.ceil(present.sum() / multiple), 1) * multiple
        return np.argsort(~present, kind="stable")[:count]

    def _take(self, array: Gathered, rows: np.ndarray) -> Tensor:
        dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
        buffer = torch.empty((len(rows), *array.shape), dtype=dtype, pin_memory=self.hardware.cuda)
        array.take(rows, buffer.numpy())
        return buffer

    def _finish(self, host: dict[str, Tensor]) -> Batch:
        """The device's part."""
        parts = {name: own.to(self.hardware.device, non_blocking=self.hardware.cuda) for name, own in host.items()}
        batch = Batch(parts["table"], effort=parts.get("effort"))
        batch.labels, batch.neighbors = self._dense(parts, "labels"), self._dense(parts, "neighbors")
        for name, array in self.features.arrays.items():
            values = self.resident[name][parts["rows"]] if name in self.resident else parts[f"array/{name}"]
            batch.arrays[name] = array.floats(values)
            batch.present[name], batch.active[name] = parts[f"present/{name}"], parts[f"active/{name}"]
        return batch

    def _dense(self, parts: dict[str, Tensor], name: str) -> Tensor | None:
        if f"cells/{name}" not in parts:
            return None
        cells = parts["table"].new_zeros(len(parts["table"]) * self.species)
        return cells.scatter_(0, parts[f"cells/{name}"], parts[f"values/{name}"]).view(-1, self.species)
