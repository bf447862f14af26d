"""What goes into a store, before it is packed: tables, arrays, and collections of small files."""

import hashlib
import logging
import os
import zipfile
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import geolabel
import numpy as np
import polars as pl
from geolabel.io import values
from geolabel.io.predictors import refuse_repeats
from geolabel.support.errors import InputError, listing, name_of, naming
from geolabel.support.limits import check_memory, check_zip

from tighnari_model.data import formats
from tighnari_model.data.store import IMAGE

log = logging.getLogger(__name__)


@dataclass
class Pending:
    """A source to pack. `index` has `survey_id`, any coordinates, and a table's columns.

    An array has either its `values`, or `files` that gives the paths for a row. `stamp` changes when they do.
    """

    name: str
    set: str | None
    index: pl.DataFrame
    values: np.ndarray | None = None
    files: Callable[[int], list[str]] | None = None
    stamp: str = ""
    nodata: float | None = None
    missing: list[tuple[str, str]] = field(default_factory=list)
    """Surveys that should have had a file, with what to say of each."""

    @property
    def is_table(self) -> bool:
        return self.values is None and self.files is None

    def fingerprint(self) -> str:
        """Differs whenever the packed result would."""
        digest = hashlib.sha256(
            repr((self.set, self.is_table or self.name, self.stamp, self.nodata, self.index.schema)).encode()
        )
        for column in self.index:
            text = column.dtype == pl.String
            digest.update(
                (column.fill_null("") + "\0").str.join("").item().encode()
                if text
                else np.ascontiguousarray(column.to_numpy()).data
            )
        if self.values is not None:
            digest.update(repr(self.values.shape).encode())
            digest.update(np.ascontiguousarray(self.values).data)
        return digest.hexdigest()[:20]


def npz_array(path: Path, name: str, set_name: str | None) -> Pending:
    """An `.npz` file with `survey_id` and `values`, and perhaps `lon` and `lat`."""
    with naming(path, OSError, ValueError, EOFError, zipfile.BadZipFile):
        check_zip(path)
        with np.load(path, allow_pickle=False) as file:
            if not {"survey_id", "values"} <= set(file):
                raise InputError(f"it must hold survey_id and values, not {listing(list(file))}")
            check_memory(file.zip.getinfo("values.npy").file_size, "split it into several files")
            try:
                data = {name: file[name] for name in ("survey_id", "values", "lon", "lat") if name in file}
            except ValueError as error:  # pandas holds text as objects, which NumPy would pickle
                raise InputError(f"{error}; save text ids as numpy.array(ids, dtype=str)") from None
        cube, ids = data.pop("values"), data.pop("survey_id")
        if cube.ndim != 4 or ids.shape != cube.shape[:1] or not cube.size or cube.dtype.kind not in "iufb":
            raise InputError(
                f"values must be numbers of shape (survey, channel, height, width) "
                f"for {ids.size} surveys, not {cube.shape}"
            )
        keys = values.keys(pl.Series("survey_id", ids.astype(str) if ids.dtype.kind == "S" else ids))
        refuse_repeats(keys)
    cube = np.ascontiguousarray(formats.bands_first(cube) if name == IMAGE else cube, formats.stored_type(cube.dtype))
    empty = np.isnan(np.fmax.reduce(cube.reshape(len(cube), -1), axis=1))  # as at a site outside the raster
    index = pl.DataFrame([values.blank(keys, pl.Series(empty))]).with_columns(
        **{k: v.astype(float) for k, v in data.items() if len(data) == 2}
    )
    return Pending(name, set_name, index, cube)


