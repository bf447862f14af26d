"""Members and a decoder, at work on some sites."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tighnari_model.decoders.base import Decoder, Question
from tighnari_model.intensity import Intensity
from tighnari_model.members.base import Member, Sites


@dataclass(frozen=True)
class Ensemble:
    """With an `intensity`, values are suitability, and a list holds the species that are within their range."""

    members: dict[str, Member]
    decoder: Decoder
    intensity: Intensity | None = None
    typical: np.ndarray | None = None
    """With an intensity: each species' faded score at a typical record."""
    thresholds: np.ndarray | None = None
    only: str | None = None
    """A member to use alone."""

    def values(self, sites: Sites, rows: np.ndarray) -> Tensor:
        """Probabilities or suitabilities, of shape (rows, species)."""
        values = self.decoder.probabilities(self._question(sites, rows))
        if self.intensity is None:
            return values
        faded = values * self.intensity.fade(sites.features, rows).to(values.device)
        return faded if self.typical is None else suitability(faded, self.typical)

    def values_and_lists(self, sites: Sites, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """Those values, and the mask of the species to list."""
        if self.intensity is None:
            return self.decoder(self._question(sites, rows))
        values = self.values(sites, rows)
        return values, values >= values.new_tensor(self.thresholds)

    def _question(self, sites: Sites, rows: np.ndarray) -> Question:
        def scores(member: str, some: np.ndarray) -> Tensor:
            return self.members[member].score(sites, rows[some])

        return Question(scores, sites.distance_km[rows], self.only)

    def of_fold(self, fold: int) -> Ensemble:
        members = {name: member.of_fold(fold) for name, member in self.members.items()}
        return replace(self, members=members, intensity=self.intensity and self.intensity.of_fold(fold))


def suitability(faded: Tensor, typical: np.ndarray) -> Tensor:
    """Maxent's complementary log-log scale, on which a species' typical record has 0.63. It is on the CPU."""
    scaled = faded.cpu().numpy() / -typical.astype(np.float32)
    return torch.from_numpy(np.expm1(scaled, out=scaled)).neg_()  # torch's own takes twenty times as long
