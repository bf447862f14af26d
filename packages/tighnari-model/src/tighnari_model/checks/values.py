"""Whether the predictors at new sites are those that a model learnt from, or another time's, or in other units."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from geolabel.support.errors import InputError

from tighnari_model.data.features import Features
from tighnari_model.data.tables import thin

log = logging.getLogger(__name__)
_ALWAYS = 0.95
_LEAST_PAIRS, _LEAST_IN_A_DIRECTION = 20, 3
_CONSISTENT = 0.85
_OTHER_UNITS = 4  # no climate makes values so many times as large
_KELVIN = 200
_OF_THE_VISIT = {"year", "month", "day", "dayofyear", "areainm2", "geouncertaintyinm", "uncertainty_m"}


def describe_inputs(features: Features) -> dict[str, Any]:
    """What the checks need of the training surveys: each input's `coverage`, and each number's `quantiles`."""
    schema, table = features.schema, features.named[thin(np.arange(len(features)), 200_000)]
    coverage = dict(zip(schema.columns, np.isfinite(table).mean(axis=0).tolist(), strict=True))
    coverage |= {name: float(array.present.mean()) for name, array in features.arrays.items()}
    quantiles = {
        name: np.quantile(column[np.isfinite(column)], np.linspace(0, 1, 21)).tolist()
        for name, column in zip(schema.numeric, table.T, strict=False)
        if coverage[name]
    }
    return {"coverage": coverage, "quantiles": quantiles}


def _refuse(name: str, fault: str) -> NoReturn:
    raise InputError(f"{name} {fault}. Correct it or, if it is right as it is, pass --trust {name}")


def check_present(features: Features, seen: dict[str, Any], trust: Collection[str]) -> None:
    """Refuse an input that training nearly always had, and that no site has."""
    has = dict(zip(features.schema.columns, np.isfinite(features.named).any(axis=0), strict=True))
    has |= {name: array.present.any() for name, array in features.arrays.items()}
    for name in [name for name in has if not has[name]]:
        if seen["coverage"].get(name, 1) >= _ALWAYS and name not in trust:
            _refuse(name, "was there in training, but is missing at every site, or is given under other survey ids")
        log.info(f"No site has {name}, so they are predicted without it.")


def check_classes(features: Features, trust: Collection[str]) -> None:
    """Refuse a column of which training saw no class."""
    for name, unseen in features.unseen_classes().items():
        known = np.isfinite(features.named[:, features.schema.columns.index(name)]).sum()
        # A survey's country is often new. Any other column that has only new classes has another legend.
        if unseen == known >= _LEAST_PAIRS and name not in ("country", "region", *trust):
            _refuse(name, f"has none of the classes seen in training, such as {features.schema.categories[name][:3]}")


@dataclass(frozen=True)
class Pairs:
    """A column at training surveys (`then`), and at the same or the nearest places (`now`).

    `step` is the way from one to the other, in degrees east and north.
    """

    then: np.ndarray
    now: np.ndarray
    step: np.ndarray

    def known(self) -> Pairs | None:
        """The pairs that have both values, if they speak of the same places.

        They must coincide, or else lie in every direction, since a gradient changes values along any one.
        """
        both = np.isfinite(self.then) & np.isfinite(self.now)
        pairs = Pairs(self.then[both], self.now[both], self.step[both])
        coincide = both.sum() >= _LEAST_IN_A_DIRECTION and not pairs.step.any()
        surround = both.sum() >= _LEAST_PAIRS and all(own.sum() >= _LEAST_IN_A_DIRECTION for own in pairs.directions)
        return pairs if coincide or surround else None

    @property
    def directions(self) -> list[np.ndarray]:
        """Masks of the steps that do not go west, east, south and north."""
        return [sign * axis >= 0 for axis in self.step.T for sign in (1, -1)]

    @property
    def shift(self) -> float:
        return float(np.median(self.now - self.then))

    def differ_consistently(self) -> bool:
        same_way = np.sign(self.now - self.then) == np.sign(self.shift)
        matters = abs(self.shift) > 0.01 * _spread(self.then)
        return matters and same_way.mean() >= _CONSISTENT and all(same_way[own].mean() > 0.7 for own in self.directions)

    def other_units(self) -> bool:
        """Whether values are scaled, in kelvin or in Fahrenheit, or the reverse."""
        for small, large in (self.then, self.now), (self.now, self.then):
            nonzero = (small != 0) & (large != 0)
            larger = nonzero.any() and (abs(large) >= _OTHER_UNITS * abs(small))[nonzero].mean() >= 0.75
            stretch = _spread(large) / max(_spread(small), 1e-30)
            if larger and (stretch >= _OTHER_UNITS or abs(self.shift) > _KELVIN):
                return True
            if 1.5 < stretch < 2.2 and np.median(abs(large - (1.8 * small + 32))) < abs(self.shift) / 5:
                return True
        return False


def _spread(values: np.ndarray) -> float:
    low, high = np.quantile(values, [0.1, 0.9])
    return float(high - low)


def _span(values: np.ndarray) -> str:
    return "{:.4g} to {:.4g}".format(*np.quantile(values, [0.05, 0.95]))


def find_changes(
    features: Features, pairs: dict[str, Pairs], seen: dict[str, Any], trust: Collection[str]
) -> dict[str, float]:
    """The columns that differ consistently at the same places, and by how much. Other units are refused."""
    changes = {}
    for name, column in zip(features.schema.numeric, features.named.T, strict=False):
        now, own = column[np.isfinite(column)], pairs[name].known() if name in pairs else None
        if name not in seen["quantiles"] or not len(now) or name.casefold() in _OF_THE_VISIT:
            continue
        then = np.array(seen["quantiles"][name])
        if name not in trust and own is not None and own.other_units():
            _refuse(name, f"is {_span(own.now)} where it was {_span(own.then)} in training: it must be in other units")
        if name not in trust and own is None and _far_outside(now, then):
            _refuse(name, f"is {_span(now)}, but was {_span(then)} in training: it is probably in other units")
        if own is not None and own.differ_consistently():
            changes[name] = own.shift
    return changes


def _far_outside(now: np.ndarray, then: np.ndarray) -> bool:
    """Without shared places: whether most values lie outside the training range, and are of another size."""
    smaller, larger = sorted(float(np.quantile(abs(own), 0.9)) for own in (now, then))
    outside = (now < then.min()) | (now > then.max())
    return outside.mean() > 0.5 and larger > _OTHER_UNITS * smaller
