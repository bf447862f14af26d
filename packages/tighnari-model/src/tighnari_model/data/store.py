"""A store: sources of features, each with its survey ids, and each for one set of surveys or for all."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
from geolabel.support.errors import naming
from geolabel.support.options import FilePath

from tighnari_model.data.surveys import positions, read
from tighnari_model.folders import read_manifest

SETS = ("pa", "po", "sites")
IMAGE = "image"
PLACE = ("survey_id", "lon", "lat")


@dataclass(frozen=True)
class Source:
    """A folder with `index.parquet`, which for a table holds its columns too, and else `values.npy`."""

    folder: Path
    kind: Literal["table", "array"]
    name: str
    set: str | None
    digest: str
    nodata: float | None = None

    @cached_property
    def index(self) -> pa.Table:
        with naming(self.folder, OSError, pa.ArrowException):
            return read(self.folder / "index.parquet")

    @cached_property
    def values(self) -> np.ndarray:
        """(row, channel, height, width), memory-mapped."""
        with naming(self.folder, OSError, ValueError):
            return np.asarray(np.load(self.folder / "values.npy", mmap_mode="r"))

    @property
    def columns(self) -> list[str]:
        return [name for name in self.index.column_names if name not in PLACE] if self.kind == "table" else []

    def rows(self, ids: pa.ChunkedArray) -> np.ndarray:
        """Each survey's row, or -1. The rows of files that could not be read have no id."""
        return positions(ids, self.index["survey_id"])


class Store:
    def __init__(self, folder: Path, sources: list[Source], patch_crs: str = "") -> None:
        self.folder, self.sources, self.patch_crs = folder, sources, patch_crs

    @classmethod
    def open(cls, path: FilePath) -> "Store":
        folder = Path(path)
        manifest = read_manifest(folder, "store")
        sources = [Source(**{**entry, "folder": folder / entry["folder"]}) for entry in manifest["sources"]]
        return cls(folder, sources, manifest["patch_crs"])

    def serving(self, set_name: str) -> list[Source]:
        """The sources for a set. Those that name it come first, and win where both have a survey."""
        return [source for wanted in (set_name, None) for source in self.sources if source.set == wanted]

    def surveys(self, set_name: str) -> Path | None:
        """The set's survey table, which a store made from GeoLifeCLEF holds."""
        path = self.folder / f"{set_name}.parquet"
        return path if path.exists() else None
