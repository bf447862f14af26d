"""The page of importances and response curves."""

from pathlib import Path

import numpy as np
import polars as pl
from geolabel.support import html

from tighnari_model.model import Model
from tighnari_model.reporting.browser import browser
from tighnari_model.reporting.small_charts import importance_bars, response_curve

_CURVES_IN_ALL, _MOST_CURVES, _MOST_PAIRS = 10_000, 12, 40


def write_explain_page(
    path: Path,
    model: Model,
    importance: pl.DataFrame,
    overall: pl.DataFrame,
    curves: list[tuple[str, list, np.ndarray]],
    correlated: list[tuple[str, str, float]],
) -> None:
    scores = model.scores(model.folder.usual_outlook)
    assert scores is not None
    quantiles, by_species = model.folder.manifest["seen"]["quantiles"], importance.partition_by("species", as_dict=True)
    most = int(np.clip(_CURVES_IN_ALL // scores.height, 2, _MOST_CURVES))
    panels = []
    for number, species in enumerate(model.vocabulary):
        own = dict(by_species[species,].select("predictor", "importance").rows())
        shown = sorted(curves, key=lambda curve: (-(own[curve[0]] or 0), -np.ptp(curve[2][:, number])))[:most]
        top = min(1.05 * max((float(heights[:, number].max()) for _, _, heights in shown), default=1), 1) or 1
        drawn = [
            response_curve(name, values, heights[:, number], top, quantiles.get(name))
            for name, values, heights in shown
        ]
        panels.append(f'{importance_bars(list(own.items()))}<div class="figures">{"".join(drawn)}</div>')

    others = "on average over training surveys" if model.reference else "with the others at their medians"
    sections = [
        html.section(
            "Species",
            f"A curve shows the {model.value_name} along one predictor's observed range, {others}, from the "
            "environment alone. Its ticks mark every twentieth of the surveys: trust it where they are dense.",
        ),
        browser(scores, panels, ["surveys", "auc"]),
        html.section("All these species", "The mean importance.", importance_bars(overall.rows(), 25)),
        _correlations(correlated) if model.reference else "",
    ]
    html.write(path, "Which predictors matter, and how", sections)


def _correlations(pairs: list[tuple[str, str, float]]) -> str:
    if not pairs:
        return html.section("Correlated predictors", "No two have a rank correlation of 0.7 or more, either way.")
    explanation = (
        f"{len(pairs):,} pairs have a rank correlation of 0.7 or more, either way. A model can use either of a pair, "
        "so their importance is shared, and a curve that moves one alone shows combinations that may not exist."
    )
    rows = [(first, second, f"{value:+.2f}") for first, second, value in pairs[:_MOST_PAIRS]]
    return html.section("Correlated predictors", explanation, html.table(["predictor", "with", "correlation"], rows))
