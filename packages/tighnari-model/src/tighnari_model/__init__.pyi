from .commands.ablate import ablate as ablate
from .commands.demo import demo as demo
from .commands.map import map as map
from .commands.predict import predict as predict
from .commands.prepare import prepare as prepare
from .commands.run import run as run
from .commands.train import train as train
