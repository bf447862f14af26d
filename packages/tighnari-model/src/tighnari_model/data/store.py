"""A store: sources of features, each with its survey ids, and each for one set of surveys or for all."""

import mmap
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
from geolabel.support.errors import naming
from geolabel.support.options import FilePath

from tighnari_model.config import Modality
from tighnari_model.data.tables import positions, read_table
from tighnari_model.folders import check_sound, read_manifest

SETS = ("pa", "po", "background", "sites")
IMAGE = "image"
_CACHED_BYTES = 1 << 28  # a smaller file is soon in memory whole
PLACE = ("survey_id", "lon", "lat")


def modality_of(array: str) -> Modality:
    """Every array but the image is a time series."""
    return "image" if array == IMAGE else "series"


@dataclass(eq=False)
class Source:
    """A folder with `index.parquet`, which for a table holds its columns too, and else `values.npy`."""

    folder: Path
    kind: Literal["table", "array"]
    name: str
    set: str | None
    digest: str
    nodata: float | None = None
    bands: list[str] | None = None
    files: dict[str, int] = field(default_factory=dict)
    """The checksums of its files."""

    @classmethod
    def in_memory(cls, name: str, set_name: str | None, table: pa.Table, digest: str = "") -> "Source":
        """A table that was never packed."""
        source = cls(Path(), "table", name, set_name, digest)
        source.index = table
        return source

    def _checked(self, name: str) -> Path:
        if name in self.files:
            check_sound(self.folder, {name: self.files[name]}, "store")
        return self.folder / name

    @cached_property
    def index(self) -> pa.Table:
        return read_table(self._checked("index.parquet"))

    @cached_property
    def _mapped(self) -> np.memmap:
        path = self._checked("values.npy")
        with naming(path, OSError, ValueError, EOFError):
            return np.load(path, mmap_mode="r")

    @cached_property
    def values(self) -> np.ndarray:
        """(row, channel, height, width), memory-mapped."""
        return np.asarray(self._mapped)

    def fetch(self, rows: np.ndarray) -> None:
        """Have the system start to read just these rows. Left to itself, it reads far beyond each."""
        mapping, size = self._mapped.base, self.values[0].nbytes
        if isinstance(mapping, mmap.mmap) and hasattr(mmap, "MADV_WILLNEED") and len(mapping) > _CACHED_BYTES:
            for start in (self._mapped.offset + rows * size).tolist():
                into_page = start % mmap.PAGESIZE
                mapping.madvise(mmap.MADV_WILLNEED, start - into_page, into_page + size)

    @cached_property
    def columns(self) -> list[str]:
        return [name for name in self.index.column_names if name not in PLACE] if self.kind == "table" else []

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {name.casefold(): name for name in self.columns} | {name: name for name in self.columns}

    def column(self, name: str) -> pa.ChunkedArray | None:
        """The predictor of this name, in any case."""
        own = self._spellings.get(name) or self._spellings.get(name.casefold())
        return None if own is None else self.index[own]

    def rows(self, ids: pa.ChunkedArray) -> np.ndarray:
        """Each survey's row, or -1. The rows of files that could not be read have no id."""
        return positions(ids, self.index["survey_id"])


@dataclass(frozen=True)
class Store:
    sources: list[Source]
    patch_crs: str = ""
    folder: Path | None = None
    sets: dict[str, dict[str, int]] = field(default_factory=dict)
    """The sets whose surveys it holds, as one made from GeoLifeCLEF does, with their checksums."""

    @classmethod
    def open(cls, path: FilePath) -> "Store":
        folder = Path(path)
        manifest = read_manifest(folder, "store")
        sources = [Source(**{**entry, "folder": folder / entry["folder"]}) for entry in manifest["sources"]]
        sets = {
            name: {file: checksum for file, checksum in manifest["files"].items() if file == f"{name}.parquet"}
            for name in manifest["surveys"]
        }
        return cls(sources, manifest["patch_crs"], folder, sets)

    def serving(self, set_name: str) -> list[Source]:
        """The sources for a set. Those that name it come first, and win where both have a survey."""
        return [source for wanted in (set_name, None) for source in self.sources if source.set == wanted]

    def surveys(self, set_name: str) -> Path | None:
        """The set's survey table, if the store holds it."""
        if self.folder is None or set_name not in self.sets:
            return None
        check_sound(self.folder, self.sets[set_name], "store")
        return self.folder / f"{set_name}.parquet"

    @property
    def files(self) -> list[Path]:
        """What no output may replace."""
        if self.folder is None:
            return []
        own = [self.folder / name for name in ("problems.csv", *(f"{name}.parquet" for name in self.sets))]
        return own + [source.folder / "index.parquet" for source in self.sources]
