"""A training state in one file: named groups of tensors, and plain `progress`."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor

from tighnari_model.tensor_files import load_tensors, save_tensors

Groups = dict[str, dict[str, Tensor]]


def save(path: Path, groups: Groups, progress: dict[str, Any]) -> None:
    tensors = {f"{group}/{name}": tensor for group, named in groups.items() for name, tensor in named.items()}
    save_tensors(path, tensors, {"progress": json.dumps(progress)})


def load(path: Path) -> tuple[Groups, dict[str, Any]]:
    """What `save` was given."""
    tensors, notes = load_tensors(path)
    groups: Groups = {}
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor.clone()
    return groups, json.loads(notes["progress"])
