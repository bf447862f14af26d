"""Named tensors and notes in a safetensors file, written whole or not at all."""

import os
from collections.abc import Mapping
from pathlib import Path

from geolabel.support.errors import naming
from geolabel.support.files import whole
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor


def save_tensors(path: Path, tensors: Mapping[str, Tensor], notes: dict[str, str] | None = None) -> None:
    with whole(path) as scratch:
        scratch.touch()
        usual_mode = scratch.stat().st_mode
        try:
            save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, scratch, notes)
        except SafetensorError as error:
            raise OSError(f"{path}: cannot be written: {error}") from error
        scratch.chmod(usual_mode)  # `save_file` makes a file that only its owner can read
        with scratch.open("rb+") as file:  # so that a power cut cannot leave a name without its content
            os.fsync(file.fileno())


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    with naming(path, OSError, SafetensorError), safe_open(path, "pt") as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
