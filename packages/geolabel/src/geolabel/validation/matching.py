"""Sizing blocks so that validation is as hard as prediction, by the criterion of kNNDM (Linnenbrink et al. 2024)."""

from collections.abc import Callable

import numpy as np
lazy from scipy.spatial import KDTree

from geolabel import earth
from geolabel.support.errors import InputError
from geolabel.support.parallel import report_progress

_SAMPLE = 5000
_MOST_SIZES = 20
Dealt = tuple[np.ndarray, np.ndarray]
"""Each survey's fold, and a mask (survey, fold) of the buffers that it lies in."""


class Distances:
    """How far from the training surveys the sites lie, and how far held-out surveys do. Large sets are sampled."""

    def __init__(self, surveys: np.ndarray, sites: np.ndarray) -> None:
        rng = np.random.default_rng(0)
        self.points = surveys
        self.sample = np.sort(rng.permutation(len(surveys))[:_SAMPLE])
        self.places, self.place_of = np.unique(surveys, axis=0, return_inverse=True)  # a stack would be one huge leaf
        self.sites_km = _nearest_km(self.places, sites[rng.permutation(len(sites))[:_SAMPLE]])

    def held_out_km(self, fold: np.ndarray, buffered: np.ndarray) -> np.ndarray | None:
        """From each survey to the nearest that trains while it is held out. None if some fold has none."""
        parts = []
        for held_out in np.unique(fold):
            trains = np.zeros(len(self.places), bool)
            trains[self.place_of[(fold != held_out) & ~buffered[:, held_out]]] = True
            if not trains.any():
                return None
            parts.append(_nearest_km(self.places[trains], self.points[self.sample[fold[self.sample] == held_out]]))
        return np.concatenate(parts)

    def best_block_km(self, deal: Callable[[float], Dealt | None], smallest_km: float) -> float:
        """The size whose held-out distances are nearest the sites', among those that give folds of like size.

        Sizes double until held-out surveys lie too far, and then those beside the best are tried.
        """
        misfits: dict[float, float] = {}

        def attempt(size_km: float) -> np.ndarray | None:
            """The held-out distances, or None if blocks of this size give no folds to train and test on."""
            size_km = max(float(f"{size_km:.2g}"), smallest_km)
            report_progress("Sizing blocks", min(len(misfits), _MOST_SIZES - 1), _MOST_SIZES)
            dealt = deal(size_km)
            if dealt is None or (km := self.held_out_km(*dealt)) is None:
                return None
            misfits[size_km] = wasserstein(km, self.sites_km) if _balanced(*dealt) else np.inf
            return km

        def best() -> float:
            return min(sorted(misfits), key=misfits.__getitem__)

        size_km = smallest_km
        while (km := attempt(size_km)) is not None:
            if km.mean() - self.sites_km.mean() >= misfits[best()]:  # no misfit is less than this difference
                break
            size_km *= 2
        if not misfits:
            raise InputError(
                f"blocks of {smallest_km:g} km or more leave some fold empty, or with nothing to train on: "
                "use fewer --folds, or lower --min-block-km or --buffer-km"
            )
        for size_km in best() * np.array([0.7, 0.85, 1.2, 1.4]):
            attempt(size_km)
        report_progress("Sizing blocks", _MOST_SIZES, _MOST_SIZES)
        return best()


def _balanced(fold: np.ndarray, buffered: np.ndarray) -> bool:
    """Whether each fold has a quarter of an even share, and none has over half the surveys (of two folds, 75%)."""
    shares, even = np.bincount(fold) / len(fold), 1 / buffered.shape[1]
    return bool(shares.min() >= even / 4 and shares.max() <= max(0.5, 1.5 * even))


def wasserstein(a: np.ndarray, b: np.ndarray) -> float:
    """The area between two samples' cumulative distributions."""
    edges = np.sort(np.concatenate([a, b]))
    below_a, below_b = (np.searchsorted(np.sort(part), edges[:-1], "right") / len(part) for part in (a, b))
    return float((np.abs(below_a - below_b) * np.diff(edges)).sum())


def _nearest_km(surveys: np.ndarray, sites: np.ndarray) -> np.ndarray:
    _, nearest = KDTree(surveys, leafsize=64, balanced_tree=False).query(sites)
    return earth.distance_km(sites, surveys[nearest])
