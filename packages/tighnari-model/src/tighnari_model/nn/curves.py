"""Smooth response curves, like Maxent's: a regularised logistic regression for each species, all fitted at once."""

from dataclasses import dataclass, fields
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from geolabel.support.parallel import slices
from torch import Tensor

from tighnari_model.data.schema import Schema
from tighnari_model.nn.regression import regress
from tighnari_model.tensor_files import load_tensors, save_tensors

_HINGES = 5
_BEND_SCALE = 0.5
_PRODUCT_SCALE = 0.5
_MOST_COLUMNS_FOR_PRODUCTS = 12
_LEAST_PRESENCES = 3
MOST_ROWS = 20_000
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Terms:
    """The terms of the regression: a line, a parabola and bends for each numeric column, a flag for each class and,
    if the columns are few, their products. A gap counts as the mean of each term."""

    limits: Tensor
    """(2, numeric): the range seen in training, without wild outliers."""
    centre: Tensor
    spread: Tensor
    knots: Tensor
    """(numeric, hinges)"""
    means: Tensor
    """(numeric, 2 + hinges)"""
    unmix: Tensor
    """(numeric, 2 + hinges, 2 + hinges): takes the line out of the parabola, and both out of the bends."""
    pairs: Tensor
    """(2, products)"""
    classes: Tensor
    """(2, flags): each flag's column and class."""

    @classmethod
    def fit(cls, table: Tensor, schema: Schema) -> "Terms":
        count = len(schema.numeric)
        numbers = table[:, :count].double()
        least, low, high, most = _quantiles(numbers, torch.tensor([0, 0.02, 0.98, 1]))
        reach = torch.where(high > low, 2 * (high - low), torch.inf)
        limits = torch.stack([least.maximum(low - reach), most.minimum(high + reach)])
        numbers = numbers.clamp(*limits)
        centre = numbers.nanmean(dim=0).nan_to_num()
        spread = (numbers - centre).square().nanmean(dim=0).sqrt().nan_to_num()
        spread = torch.where(spread > 0, spread, 1)

        standard = (numbers - centre) / spread
        knots = _quantiles(standard, torch.linspace(0.05, 0.95, _HINGES)).T
        shapes = _shapes(standard.T, knots)
        means = shapes.nanmean(dim=2).nan_to_num()
        unmix = _unmixing((shapes - means[..., None]).nan_to_num())

        pairs = list(combinations(range(count), 2)) if count <= _MOST_COLUMNS_FOR_PRODUCTS else []
        levels = enumerate(schema.categories.values(), start=count)
        classes = [(column, number) for column, names in levels for number in range(len(names))]
        floats = (own.float() for own in (limits, centre, spread, knots, means, unmix))
        return cls(*floats, *(torch.tensor(own, dtype=torch.long).view(-1, 2).T for own in (pairs, classes)))

    def __call__(self, table: Tensor, beyond: float = 0.0) -> Tensor:
        """(row, term). Values are held within the limits, or `beyond` them by so many times their range."""
        low, high = self.limits
        numbers = table[:, : len(low)].clamp(low - beyond * (high - low), high + beyond * (high - low))
        standard = ((numbers - self.centre) / self.spread).T.contiguous()  # long rows are quicker to work on
        shapes = _shapes(standard, self.knots).sub_(self.means[..., None]).nan_to_num_()
        curves = (self.unmix.mT @ shapes).flatten(0, 1)
        products = (standard[self.pairs[0]] * standard[self.pairs[1]]).nan_to_num_() * _PRODUCT_SCALE
        return torch.cat([curves, products, table.T[self.classes[0]] == self.classes[1, :, None]]).T

    def is_beyond(self, table: Tensor) -> Tensor:
        """A mask of the rows that have a value outside the limits."""
        numbers = table[:, : len(self.centre)]
        return ((numbers < self.limits[0]) | (numbers > self.limits[1])).any(dim=1)

    def groups(self) -> Tensor:
        """Each term's group, which is kept or dropped as one: a column's terms, or a single product."""
        numeric, products = len(self.centre), self.pairs.shape[1]
        curves = torch.arange(numeric).repeat_interleave(2 + _HINGES)
        return torch.cat([curves, numeric + torch.arange(products), products + self.classes[0]])


