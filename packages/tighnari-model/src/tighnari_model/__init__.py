"""Multimodal experts that predict which plant species grow at a place.

Names are imported on first use, so that the networks and the training loop load without geolabel's libraries.
"""

from typing import TYPE_CHECKING

from geolabel.lazy import exports

if TYPE_CHECKING:
    from tighnari_model.ablation import ablate as ablate
    from tighnari_model.data.preparation import prepare as prepare
    from tighnari_model.inference.prediction import predict as predict
    from tighnari_model.pipeline import run as run
    from tighnari_model.range_maps import map as map
    from tighnari_model.simulated import demo as demo
    from tighnari_model.training.session import train as train

_MODULES = {
    "ablate": "ablation",
    "demo": "simulated",
    "map": "range_maps",
    "predict": "inference.prediction",
    "prepare": "data.preparation",
    "run": "pipeline",
    "train": "training.session",
}
__getattr__, __dir__, __all__ = exports(__name__, _MODULES)
