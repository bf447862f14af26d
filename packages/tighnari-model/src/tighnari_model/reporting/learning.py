"""Learning curves."""

from collections import defaultdict
from typing import Any

from geolabel.support import html
from geolabel.support.files import whole
from matplotlib.ticker import MaxNLocator

from tighnari_model.model_folder import ModelFolder
from tighnari_model.training.metrics import read_metrics

COLOURS = {"near": html.COLOURS[0], "far": html.COLOURS[1]}


def learning_curves(folder: ModelFolder) -> Any:
    """Axes with a training and a validation line for each network, through all its stages."""
    epochs_of = defaultdict(list)
    for row in read_metrics(folder.path):
        expert, fold, *_ = row["stage"].split("-")
        epochs_of[expert, fold].append(row)
    axes = html.chart("Learning curves", "epoch", "loss per survey")
    for (expert, fold), epochs in epochs_of.items():
        for loss, style in {"training": ".:", "validation": ".-"}.items():
            values = [float(row[f"{loss}_loss"] or "nan") for row in epochs]
            label = f"{expert} expert, {loss}" if fold == "0" else None
            axes.plot(range(1, len(values) + 1), values, style, markersize=3, color=COLOURS[expert], label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    html.legend(axes)
    return axes


def draw_learning_curves(folder: ModelFolder) -> None:
    """Plot metrics.csv beside it."""
    with whole(folder.path / "learning-curves.png") as scratch:
        learning_curves(folder).figure.savefig(scratch, dpi=150)
