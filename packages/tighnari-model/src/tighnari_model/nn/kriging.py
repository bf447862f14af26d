"""A kriged ordination: the main gradients among the surveys' species lists, interpolated over environment and space.

Each species then has a logistic regression on those gradients, so a rare one borrows from all that grow with it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from geolabel.support.parallel import slices
from torch import Tensor

from tighnari_model.data.tables import thin
from tighnari_model.hardware import tiles
from tighnari_model.nn.regression import regress

_GRADIENTS = 64
_NUGGET = 0.35
_ENVIRONMENT_RANGE = 3.0  # times the typical distance between two surveys
_PLACE_RANGE = 0.35
_METRIC_ROWS, _METRIC_GRADIENTS = 1500, 32
_PAIRS_AT_ONCE = 1 << 19


class Surveyed(NamedTuple):
    """A row for each survey: its predictors as normal scores, any flat coordinates, and 0 or 1 for each species."""

    environment: Tensor
    place: Tensor
    present: Tensor


@dataclass(frozen=True)
class Field:
    """The gradients, anywhere."""

    metric: Tensor
    """(column, axis): takes an environment to where distances are in units of the range."""
    place_scale: Tensor
    environments: Tensor
    """(survey, axis)"""
    places: Tensor
    pulls: Tensor
    """(survey, gradient): each survey's part in the interpolation."""

    def at(self, environment: Tensor, place: Tensor) -> Tensor:
        """(site, gradient)"""
        environment, place = environment @ self.metric, place * self.place_scale
        gradients = torch.empty(len(place), self.pulls.shape[1])
        for rows in slices(len(place), _PAIRS_AT_ONCE // len(self.places) + 1):
            gradients[rows] = _likeness(environment[rows], place[rows], self.environments, self.places) @ self.pulls
        return gradients


@dataclass(frozen=True)
class Ordination:
    """A field, and the surveys that it was fitted on."""

    field: Field
    left_out: Tensor
    """(survey, gradient): what the other surveys say of each, as that is all that a new site will have."""
    present: Tensor

    @classmethod
    def fit(cls, surveys: Surveyed) -> "Ordination":
        environment, place, present = surveys
        gradients = _gradients(present)
        place_scale = 1 / (_PLACE_RANGE * _typical_distance(place))
        places = place * place_scale
        few = thin(np.arange(len(present)), _METRIC_ROWS)
        metric = _learnt_metric(environment[few], places[few], gradients[few, :_METRIC_GRADIENTS])
        environments = environment @ metric

        inverse = torch.cholesky_inverse(_factor(environments, places))
        pulls = inverse @ gradients
        left_out = gradients - pulls / inverse.diagonal()[:, None]
        spread = _typical_distance(left_out) / 2**0.5
        return cls(Field(metric, place_scale, environments, places, pulls / spread), left_out / spread, present)


@dataclass(frozen=True)
class Kriging:
    field: Field
    weights: Tensor
    """(gradient, species)"""
    bias: Tensor

    @classmethod
    def fit(cls, ordination: Ordination, plots: Surveyed | None = None) -> "Kriging":
        """If the ordination is of records, `plots` join the regressions, and set the level of each species."""
        field, present = ordination.field, ordination.present
        if plots is None:
            return cls(field, *regress(ordination.left_out, present, least_presences=1))
        x = torch.vstack([ordination.left_out, field.at(plots.environment, plots.place)])
        is_plot = torch.arange(len(x))[:, None] >= len(present)
        weights, bias = regress(torch.hstack([x, is_plot]), torch.vstack([present, plots.present]), least_presences=1)
        return cls(field, weights[:-1], bias + weights[-1])

    def logits(self, environment: Tensor, place: Tensor, species: Tensor) -> Tensor:
        """(site, species)"""
        return self.bias[species].addmm(self.field.at(environment, place), self.weights[:, species])


def _gradients(present: Tensor) -> Tensor:
    """The leading components (survey, gradient), with common species and long lists toned down."""
    present = present[:, present.any(dim=0)]
    share, lengths = present.mean(dim=0), present.sum(dim=1, keepdim=True).clamp(min=1)
    toned = present * (share * (1 - share) + 1 / len(present)) ** -0.25 * lengths**-0.25
    toned -= toned.mean(dim=0)
    # Subspace iteration, since `torch.svd_lowrank` takes no generator.
    axes = torch.randn(toned.shape[1], _GRADIENTS + 8, generator=torch.Generator().manual_seed(0))
    for _ in range(4):
        axes = torch.linalg.qr(toned.T @ (toned @ axes)).Q
    directions, sizes, _ = torch.linalg.svd(toned @ axes, full_matrices=False)
    return (directions * sizes)[:, :_GRADIENTS]


def _typical_distance(points: Tensor) -> Tensor:
    return (2 * (points - points.mean(dim=0)).square().sum() / len(points)).sqrt().clamp(min=1e-6)


def _likeness(environment: Tensor, place: Tensor, environments: Tensor, places: Tensor) -> Tensor:
    """(site, survey). It falls exponentially with distance in the environment, and by up to half with that in space."""
    nearness = torch.cdist(place, places).neg_().exp_().add_(1).div_(2)
    return torch.cdist(environment, environments).neg_().exp_().mul_(nearness)


def _factor(environments: Tensor, places: Tensor) -> Tensor:
    """The Cholesky factor of the surveys' covariance."""
    covariance = torch.empty(len(places), len(places))
    for rows in tiles(covariance):
        covariance[rows] = _likeness(environments[rows], places[rows], environments, places)
    covariance.diagonal().add_(_NUGGET)
    return torch.linalg.cholesky(covariance)


def _learnt_metric(environment: Tensor, places: Tensor, gradients: Tensor) -> Tensor:
    """Stretch the directions along which a first fit changes most, after Radhakrishnan et al. (2024)."""
    points = (environment - environment.mean(dim=0)) / (_ENVIRONMENT_RANGE * _typical_distance(environment))
    pulls = torch.cholesky_solve(gradients, _factor(points, places))
    steepness = _likeness(points, places, points, places) / torch.cdist(points, points).clamp(min=1e-3)
    steepness.fill_diagonal_(0)
    products = torch.zeros(points.shape[1], points.shape[1])
    for pull in pulls.T:
        slopes = steepness @ (pull[:, None] * points) - (steepness @ pull)[:, None] * points
        products += slopes.T @ slopes
    sizes, axes = torch.linalg.eigh(products)
    metric = axes * sizes.clamp(min=0) ** 0.25
    return metric / (_ENVIRONMENT_RANGE * _typical_distance(environment @ metric))
