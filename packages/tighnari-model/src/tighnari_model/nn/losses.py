"""Asymmetric loss, and presence-only records' missed positives."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tighnari_model.config import LossSettings
from tighnari_model.hardware import tiles


class _CrossEntropy(torch.autograd.Function):
    """Binary cross-entropy and its slopes in one sweep, a tile at a time. Autograd takes far longer on a CPU.

    With p the chance of presence, d that of a record and r = (pd - label) / (1 - pd), the slopes along their
    logits are r (1 - p) and r (1 - d).
    """

    @staticmethod
    def forward(context: Any, logits: Tensor, labels: Tensor, noticed: Tensor | None) -> Tensor:
        total, slopes = labels.new_zeros(()), torch.empty_like(logits)
        noticed_slopes = None if noticed is None else torch.empty_like(noticed)
        for rows in tiles(logits):
            label, logit = labels[rows, None], logits[rows].float().clamp(-30, 15)
            if noticed is None or noticed_slopes is None:
                total -= (logit.sum(dim=1, keepdim=True) * label).sum()  # log p is the logit plus log(1 - p)
                absent = logit.neg_().sigmoid_()
                slopes[rows] = (1 - label) - absent
                total -= absent.log_().sum()
            else:
                p, d = logit.sigmoid_(), noticed[rows].clamp(min=-30).sigmoid_()
                found = p * d[:, None]
                missed = 1 - found
                r = (found - label).div_(missed)
                noticed_slopes[rows] = r.sum(dim=1) * (1 - d)
                slopes[rows] = r.mul_(p.neg_().add_(1))
                total -= torch.lerp(missed.log_(), found.log_(), label).sum()
        context.save_for_backward(slopes, noticed_slopes)
        return total.clone()  # compiled, torch 2.11 gives no gradient to a result that was changed in place

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor | None]:
        slopes, noticed_slopes = context.saved_tensors
        return gradient * slopes, None, None if noticed_slopes is None else gradient * noticed_slopes


def _is_cross_entropy(config: LossSettings) -> bool:
    return not (config.gamma_positive or config.gamma_negative or config.margin)


def best_constant(frequencies: Tensor, config: LossSettings) -> Tensor:
    """The logit of least loss for each frequency. A network that starts elsewhere wastes itself getting there."""
    if _is_cross_entropy(config):
        return frequencies.logit()
    options = torch.linspace(-12, 6, 361)
    return options[asymmetric_loss(options.expand(len(frequencies), -1), frequencies[:, None], config).argmin(dim=1)]


def asymmetric_loss(logits: Tensor, labels: Tensor, config: LossSettings) -> Tensor:
    """Ridnik et al.'s loss for each logit, in float32. The labels weigh its two terms, so they may be soft."""
    logits, labels = logits.float(), labels.expand_as(logits)
    p = logits.sigmoid()
    positive = -functional.logsigmoid(logits)
    if config.gamma_positive:
        positive = positive * (1 - p).clamp(min=1e-12) ** config.gamma_positive
    shifted = (p - config.margin).clamp(min=1e-12) if config.margin else p.clamp(min=1e-12)
    negative = -torch.log1p(-shifted) if config.margin else -functional.logsigmoid(-logits)
    return labels * positive + (1 - labels) * shifted**config.gamma_negative * negative


def batch_loss(
    logits: Tensor, labels: Tensor, config: LossSettings, noticed: Tensor | None = None, counted: Tensor | None = None
) -> Tensor:
    """The loss of `logits` (batch, members, species), averaged over the members and summed over the rest.

    The others are (batch, species). With `noticed` from `Detection`, a label is a record, not a presence.
    Only the labels that are `counted` cost anything.
    """
    if _is_cross_entropy(config) and counted is None:
        return _CrossEntropy.apply(logits, labels, noticed) / logits.shape[1]
    if noticed is not None:  # the logit of the two chances' product
        logits = -torch.logaddexp(-logits.float(), functional.softplus(-logits.float()) - noticed[:, None])
    losses = asymmetric_loss(logits, labels[:, None], config)
    return (losses if counted is None else losses * counted[:, None]).sum() / logits.shape[1]


class Detection(nn.Module):
    """The logit that someone recorded a species in a patch where it grows. (batch,) -> (batch, species)

    That chance is learnt for each species, and rises with the number of surveys merged. A species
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

    def forward(self, effort: Tensor) -> Tensor:
        """An `effort` of 0 marks a PA survey, which misses nothing."""
        noticed = self.shared + self.own + self.slope * effort[:, None].clamp(min=1).log()
        return torch.where(effort[:, None] > 0, noticed, 100.0)
