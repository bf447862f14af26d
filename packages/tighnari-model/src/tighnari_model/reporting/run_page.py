"""The page that ends a run."""

from pathlib import Path
from typing import Any

import geolabel
import polars as pl
from geolabel.support import html
from matplotlib.ticker import LogLocator, StrMethodFormatter

from tighnari_model import geography
from tighnari_model.data.tables import read_table
from tighnari_model.members import titles_of
from tighnari_model.model_folder import ModelFolder
from tighnari_model.reporting.learning import COLOURS, learning_curves

Scores = dict[str, float | None]
"""F1 for all sites, the near and the far."""


def f1_rows(scores: dict[str, Scores], titles: dict[str, str]) -> list[list[str]]:
    """Rows of a title and its F1 for all, near and far sites."""
    return [
        [titles[name], *("–" if value is None else f"{value:.3f}" for value in values.values())]
        for name, values in scores.items()
    ]


def write_run_page(model: Path, sites: Path, path: Path, test: dict[str, Scores] | None = None) -> None:
    """The page for a model and its sites. `test` holds the scores on a simulated world's test sites."""
    folder = ModelFolder.open(model)
    radius_km, titles = folder.config.geography.radius_km, titles_of(folder)
    validation = pl.DataFrame(read_table(model / "validation.parquet"))
    near = validation["distance_km"].to_numpy() <= radius_km
    names = [name for name in titles if name in validation.columns]
    scores = {name: geolabel.mean_by_side(validation[name].to_numpy(), near) for name in names}
    pa, predicted = geolabel.convert(folder.surveys("pa")), geolabel.convert(sites)
    near_sites = geography.are_near(predicted.table, pa, radius_km)
    header = ["F1", "all", "near", "far"]
    sections = [
        html.section(
            "Validation",
            f"{validation.height:,} surveys in held-out blocks, {near.sum():,} of them within "
            f"{radius_km:g} km of a training survey. The model's own report, in its folder, has each species.",
            html.table(header, f1_rows(scores, titles)),
        ),
        html.section(
            "Training",
            "One line for each network. The far expert's training loss jumps where it turns from PO to PA alone.",
            html.picture(learning_curves(folder), "Learning curves"),
            html.picture(_by_distance(validation, titles, radius_km), "Validation F1 against distance"),
        ),
        html.section(
            "Sites",
            "The sites that were predicted, over the presence-absence (PA) surveys.",
            geolabel.near_and_far(pa.coordinates, predicted.coordinates, near_sites, "Near and far sites"),
        ),
    ]
    if test is None:
        html.write(path, "Tighnari run", sections)
    else:
        caution = "Simulated data: these figures say nothing of real surveys."
        first = html.section("Test sites", caution, html.table(header, f1_rows(test, titles)))
        html.write(path, "Tighnari run on a simulated world", [first, *sections])


def _by_distance(validation: pl.DataFrame, titles: dict[str, str], radius_km: float) -> Any:
    colours = {"commonest": "#999999", **COLOURS, "mixture": "black"}
    names = [name for name in colours if name in validation.columns]
    groups = min(max(validation.height // 60, 1), 10)
    group = pl.int_range(pl.len()) * groups // pl.len()
    means = (
        validation.sort("distance_km")
        .group_by(group=group, maintain_order=True)
        .agg(pl.col("distance_km").median().clip(0.01), pl.col(names).mean())
    )
    axes = html.chart("F1 against distance", "km to the nearest PA training survey", "mean F1")
    for name in names:
        axes.plot(means["distance_km"], means[name], marker="o", markersize=4, color=colours[name], label=titles[name])
    axes.axvline(radius_km, color="#555555", linestyle=":")
    axes.set(xscale="log", ylim=(0, None))
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=StrMethodFormatter("{x:g}"))
    axes.minorticks_off()
    html.legend(axes)
    return axes
