"""The loss of one batch: with Mixup, and with a teacher's labels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tighnari_model.data.batches import Batch
from tighnari_model.hardware import Hardware
from tighnari_model.nn.losses import batch_loss
from tighnari_model.nn.network import Network

_TEACHER_POSITIVE, _TEACHER_NEGATIVE = 0.4, 0.05


class Objective:
    """`forward` is the network, or a wrapper that spreads it over processes."""

    def __init__(
        self,
        network: Network,
        forward: Callable[[Batch], Tensor],
        hardware: Hardware,
        *,
        mixup: float,
        teacher: Network | None,
        compiled: bool,
    ) -> None:
        self.network, self.hardware, self.mixup, self.teacher = network, hardware, mixup, teacher
        self.forward, self.loss = forward, batch_loss
        if compiled:
            torch.compiler.reset()  # or earlier networks would use up its allowance of compilations
            self.forward, self.loss = torch.compile(forward, dynamic=False), torch.compile(batch_loss)

    def __call__(self, raw: Batch, rng: np.random.Generator) -> Tensor:
        """The training loss, summed over the batch."""
        batch = self.network.scale(raw, raw.scaled_table)
        if self.mixup:
            batch = mix(batch, float(rng.beta(self.mixup, self.mixup)))
        labels, counted = batch.labels, None
        assert labels is not None
        with self.hardware.autocast():
            if self.teacher is not None:  # labels that it is unsure of cost nothing
                with torch.no_grad():
                    taught = self.teacher.scores(raw)
                labels = torch.maximum(labels, (taught > _TEACHER_POSITIVE).float())
                counted = (labels > 0) | (taught < _TEACHER_NEGATIVE)
            logits = self.forward(batch)
        return self.loss(logits, labels, self.network.config.loss, self.network.noticed(batch), counted)


def validation_loss(network: Network, raw: Batch, hardware: Hardware) -> Tensor:
    """The loss of the submodels' mean, summed over the batch."""
    assert raw.labels is not None
    with hardware.autocast():
        logits = network.scores(raw).logit(1e-7)[:, None]
    return batch_loss(logits, raw.labels[:, network.species], network.config.loss, network.noticed(raw))


def mix(batch: Batch, share: float) -> Batch:
    """Mixup: each survey keeps the larger `share` of itself, and takes the rest from another, drawn at random."""
    borrowed = min(share, 1 - share)
    partner = torch.randperm(len(batch.table), device=batch.table.device)

    def mixed(values: Tensor | None) -> Any:
        return None if values is None else values.lerp(values[partner], borrowed)

    arrays = {}
    for name, values in batch.arrays.items():
        partners = partner[batch.owners[name]]
        blended = values.lerp(values[batch.slots[name][partners]], borrowed)
        arrays[name] = torch.where(batch.present[name][partners, None, None, None], blended, values)
    table, neighbors, labels = mixed(batch.table), mixed(batch.neighbors), mixed(batch.labels)
    return replace(batch, table=table, arrays=arrays, neighbors=neighbors, labels=labels)
