"""Running networks on many surveys."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from geolabel.support.parallel import slices
from torch import Tensor

from tighnari_model.data.batches import Loader
from tighnari_model.hardware import Hardware
from tighnari_model.nn.network import Network


@torch.no_grad()
def mean_scores(networks: Sequence[Network], loader: Loader, rows: np.ndarray, species: int) -> Tensor:
    """Scores (rows, species) of networks that were narrowed to those. One that a network never saw scores 0 in it."""
    hardware = loader.hardware
    total = torch.zeros(len(rows), species, device=hardware.device)
    parts = slices(len(rows), 4 * surveys_per_pass(networks[0], hardware)) if len(rows) else []
    for part, batch in zip(parts, loader(rows[part] for part in parts), strict=True):
        for network in networks:
            with hardware.autocast():
                total[part].index_add_(1, network.outputs, network.scores(batch))
    return total / len(networks)


def surveys_per_pass(network: Network, hardware: Hardware) -> int:
    """How many surveys to train on at once. Larger batches are accumulated from several passes."""
    if not hardware.cuda:
        return 128
    # Swin-B keeps about 30 MB a survey at 64 px for the backward pass; this leaves as much again.
    pixels = max([1024, *(math.prod(branch.encoder.shape[1:]) for branch in network.branches)])
    bytes_each = pixels * (15e3 if hardware.bfloat16 else 30e3)
    memory = torch.cuda.get_device_properties(hardware.device).total_memory
    return 2 ** max(int(math.log2(memory / bytes_each)), 3)
