"""Response curves: how each species' value changes along one predictor, on average over the others."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tighnari_model.data.features import Features
from tighnari_model.data.store import Store
from tighnari_model.data.tables import thin
from tighnari_model.hardware import side_by_side
from tighnari_model.model import Model

_STEPS, _MOST_CLASSES = 25, 60
_ROWS, _MOST_PREDICTIONS = 200, 60_000
_CORRELATED = 0.7


def responses(model: Model) -> Iterator[tuple[str, list, np.ndarray]]:
    """For each predictor: its name, values over its observed range, and the partial dependence (value, species).

    The answer is from the environment alone. Images and cubes count only through their summary statistics.
    """
    schema, ensemble = model.folder.schema, model.ensemble("environment")
    others = _other_rows(model)

    def respond(name: str) -> tuple[str, list, np.ndarray]:
        if name in schema.categories:
            shown: list = schema.categories[name][:_MOST_CLASSES]
            steps = np.arange(len(shown))
        else:
            steps = np.unique(np.linspace(*plausible_range(model, name), _STEPS).astype(np.float32))
            shown = steps.tolist()
        features = others.take(np.tile(np.arange(len(others)), len(steps)))
        features.table[:, schema.columns.index(name)] = np.repeat(steps, len(others))
        sites = model.sites(_nowhere(len(features)), features, "environment")
        values = [answer.values for answer in model.answers(ensemble, sites, lists=False)]
        return name, shown, np.vstack(values).reshape(len(steps), len(others), -1).mean(axis=1)

    observed = model.folder.manifest["seen"]["quantiles"]
    names = [name for name in schema.columns if name in observed or schema.categories.get(name)]
    return side_by_side(respond, names, "Drawing curves", alone=not model.hardware.cpu)


def plausible_range(model: Model, name: str) -> tuple[float, float]:
    """The range seen in training, without wild outliers such as unmasked no-data values."""
    least, low, *_, high, most = model.folder.manifest["seen"]["quantiles"][name]
    reach = 3 * (high - low) or np.inf
    return max(least, low - reach), min(most, high + reach)


def _nowhere(count: int) -> pl.DataFrame:
    return pl.DataFrame({"survey_id": np.arange(count), "lon": 0.0, "lat": 0.0})


def _other_rows(model: Model) -> Features:
    """Training surveys or, for an exported model, which keeps none, one site of medians."""
    schema = model.folder.schema
    count = 1
    if model.reference is not None:
        most = int(np.clip(_MOST_PREDICTIONS // (_STEPS * max(len(schema.columns), 1)), 30, _ROWS))
        rows = thin(np.arange(min(len(model.folder.lead), len(model.reference.table))), most)
        count = len(rows)
    features = Features.of(Store([]), {"sites": _nowhere(count).to_arrow()}, schema)
    if model.reference is not None:
        features.table[:] = model.reference.table[rows]
    for name, quantiles in model.folder.manifest["seen"]["quantiles"].items() if model.reference is None else ():
        features.table[:, schema.numeric.index(name)] = np.median(quantiles)
    return features


def correlated_pairs(model: Model) -> list[tuple[str, str, float]]:
    """Numeric predictors whose ranks agree strongly at the training surveys, strongest first."""
    names = model.folder.schema.numeric
    if model.reference is None or len(names) < 2:
        return []
    ranks = pl.DataFrame(model.reference.table[:, : len(names)], orient="row").fill_nan(None).select(pl.all().rank())
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.triu(np.corrcoef(ranks.fill_null(strategy="mean").to_numpy().T), 1)
    pairs = [(names[a], names[b], float(correlation[a, b])) for a, b in np.argwhere(abs(correlation) >= _CORRELATED)]
    return sorted(pairs, key=lambda pair: -abs(pair[2]))
