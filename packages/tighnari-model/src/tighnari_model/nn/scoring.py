"""Running networks on many surveys."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from geolabel.support.errors import InputError
from geolabel.support.parallel import slices
from torch import Tensor

from tighnari_model.data.batches import Loader
from tighnari_model.hardware import Hardware
from tighnari_model.nn.network import Network


def mean_scores(networks: Sequence[Network], loader: Loader, rows: np.ndarray, species: int) -> Tensor:
    """Scores (rows, species) of networks that were narrowed to those. One that a network never saw scores 0 in it."""
    size = 2 * surveys_per_pass(networks[0], loader.hardware)  # nothing is kept for a backward pass
    while size:
        try:
            return _mean_scores(networks, loader, rows, species, size)
        except torch.OutOfMemoryError:
            size //= 2
    raise InputError(f"{loader.hardware.device} has too little free memory to predict: free some, or use --device cpu")


@torch.no_grad()
def _mean_scores(networks: Sequence[Network], loader: Loader, rows: np.ndarray, species: int, size: int) -> Tensor:
    total = torch.zeros(len(rows), species, device=loader.hardware.device)
    parts = slices(len(rows), size) if len(rows) else []
    for part, batch in zip(parts, loader(rows[part] for part in parts), strict=True):
        for network in networks:
            with loader.hardware.autocast():
                scores = network.scores(batch)
            if scores.shape[1] == species:
                total[part] += scores
            else:
                total[part].index_add_(1, network.outputs, scores)
    return total.div_(len(networks))


def surveys_per_pass(network: Network, hardware: Hardware) -> int:
    """How many surveys to train on at once. Larger batches are accumulated from several passes."""
    if not hardware.cuda:
        return 128 if network.branches else 512
    # Swin-B keeps about 30 MB a survey at 64 px for the backward pass; this leaves as much again.
    pixels = max([1024, *(math.prod(branch.encoder.shape[1:]) for branch in network.branches)])
    bytes_each = pixels * 7500 * hardware.dtype.itemsize
    memory = torch.cuda.get_device_properties(hardware.device).total_memory
    return 2 ** max(int(math.log2(memory / bytes_each)), 3)
