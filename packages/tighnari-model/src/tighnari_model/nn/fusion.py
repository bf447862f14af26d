"""Cross-attention between modalities (Algorithm 3 of the paper), and the rivals that the paper compares.

A block takes each modality's tokens (batch, tokens, its own width) and mask (batch, tokens), in the order of
attention, and returns the tokens updated.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tighnari_model.config import FusionSettings


def attend(query: Tensor, memories: list[Tensor], masks: list[Tensor], own: int, heads: int) -> tuple[Tensor, Tensor]:
    """Attention to the keys and values of every modality but the `own`, and which surveys have any such."""
    memory = torch.cat(memories[:own] + memories[own + 1 :], dim=1)
    mask = torch.cat(masks[:own] + masks[own + 1 :], dim=1)
    any_other = mask.any(dim=1, keepdim=True)
    query, key, value = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in (query, *memory.chunk(2, dim=2)))
    found = functional.scaled_dot_product_attention(query, key, value, (mask | ~any_other)[:, None, None])
    return found.transpose(1, 2).flatten(2), any_other[..., None]


class CrossAttention(nn.Module):
    """Own queries, shared keys and values. In `serial` order, each modality sees the others' latest state."""

    def __init__(self, widths: list[int], config: FusionSettings) -> None:
        super().__init__()
        width, self.heads, self.serial = config.width, config.heads, config.kind == "serial"
        self.inward = nn.ModuleList(nn.Linear(own, width) for own in widths)
        self.query = nn.ModuleList(nn.Linear(width, width) for _ in widths)
        self.key_value = nn.Linear(width, 2 * width)
        self.attention_norm = nn.ModuleList(nn.LayerNorm(width) for _ in widths)
        self.feed_forward = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)) for _ in widths
        )
        self.final_norm = nn.ModuleList(nn.LayerNorm(width) for _ in widths)
        self.outward = nn.ModuleList(nn.Linear(width, own) for own in widths)

    def forward(self, tokens: list[Tensor], masks: list[Tensor]) -> list[Tensor]:
        states = [inward(own) for inward, own in zip(self.inward, tokens, strict=True)]
        memories, updated = [self.key_value(state) for state in states], []
        for own, state in enumerate(states):
            found, any_other = attend(self.query[own](state), memories, masks, own, self.heads)
            state = self.attention_norm[own](state + found * any_other)
            if self.serial and own + 1 < len(states):
                memories[own] = self.key_value(state)
            state = self.final_norm[own](state + self.feed_forward[own](state))
            updated.append(tokens[own] + self.outward[own](state))
        return updated


class Hierarchical(nn.Module):
    """Tighnari v1: own queries, keys and values. What is found is concatenated, so it cannot stack."""

    def __init__(self, widths: list[int], config: FusionSettings) -> None:
        super().__init__()
        self.heads = config.heads
        self.query = nn.ModuleList(nn.Linear(own, config.width) for own in widths)
        self.key_value = nn.ModuleList(nn.Linear(own, 2 * config.width) for own in widths)

    def forward(self, tokens: list[Tensor], masks: list[Tensor]) -> list[Tensor]:
        memories = [key_value(own) for key_value, own in zip(self.key_value, tokens, strict=True)]
        found = [attend(self.query[own](state), memories, masks, own, self.heads) for own, state in enumerate(tokens)]
        return [torch.cat([own, seen * any_other], dim=2) for own, (seen, any_other) in zip(tokens, found, strict=True)]


def fusion_blocks(widths: list[int], config: FusionSettings) -> tuple[nn.ModuleList, list[int]]:
    """The blocks, and the modalities' widths after them."""
    if len(widths) < 2 or config.kind == "concatenation":
        return nn.ModuleList(), widths
    if config.kind == "hierarchical":
        return nn.ModuleList([Hierarchical(widths, config)]), [own + config.width for own in widths]
    return nn.ModuleList(CrossAttention(widths, config) for _ in range(config.blocks)), widths
