"""The optimiser, its schedule, and the moving average of the weights."""

import math
from collections import defaultdict
from copy import deepcopy

from torch import Tensor
from torch.optim import AdamW
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import get_ema_multi_avg_fn

from tighnari_model.nn.network import Network


def optimiser_for(network: Network, rate: float) -> AdamW:
    """AdamW, with each branch's cap on the rate. Biases and scales do not decay."""
    caps = {weight: branch.max_rate for branch in network.branches for weight in branch.encoder.parameters()}
    groups = defaultdict(list)
    for weight in network.parameters():
        decay = network.config.training.weight_decay if weight.ndim > 1 else 0.0
        groups[min(rate, caps.get(weight, rate)), decay].append(weight)
    options = [
        {"params": weights, "initial_lr": peak, "weight_decay": decay} for (peak, decay), weights in groups.items()
    ]
    return AdamW(options, fused=True)


def schedule_for(optimiser: AdamW, steps: int, done: int) -> LambdaLR:
    """A warm-up over a twentieth of the steps, and a cosine decay over all, of which some are `done`."""

    def share(step: int) -> float:
        warmth = min((step + 1) / max(steps // 20, 1), 1)
        return warmth * (1 + math.cos(math.pi * step / steps)) / 2

    return LambdaLR(optimiser, share, last_epoch=done - 1)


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
