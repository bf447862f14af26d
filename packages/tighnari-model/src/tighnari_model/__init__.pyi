from .ablation import ablate as ablate
from .data.preparation import prepare as prepare
from .inference.prediction import predict as predict
from .pipeline import run as run
from .range_maps import map as map
from .simulated import demo as demo
from .training.session import train as train
