"""Statistics of images and cubes that a small model would need many surveys to learn."""

from itertools import combinations

import torch
from torch import Tensor

from tighnari_model.config import Modality

_PAIRED_CHANNELS = 6
_MOST_SEASONS, _MOST_YEARS = 12, 24


def summarise(values: Tensor, modality: Modality) -> Tensor:
    """(survey, channel, height, width) -> (survey, statistics)

    Each channel, and the normalised difference of each pair (as in NDVI), gives its level and spread. In a series
    they also give their profile along the shorter axis, usually the season, and channels along the longer.
    """
    channels = values.unbind(dim=1)
    differences = [(a - b) / (a.abs() + b.abs() + 1e-6) for a, b in combinations(channels[:_PAIRED_CHANNELS], 2)]
    layers = torch.stack([*channels, *differences], dim=1)
    level = layers.nanmean((2, 3))
    spread = (layers - level[..., None, None]).square().nanmean((2, 3)).sqrt()
    statistics = [level, spread]
    if modality == "series":
        seasons, years = (2, 3) if values.shape[2] <= values.shape[3] else (3, 2)
        statistics += _binned(layers.nanmedian(years).values, _MOST_SEASONS)
        statistics += _binned(values.nanmedian(seasons).values, _MOST_YEARS)
    return torch.cat(statistics, dim=1)


def _binned(profile: Tensor, most: int) -> list[Tensor]:
    return [part.nanmean(2) for part in profile.tensor_split(min(profile.shape[2], most), dim=2)]
