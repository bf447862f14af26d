"""Asymmetric loss, and presence-only records' missed positives."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tighnari_model.config import Loss


class _CrossEntropy(torch.autograd.Function):
    """Binary cross-entropy from one sigmoid. Torch's own takes half of a small network's step on a CPU."""

    @staticmethod
    def forward(context: Any, logits: Tensor, labels: Tensor) -> Tensor:
        p = (logits := logits.clamp(min=-80)).sigmoid()
        context.save_for_backward(p - labels)
        return p.log_().neg_().add_(logits).addcmul_(logits, labels, value=-1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * context.saved_tensors[0], None


def _is_cross_entropy(config: Loss) -> bool:
    return not (config.gamma_positive or config.gamma_negative or config.margin)


def best_constant(frequencies: Tensor, config: Loss) -> Tensor:
    """The logit of least loss for each frequency. A network that starts elsewhere wastes itself getting there."""
    if _is_cross_entropy(config):
        return frequencies.logit()
    options = torch.linspace(-12, 6, 361)
    return options[asymmetric_loss(options.expand(len(frequencies), -1), frequencies[:, None], config).argmin(dim=1)]


def asymmetric_loss(logits: Tensor, labels: Tensor, config: Loss) -> Tensor:
    """Ridnik et al.'s loss for each logit, in float32. The labels weigh its two terms, so they may be soft."""
    logits, labels = logits.float(), labels.expand_as(logits)
    if _is_cross_entropy(config):
        return _CrossEntropy.apply(logits, labels)
    p = logits.sigmoid()
    positive = -functional.logsigmoid(logits)
    if config.gamma_positive:
        positive = positive * (1 - p).clamp(min=1e-12) ** config.gamma_positive
    shifted = (p - config.margin).clamp(min=1e-12) if config.margin else p.clamp(min=1e-12)
    negative = -torch.log1p(-shifted) if config.margin else -functional.logsigmoid(-logits)
    return labels * positive + (1 - labels) * shifted**config.gamma_negative * negative


class Detection(nn.Module):
    """Turns the logit that a species grows in a patch into the logit that someone recorded it there.

    The chance of a record is learnt for each species, and rises with the number of surveys merged. A species
    that is seldom noticed, or a patch that is seldom visited, then costs little as a negative.
    """

    def __init__(self, species: int) -> None:
        super().__init__()
        self.shared, self.slope = nn.Parameter(torch.tensor(0.0)), nn.Parameter(torch.tensor(1.0))
        self.own = nn.Parameter(torch.zeros(species))

    @torch.no_grad()
    def fit(self, lengths: Tensor, effort: Tensor) -> float:
        """Start where the chance of a record explains why PO lists are short. Return the chances' sum.

        A full list is as long as a PA survey's or, without any, a little longer than the most visited patches'.
        """
        po = effort > 0
        visits = effort[po].log()
        full = (
            lengths[~po].mean()
            if not po.all()
            else 1.25 * lengths[po][visits >= visits.kthvalue(len(visits) * 19 // 20 + 1)[0]].mean()
        )
        options = torch.linspace(-8, 3, 45)
        means = torch.stack([(visits + option).sigmoid().mean() for option in options])
        best = (means * full - lengths[po].mean()).abs().argmin()
        self.shared.copy_(options[best])
        return float(means[best] * po.sum() + (~po).sum())

    def forward(self, logits: Tensor, effort: Tensor) -> Tensor:
        """`logits` is (batch, members, species). An `effort` of 0 marks a PA survey, which misses nothing."""
        logits, effort = logits.float(), effort[:, None, None]
        noticed = self.shared + self.own + self.slope * effort.clamp(min=1).log()
        return torch.where(effort > 0, -torch.logaddexp(-logits, functional.softplus(-logits) - noticed), logits)
