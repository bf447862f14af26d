"""The optimiser, its schedule, and the moving average of the weights."""

import math
from collections import defaultdict
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.swa_utils import get_ema_multi_avg_fn

from tighnari_model.nn.network import Network

_MOMENTS = ("exp_avg", "exp_avg_sq")


class Optimiser:
    """AdamW, with each branch's cap on the rate. Biases and scales do not decay.

    Torch's own class imports its compiler, which takes as long as a small network's training.
    """

    _step_supports_amp_scaling = True  # so `GradScaler` lends `grad_scale` and `found_inf`, and the host need not wait

    def __init__(self, network: Network, rate: float) -> None:
        caps = {weight: branch.max_rate for branch in network.branches for weight in branch.encoder.parameters()}
        groups = defaultdict(list)
        for weight in network.parameters():
            decay = network.config.training.weight_decay if weight.ndim > 1 else 0.0
            groups[min(rate, caps.get(weight, rate)), decay].append(weight)
        self.param_groups: list[dict[str, Any]] = [
            {"params": weights, "rate": peak, "decay": decay} for (peak, decay), weights in groups.items()
        ]
        self.state: dict[Tensor, dict[str, Tensor]] = {
            weight: {"step": weight.new_zeros(()), **{name: torch.zeros_like(weight) for name in _MOMENTS}}
            for weights in groups.values()
            for weight in weights
        }

    def zero_grad(self) -> None:
        for weight in self.state:
            weight.grad = None

    @torch.no_grad()
    def step(self, share: float) -> None:
        """Take a step at this `share` of the rate."""
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            means, squares, steps = ([self.state[weight][name] for weight in weights] for name in (*_MOMENTS, "step"))
            adamw(
                weights,
                [weight.grad for weight in weights],
                means,
                squares,
                [],
                steps,
                lr=group["rate"] * share,
                weight_decay=group["decay"],
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
                fused=True,
                grad_scale=getattr(self, "grad_scale", None),
                found_inf=getattr(self, "found_inf", None),
            )


def rate_share(step: int, steps: int) -> float:
    """A warm-up over a twentieth of the steps, and a cosine decay over all."""
    warmth = min((step + 1) / max(steps // 20, 1), 1)
    return warmth * (1 + math.cos(math.pi * step / steps)) / 2


class Average:
    """A copy of a network whose weights follow the mean over about the last tenth of the steps so far.

    Torch's `AveragedModel` would have the host wait for the GPU at every step.
    """

    def __init__(self, network: Network) -> None:
        self.network = deepcopy(network)
        self.followed, self.weights = _float_state(network), _float_state(self.network)

    def update(self, steps: int) -> None:
        get_ema_multi_avg_fn(decay=max(1 - 10 / steps, 0.0))(self.weights, self.followed, steps)


def _float_state(network: Network) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
