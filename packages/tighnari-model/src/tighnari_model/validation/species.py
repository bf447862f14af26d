"""Each species' held-out scores, whether they can be relied on, and the threshold of its range."""

import geolabel
import numpy as np
import polars as pl
import torch
from geolabel.support.parallel import slices

from tighnari_model import geography
from tighnari_model.data.features import Features
from tighnari_model.ensemble import Ensemble, suitability
from tighnari_model.members.base import Sites
from tighnari_model.model_folder import ModelFolder, Outlook
from tighnari_model.validation.tuning import Tuned

LEAST_PRESENCES, LEAST_BLOCKS = 10, 3
_PRESENCES_SAMPLED = 30
_MOST_CELLS = 20_000_000


def species_scores(folder: ModelFolder, tuned: Tuned) -> pl.DataFrame:
    """geolabel's scores, with `species`, `surveys` and `reliable`."""
    present = tuned.present.numpy() > 0
    scores = geolabel.species_scores(tuned.values.numpy(), present)
    row, species = np.nonzero(present)

    def count_distinct(group: np.ndarray) -> pl.Series:
        return pl.Series(np.bincount(np.unique([species, group[row]], axis=1)[0], minlength=present.shape[1]))

    blocks = count_distinct(geography.blocks(tuned.places, folder.manifest["folds"]["block_km"]))
    folds = count_distinct(tuned.places["fold"].to_numpy())
    # Presences in one block are not independent, so the standard error is that of one presence in each.
    error = pl.col("auc_se") * (pl.col("presences") / pl.col("blocks")).sqrt()
    enough = (pl.col("presences") >= LEAST_PRESENCES) & (pl.col("blocks") >= LEAST_BLOCKS)
    # A species that lies in one fold alone was unknown to the model that scored it there.
    learnt = (pl.col("surveys") > pl.col("presences")) | (folds > 1)
    return (
        scores.with_columns(
            species=pl.Series(folder.vocabulary),
            surveys=np.bincount(folder.labels.columns, minlength=present.shape[1]),
            blocks=blocks,
        )
        .with_columns(pl.when(learnt).then(pl.col("auc", "tss", "boyce")))
        .with_columns(reliable=(enough & (pl.col("auc") - 1.96 * error > 0.5)).fill_null(False))
    )


def with_thresholds(
    scores: pl.DataFrame, folder: ModelFolder, features: Features, ensemble: Ensemble, outlook: Outlook
) -> pl.DataFrame:
    """Settle `threshold`, and add `typical`, the finished model's median value at a species' own surveys.

    A reliable species keeps the threshold of its greatest held-out TSS. For any other that is noise, and its range
    is drawn to hold nine in ten of its surveys.
    """
    faded = ensemble.intensity is not None
    wanted = np.flatnonzero(~scores["reliable"].to_numpy() | faded)
    own = _values_at_presences(folder, features, ensemble, outlook, wanted)
    summary = own.group_by("position").agg(typical=pl.col("value").median(), low=pl.col("value").quantile(0.1, "lower"))
    scores = scores.with_row_index("position").join(summary, "position", "left", maintain_order="left")
    typical = scores["typical"].fill_null(1).clip(1e-9).to_numpy()
    thresholds = scores.select(pl.when("reliable").then("threshold").otherwise("low").fill_null(0.5)).to_numpy()[:, 0]
    if faded:
        thresholds = suitability(torch.tensor(thresholds), typical).numpy()
    return scores.drop("position", "low").with_columns(threshold=thresholds.clip(1e-4), typical=typical)


def _values_at_presences(
    folder: ModelFolder, features: Features, ensemble: Ensemble, outlook: Outlook, wanted: np.ndarray
) -> pl.DataFrame:
    """Rows of a species' `position` and its `value` at one of its surveys, for a sample of each species' surveys."""
    labels, species = folder.labels, len(folder.vocabulary)
    owner, columns, _ = labels.entries(np.arange(len(labels.offsets) - 1))
    pairs = pl.DataFrame({"row": owner, "position": columns.astype(np.uint32)})
    pairs = pairs.filter(pl.col("position").is_in(wanted.tolist())).sample(fraction=1, shuffle=True, seed=0)
    most = int(np.clip(_MOST_CELLS // (species * max(len(wanted), 1)), 1, _PRESENCES_SAMPLED))
    pairs = pairs.group_by("position").head(most).sort("row")
    rows, at = np.unique(pairs["row"].to_numpy(), return_inverse=True)

    places = folder.places(rows)
    sites = Sites(pl.DataFrame(places), features.take(rows), geography.plots_of(folder, None), folder)
    sites = sites if outlook == "surveyed" else sites.unplaced()
    values = np.zeros(pairs.height, np.float32)
    for part in slices(len(rows), (4 << 20) // species + 1) if len(rows) else []:
        own = (at >= part.start) & (at < part.stop)
        found = ensemble.values(sites, np.arange(part.start, part.stop)).cpu().numpy()
        values[own] = found[at[own] - part.start, pairs["position"].to_numpy()[own]]
    return pairs.with_columns(value=values)
