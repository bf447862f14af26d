"""Where anything at all is recorded, against background sites.

The members learn which species a record is likely to be. That contrast shares the observers' bias, but it is silent
on places where nobody recorded anything. The intensity of all records together fades every species out there. With
one species, it is the whole model.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import torch
from torch import Tensor

from tighnari_model import geography
from tighnari_model.data.features import Features
from tighnari_model.data.tables import thin
from tighnari_model.model_folder import ModelFolder
from tighnari_model.nn.curves import MOST_ROWS, Curves, load_curves, save_curves

FEW_SPECIES = 4
"""The records of so many species, or fewer, cannot tell places apart by themselves."""
_LOWEST_CAP, _SPOT_KM = 0.05, 10.0
_SPARSITY = 0.1  # a predictor that adds little among the records may be all that rules out a distant place


def effective_species(frequencies: np.ndarray) -> float:
    """How many equally common species would be as diverse: the exponential of Shannon's entropy."""
    shares = frequencies[frequencies > 0] / frequencies.sum()
    return float(np.exp(-(shares * np.log(shares)).sum()))


@dataclass(frozen=True)
class Intensity:
    curves: list[Curves]
    """One for each fold. Each one's logit is 0 where fading starts."""

    @classmethod
    def fit(cls, folder: ModelFolder, features: Features) -> Intensity:
        """The more species there are, the more their total tells of observers, so the less of it is kept."""
        diversity = effective_species(folder.lead_labels.frequencies(len(folder.vocabulary)))
        faded_share = float(np.clip((FEW_SPECIES / diversity) ** 4, _LOWEST_CAP, 1))
        # A crowd of records around a town tells of observers, so each spot counts once.
        spot_km = min(_SPOT_KM, folder.manifest["folds"]["block_km"] / 3)
        spots = geography.blocks(pl.DataFrame(folder.lead.select(["lon", "lat"])), spot_km)
        fitted = []
        for fold in range(folder.config.geography.folds):
            records, background = (
                folder.training_rows("po", fold),
                thin(folder.training_rows("background", fold), MOST_ROWS),
            )
            records = thin(records[np.unique(spots[records], return_index=True)[1]], MOST_ROWS)
            rows = np.concatenate([records, background])
            recorded = (np.arange(len(rows)) < len(records)).astype(np.float32)
            curves = Curves.fit(features.table[rows], recorded[:, None], folder.schema, sparsity=_SPARSITY)
            cap = curves.logits(features.table[records]).quantile(faded_share)
            fitted.append(replace(curves, bias=curves.bias - cap))
        return cls(fitted)

    def fade(self, features: Features, rows: np.ndarray) -> Tensor:
        """A factor from 0 to 1 for each row, of shape (rows, 1)."""
        logits = torch.stack([curves.logits(features.table[rows]) for curves in self.curves])
        return logits.mean(dim=0).clamp(max=0).exp()

    def of_fold(self, fold: int) -> Intensity:
        return Intensity([self.curves[fold]])

    def save(self, folder: ModelFolder) -> None:
        save_curves(folder.path / "intensity.safetensors", self.curves)

    @classmethod
    def load(cls, folder: ModelFolder) -> Intensity | None:
        """None for a model that was trained without background."""
        return cls(load_curves(folder.path / "intensity.safetensors")) if folder.has("background") else None
