"""The scores that each member of a model gives to a list of sites."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from tighnari_model.data.batches import Loader
from tighnari_model.data.features import Features
from tighnari_model.data.surveys import Sparse, read, read_sparse
from tighnari_model.hardware import Hardware
from tighnari_model.nn.model import Network

VOTES = ("pa-vote", "po-vote")


class Trees(Protocol):
    def scores(self, table: np.ndarray, species: int) -> np.ndarray: ...


@dataclass(frozen=True)
class Context:
    """What geolabel found around each site. Without PA surveys, every site is infinitely far."""

    distance_km: np.ndarray
    lists: dict[str, Sparse]

    @classmethod
    def read(cls, folder: Path, sites: int, vocabulary: pa.Array) -> "Context":
        distance_km = np.full(sites, np.inf, np.float32)
        if (folder / "partition.parquet").exists():
            distance_km = (
                read(folder / "partition.parquet", ["distance_km"])["distance_km"].fill_null(np.inf).to_numpy()
            )
        files = {name: folder / f"{name}.parquet" for name in ("neighbors", *VOTES)}
        return cls(
            distance_km,
            {
                name: read_sparse(path, vocabulary, "share" if name in VOTES else "weight")
                for name, path in files.items()
                if path.exists()
            },
        )


@torch.no_grad()
def expert_scores(networks: Sequence[Network], loader: Loader, rows: np.ndarray) -> Tensor:
    """The networks' mean, of shape (rows, vocabulary). A species that a network never saw scores 0 in it."""
    hardware = loader.hardware
    total = torch.zeros(len(rows), loader.species, device=hardware.device)
    size = 2048 if hardware.cuda else 256
    starts = range(0, len(rows), size)
    for start, batch in zip(starts, loader(rows[at : at + size] for at in starts), strict=True):
        for network in networks:
            with hardware.autocast():
                total[start : start + size].index_add_(1, network.species, network.scores(batch))
    return total / len(networks)


class Members:
    """Scores for sites that are the rows `rows` of `features`, and the rows of `context` in turn."""

    def __init__(
        self, experts: dict[str, list[Network]], trees: Trees | None, features: Features, rows: np.ndarray,
        context: Context, hardware: Hardware, species: int,
    ) -> None:  # fmt: skip
        self.experts, self.trees, self.rows, self.context = experts, trees, rows, context
        lists = {}
        if (near := context.lists.get("neighbors")) is not None:  # renumbered as the rows of `features`
            lengths = np.zeros(len(features) + 1, np.int64)
            lengths[rows + 1] = np.diff(near.offsets)
            lists["neighbors"] = Sparse(np.cumsum(lengths), near.columns, near.values)
        self.loader = Loader(features, hardware, species, lists)
        self.names = [*experts, *(["trees"] if trees else []), *(name for name in VOTES if name in context.lists)]

    def scores(self, name: str, sites: np.ndarray) -> Tensor:
        """One member's scores, of shape (sites, vocabulary)."""
        if name in self.experts:
            return expert_scores(self.experts[name], self.loader, self.rows[sites])
        if name == "trees" and self.trees is not None:
            values = self.trees.scores(self.loader.features.table[self.rows[sites]], self.loader.species)
        else:
            values = self.context.lists[name].dense(sites, self.loader.species)
        return torch.from_numpy(values).to(self.loader.hardware.device, torch.float32)
