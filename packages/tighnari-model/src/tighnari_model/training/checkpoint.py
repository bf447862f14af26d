"""A training state in one safetensors file, written whole or not at all."""

import json
import os
from pathlib import Path
from typing import Any

from geolabel.support.errors import naming
from geolabel.support.files import whole
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

Groups = dict[str, dict[str, Tensor]]


def save(path: Path, groups: Groups, progress: dict[str, Any]) -> None:
    """Save named groups of tensors, and plain `progress`."""
    tensors = {
        f"{group}/{name}": tensor.contiguous() for group, named in groups.items() for name, tensor in named.items()
    }
    with whole(path) as scratch:
        save_file(tensors, scratch, {"progress": json.dumps(progress)})
        with scratch.open("rb+") as file:  # so that a power cut cannot leave a name without its content
            os.fsync(file.fileno())


def load(path: Path) -> tuple[Groups, dict[str, Any]]:
    """What `save` was given."""
    groups: Groups = {}
    with naming(path, OSError, SafetensorError), safe_open(path, "pt") as file:
        for key in file.keys():  # noqa: SIM118
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
        return groups, json.loads(file.metadata()["progress"])