def _quantiles(values: Tensor, shares: Tensor) -> Tensor:
    if not values.shape[1]:
        return values.new_zeros(len(shares), 0)
    return values.nanquantile(shares.double(), dim=0).nan_to_num()


def _shapes(standard: Tensor, knots: Tensor) -> Tensor:
    """(numeric, row) -> (numeric, 2 + hinges, row)"""
    values = standard[:, None]
    return torch.cat([values, values.square(), (values - knots[..., None]).clamp_(min=0)], dim=1)


def _unmixing(shapes: Tensor) -> Tensor:
    """Gram-Schmidt on the line and the parabola. The bends keep their proportions, so fine ones cost more."""
    covariance = shapes @ shapes.mT / shapes.shape[2]
    unmix = torch.eye(shapes.shape[1], dtype=shapes.dtype).repeat(len(shapes), 1, 1)
    for term in (0, 1):
        own = unmix[:, :, [term]]
        variance = own.mT @ covariance @ own
        own = own * torch.where(variance > 1e-6, variance.rsqrt(), 0)
        unmix[:, :, [term]] = own
        unmix[:, :, term + 1 :] -= own @ (own.mT @ covariance @ unmix[:, :, term + 1 :])
    bends = unmix[:, :, 2:]
    variance = (bends * (covariance @ bends)).sum(dim=(1, 2), keepdim=True)
    bends *= torch.where(variance > 1e-6, _BEND_SCALE * variance.rsqrt(), 0)
    return unmix


@dataclass(frozen=True)
class Curves:
    terms: Terms
    weights: Tensor
    """(term, species)"""
    bias: Tensor

    @classmethod
    def fit(cls, table: np.ndarray, present: np.ndarray, schema: Schema, *, sparsity: float = 1.0) -> "Curves":
        """The curves for rows of `Features.table` and a 0/1 matrix (row, species). Less `sparsity` keeps more terms."""
        rows, labels = torch.from_numpy(table), torch.from_numpy(present)
        terms = Terms.fit(rows, schema)
        weights, bias = regress(
            terms(rows), labels, least_presences=_LEAST_PRESENCES, groups=terms.groups(), sparsity=sparsity
        )
        return cls(terms, weights, bias)

    def logits(self, table: np.ndarray, species: Tensor | None = None) -> Tensor:
        """Beyond the range seen in training, a curve goes on falling, but never rises."""
        weights, bias = (self.weights, self.bias) if species is None else (self.weights[:, species], self.bias[species])
        logits = torch.empty(len(table), len(bias))
        for part in slices(len(table), _ROWS_AT_ONCE):
            rows = torch.from_numpy(table[part])
            own = torch.addmm(bias, self.terms(rows), weights, out=logits[part])
            beyond = self.terms.is_beyond(rows)
            if beyond.any():
                own[beyond] = own[beyond].minimum(torch.addmm(bias, self.terms(rows[beyond], beyond=1.0), weights))
        return logits


def save_curves(path: Path, several: list[Curves]) -> None:
    tensors: dict[str, Tensor] = {}
    for number, curves in enumerate(several):
        named = vars(curves.terms) | {"weights": curves.weights, "bias": curves.bias}
        tensors |= {f"{number}/{name}": tensor for name, tensor in named.items()}
    save_tensors(path, tensors, {"count": str(len(several))})


def load_curves(path: Path) -> list[Curves]:
    saved, notes = load_tensors(path)
    several = []
    for number in range(int(notes["count"])):
        terms = Terms(**{field.name: saved[f"{number}/{field.name}"] for field in fields(Terms)})
        several.append(Curves(terms, saved[f"{number}/weights"], saved[f"{number}/bias"]))
    return several
