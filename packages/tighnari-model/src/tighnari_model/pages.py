"""Learning curves, and the page that ends a run."""

from pathlib import Path
from typing import Any

import geolabel
import numpy as np
import polars as pl
from geolabel.nearby.partition import is_near
from geolabel.reporting import maps
from geolabel.support import html
from geolabel.support.files import whole
from geolabel.validation.scores import Scores, mean_by_side
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from tighnari_model.model_folder import ModelFolder
from tighnari_model.training.stages import read_metrics

TITLES = {
    "commonest": "commonest species",
    "near": "near expert",
    "far": "far expert",
    "trees": "trees",
    "pa-vote": "PA neighbours",
    "po-vote": "PO neighbours",
    "mixture": "mixture",
}


def _learning_curves(model: ModelFolder) -> Any:
    axes = html.chart("Learning curves", "epoch", "loss per survey")
    networks: dict[tuple[str, ...], list[dict[str, str]]] = {}
    for row in read_metrics(model):
        networks.setdefault(tuple(row["stage"].split("-")[:2]), []).append(row)
    for (expert, fold), rows in networks.items():
        for loss, style in (("training", ":"), ("validation", "-")):
            values = [float(row[f"{loss}_loss"]) for row in rows]
            label = f"{expert} expert, {loss}" if fold == "0" else None
            axes.plot(
                range(1, len(rows) + 1),
                values,
                style,
                marker=".",
                markersize=3,
                color=html.COLOURS[expert == "far"],
                label=label,
            )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    html.legend(axes)
    return axes


def draw_learning_curves(model: ModelFolder) -> None:
    """Plot metrics.csv beside it."""
    with whole(model.path / "learning-curves.png") as scratch:
        _learning_curves(model).figure.savefig(scratch, dpi=150)


def _by_distance(validation: pl.DataFrame, names: list[str], radius_km: float) -> Any:
    axes = html.chart("F1 against distance", "km to the nearest PA training survey", "mean F1")
    ordered = validation.sort("distance_km")
    groups = min(max(ordered.height // 60, 1), 10)
    means = ordered.group_by(group=pl.int_range(pl.len()) * groups // pl.len(), maintain_order=True).agg(
        pl.col("distance_km").median().clip(0.01), pl.col(names).mean()
    )
    colours = {"near": html.COLOURS[0], "far": html.COLOURS[1], "mixture": "black", "commonest": "#999999"}
    for name in filter(colours.__contains__, names):
        axes.plot(means["distance_km"], means[name], marker="o", markersize=4, color=colours[name], label=TITLES[name])
    axes.axvline(radius_km, color="#555555", linestyle=":")
    axes.set(xscale="log", ylim=(0, None))
    axes.set_xticks(
        [
            tick
            for tick in np.outer(10.0 ** np.arange(-2, 4), [1, 2, 5]).ravel()
            if axes.get_xlim()[0] <= tick <= axes.get_xlim()[1]
        ]
    )
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.minorticks_off()
    html.legend(axes)
    return axes


def f1_rows(scores: dict[str, Scores]) -> list[list[str]]:
    """Rows of a name and its F1 for all, near and far sites."""
    return [
        [TITLES[name], *("–" if value is None else f"{value:.3f}" for value in values.values())]
        for name, values in scores.items()
    ]


def write_report(model_dir: Path, sites: Path, path: Path, test: dict[str, Scores] | None = None) -> None:
    """The page for a model and its sites. `test` holds the scores on a simulated world's test sites."""
    model = ModelFolder.open(model_dir)
    validation, radius_km = (pl.read_parquet(model.path / "validation.parquet"), model.config.geography.radius_km)
    names, near = [name for name in TITLES if name in validation.columns], validation["distance_km"] <= radius_km
    scores = {name: mean_by_side(validation[name].to_numpy(), near.to_numpy()) for name in names}
    pa = geolabel.convert(model.surveys("pa"))
    split = geolabel.partition(sites, pa=pa, radius_km=radius_km)
    header = ["F1", "all", "near", "far"]
    sections = [
        html.section(
            "Test sites",
            "Simulated data: these figures say nothing of real surveys.",
            html.table(header, f1_rows(test)),
        )
        if test
        else "",
        html.section(
            "Validation",
            f"{validation.height:,} surveys in held-out blocks, {near.sum():,} of them within "
            f"{radius_km:g} km of a training survey. The decoding was tuned on them, which flatters it a little.",
            html.table(header, f1_rows(scores)),
        ),
        html.section(
            "Training",
            "One line for each network. The far expert's training loss jumps where it turns from PO to PA alone.",
            html.picture(_learning_curves(model), "Learning curves"),
            html.picture(_by_distance(validation, names, radius_km), "Validation F1 against distance"),
        ),
        html.section(
            "Sites",
            "The sites that were predicted, over the presence-absence (PA) surveys.",
            maps.near_and_far(pa.coordinates, split.coordinates, is_near(split.table), "Near and far sites"),
        ),
    ]
    html.write(path, "Tighnari run" + " on a simulated world" * bool(test), sections)
