"""Whole batches, sliced from memory maps on a background thread, and made dense on the device."""

import math
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field

import numpy as np
import torch
from geolabel.support.parallel import imap, slices
from torch import Tensor

from tighnari_model.data.features import Features
from tighnari_model.data.gathered import Gathered
from tighnari_model.data.labels import Sparse
from tighnari_model.hardware import Hardware

PREFETCH = 3
_MOST_SCALED_CELLS = 1 << 25


@dataclass
class Batch:
    """Raw inputs on the device. Gaps are NaN.

    An array is held only for the surveys that have it, which `present` masks. Its row i is survey `owners[i]`'s, and
    survey j's is row `slots[j]`. A few rows repeat, to keep the number of distinct shapes small.
    """

    table: Tensor
    arrays: dict[str, Tensor] = field(default_factory=dict)
    present: dict[str, Tensor] = field(default_factory=dict)
    owners: dict[str, Tensor] = field(default_factory=dict)
    slots: dict[str, Tensor] = field(default_factory=dict)
    neighbors: Tensor | None = None
    labels: Tensor | None = None
    effort: Tensor | None = None
    """The number of PO surveys merged, or 0 for a PA survey."""
    scaled_table: Tensor | None = None
    """As the network in training takes it, if the loader keeps that."""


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
        self.scaled_table: np.ndarray | None = None
        self.resident = self._copy_to_device() if resident and hardware.cuda else {}

    def _copy_to_device(self) -> dict[str, Tensor]:
        """The arrays of the surveys that have them."""
        arrays = self.features.arrays
        size = sum(len(own.holders) * math.prod(own.shape) * own.dtype.itemsize for own in arrays.values())
        if size >= torch.cuda.mem_get_info()[0] // 4:
            return {}
        resident = {}
        for name, array in arrays.items():
            if len(array.holders) and array.dtype != np.uint16:  # which CUDA cannot index
                parts = (array.take(array.holders[part]) for part in slices(len(array.holders), 4096))
                resident[name] = torch.cat([torch.from_numpy(own).to(self.hardware.device) for own in parts])
        return resident

    def keeping_scaled(self, scaler: Callable[[Tensor], Tensor], rows: np.ndarray, width: int) -> "Loader":
        """A loader for many epochs over `rows` alone, which scales their table once if it is of modest size."""
        if not self.hardware.cpu or len(rows) * width > _MOST_SCALED_CELLS:
            return self
        loader = copy(self)
        loader.scaled_table = np.empty((len(self.features), width), np.float32)  # untouched rows take no memory
        for part in slices(len(rows), 4096):
            loader.scaled_table[rows[part]] = scaler(torch.from_numpy(self.features.table[rows[part]]))
        return loader

    def __call__(self, batches: Iterable[np.ndarray]) -> Iterator[Batch]:
        """A batch for each array of rows."""
        threads = PREFETCH if self.hardware.cuda else 1  # on a CPU, slicing ahead would only contend for the cores
        return map(self._finish, imap(self._slice, list(batches), threads, None))

    def _slice(self, rows: np.ndarray) -> dict[str, Tensor]:
        """The host's part: tensors that are ready to be copied to the device."""
        if self.hardware.cuda:
            torch.cuda.set_device(self.hardware.device)  # or this thread would pin through the first card
        small = {"table": self.features.table[rows]}
        large = {}
        for name, array in self.features.arrays.items():
            present = array.present[rows]
            owners = self._owners(present)
            small |= {f"present/{name}": present, f"owners/{name}": owners}
            small[f"slots/{name}"] = (present.cumsum() - 1).clip(0)
            # Blanks would skew batch normalisation, so a batch in which no survey has the array borrows some.
            held = (
                rows[owners] if present.any() or not len(array.holders) else np.resize(array.holders[:2], len(owners))
            )
            if name in self.resident:
                small[f"resident/{name}"] = array.holders.searchsorted(held)
            else:
                large[f"array/{name}"] = self._take(array, held)
        for name, lists in {"labels": self.labels, "neighbors": self.neighbors}.items():
            if lists is not None:
                owner, columns, values = lists.entries(rows)
                small[f"cells/{name}"], small[f"values/{name}"] = owner * self.species + columns, values
        if self.scaled_table is not None:
            small["scaled_table"] = self.scaled_table[rows]
        if self.effort is not None:
            small["effort"] = self.effort[rows]
        tensors = {name: torch.from_numpy(values) for name, values in small.items()}
        if self.hardware.cuda:
            tensors = {name: tensor.pin_memory() for name, tensor in tensors.items()}
        return large | tensors

    def _owners(self, present: np.ndarray) -> np.ndarray:
        multiple = max(len(present) // 4, 2) if self.hardware.cuda else 2
        count = max(math.ceil(present.sum() / multiple), 1) * multiple
        return np.resize(np.flatnonzero(present), len(present) if present.all() else count)

    def _take(self, array: Gathered, rows: np.ndarray) -> Tensor:
        dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
        buffer = torch.empty((len(rows), *array.shape), dtype=dtype, pin_memory=self.hardware.cuda)
        array.take(rows, buffer.numpy())
        return buffer

    def _finish(self, host: dict[str, Tensor]) -> Batch:
        """The device's part."""
        parts = {name: own.to(self.hardware.device, non_blocking=self.hardware.cuda) for name, own in host.items()}
        batch = Batch(parts["table"], effort=parts.get("effort"), scaled_table=parts.get("scaled_table"))
        batch.labels, batch.neighbors = self._dense(parts, "labels"), self._dense(parts, "neighbors")
        for name, array in self.features.arrays.items():
            values = self.resident[name][parts[f"resident/{name}"]] if name in self.resident else parts[f"array/{name}"]
            batch.arrays[name] = array.floats(values)
            batch.present[name] = parts[f"present/{name}"]
            batch.owners[name], batch.slots[name] = parts[f"owners/{name}"], parts[f"slots/{name}"]
        return batch

    def _dense(self, parts: dict[str, Tensor], name: str) -> Tensor | None:
        if f"cells/{name}" not in parts:
            return None
        cells = parts["table"].new_zeros(len(parts["table"]) * self.species)
        return cells.scatter_(0, parts[f"cells/{name}"], parts[f"values/{name}"]).view(-1, self.species)
