"""Labels, spatial folds and baselines for species distribution models."""

from typing import TYPE_CHECKING

from geolabel.lazy import exports

if TYPE_CHECKING:
    from geolabel.aggregation import aggregate as aggregate
    from geolabel.blocks import folds as folds
    from geolabel.errors import InputError as InputError
    from geolabel.estimators import BlockKFold as BlockKFold
    from geolabel.estimators import VoteClassifier as VoteClassifier
    from geolabel.estimators import f1_scorer as f1_scorer
    from geolabel.grids import grid as grid
    from geolabel.io.reading import convert as convert
    from geolabel.metrics import score as score
    from geolabel.neighborhoods import neighbors as neighbors
    from geolabel.proximity import partition as partition
    from geolabel.proximity import vote as vote
    from geolabel.rasters import sample as sample
    from geolabel.reporting.page import report as report
    from geolabel.simulation import simulate as simulate
    from geolabel.surveys import Surveys as Surveys

_MODULES = {
    "BlockKFold": "estimators",
    "InputError": "errors",
    "Surveys": "surveys",
    "VoteClassifier": "estimators",
    "aggregate": "aggregation",
    "convert": "io.reading",
    "f1_scorer": "estimators",
    "folds": "blocks",
    "grid": "grids",
    "neighbors": "neighborhoods",
    "partition": "proximity",
    "report": "reporting.page",
    "sample": "rasters",
    "score": "metrics",
    "simulate": "simulation",
    "vote": "proximity",
}
__getattr__, __dir__, __all__ = exports(__name__, _MODULES)