class FileList:
    """Millions of paths that differ only in folder and survey id, in a few bytes each."""

    def __init__(self) -> None:
        self.patterns: dict[tuple[str, str], int] = {}
        self.pattern_of, self.stamp = array("i"), 0
        self.ids: array[int] | list[str] = array("q")

    def add(self, entry: os.DirEntry[str], start: int, stop: int) -> None:
        """Note a file whose name holds its survey id from `start` to `stop`."""
        written, folder = entry.name[start:stop], entry.path[: -len(entry.name)]
        if isinstance(self.ids, array) and not (
            written.isdecimal() and len(written) < 19 and str(int(written)) == written
        ):
            self.ids = [str(number) for number in self.ids]
        self.ids.append(int(written) if isinstance(self.ids, array) else written)  # type: ignore[arg-type]
        self.pattern_of.append(
            self.patterns.setdefault((folder + entry.name[:start], entry.name[stop:]), len(self.patterns))
        )
        status = entry.stat(follow_symlinks=False)
        self.stamp += status.st_size + status.st_mtime_ns

    def table(self, part: int) -> pl.DataFrame:
        ids = pl.Series(np.asarray(self.ids) if isinstance(self.ids, array) else self.ids)
        return pl.DataFrame({"written": ids, f"pattern {part}": np.asarray(self.pattern_of)})


def file_array(parts: Sequence[FileList], name: str, set_name: str | None, wanted: pl.Series | None = None) -> Pending:
    """An array whose channels come from one file in each of `parts`, for all their surveys or the `wanted`."""
    table = parts[0].table(0)
    if wanted is None:
        refuse_repeats(table["written"])
    for number, part in enumerate(parts[1:], 1):
        table = table.join(part.table(number), "written")
    table = table.sort(pl.all()).unique("written", keep="first", maintain_order=True)
    table = table.with_columns(survey_id=values.keys(table["written"]))
    missing = []
    if wanted is not None:
        table = table.filter(pl.col("survey_id").is_in(wanted.cast(table["survey_id"].dtype, strict=False).implode()))
        missing = [
            (str(id_), "no file")
            for id_ in wanted.filter(~wanted.is_in(table["survey_id"].cast(wanted.dtype).implode()))
        ]
    written, patterns = table["written"], [list(part.patterns) for part in parts]
    numbers = [table[f"pattern {number}"].to_numpy() for number in range(len(parts))]

    def files(row: int) -> list[str]:
        return [str(written[row]).join(own[chosen[row]]) for own, chosen in zip(patterns, numbers, strict=True)]

    return Pending(
        name, set_name, table.select("survey_id"), None, files, str([part.stamp for part in parts]), missing=missing
    )


def walk(folder: Path) -> Iterator[os.DirEntry[str]]:
    """Every file under a folder, through links but not in circles, and without hidden ones."""
    seen, todo = set(), [str(folder)]
    while todo:
        if (real := os.path.realpath(current := todo.pop())) not in seen:
            seen.add(real)
            with naming(current, OSError), os.scandir(current) as entries:
                found = sorted(
                    (entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))),
                    key=lambda entry: entry.name,
                )
            todo += [
                entry.path
                for entry in found
                if entry.is_dir() and not Path(entry.path, ".run").exists() and not Path(entry.path, ".store").exists()
            ]
            yield from (entry for entry in found if not entry.is_dir())


def images(path: Path, set_name: str | None) -> Pending:
    """A folder of pictures named for their surveys, or the patches from `geolabel sample`."""
    if path.suffix.lower() == ".npz":
        return npz_array(path, IMAGE, set_name)
    found = FileList()
    for entry in walk(path):
        if entry.name.lower().endswith(formats.PICTURES):
            found.add(entry, 0, entry.name.rindex("."))
    with naming(path):
        if not found.ids:
            raise InputError(f"it holds no pictures ({', '.join(formats.PICTURES)}) named for their surveys")
        return file_array([found], IMAGE, set_name)


def feature_table(source, set_name, is_categorical, only=None, *, threads):  # type: ignore
    index = geolabel.read_predictors(source, is_categorical=is_categorical, only=only, threads=threads)
    return Pending(Path(name_of(source)).name, set_name, index)
