"""Collections of small files, one or two for each survey."""

import os
import zlib
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from geolabel.support.errors import InputError, naming

from tighnari_model.data.store import IMAGE
from tighnari_model.ingest import formats
from tighnari_model.ingest.pending import Pending, distinct_ids


class FileList:
    """Millions of paths that differ only in folder and survey id, in a few bytes each."""

    def __init__(self) -> None:
        self.patterns: dict[tuple[str, str], int] = {}
        """What stands before and after the id, numbered."""
        self.pattern_of = array("i")
        self.ids: array[int] | list[str] = array("q")
        self.stamp = 0

    def add(self, entry: os.DirEntry[str], start: int, stop: int) -> None:
        """Note a file whose name holds its survey id from `start` to `stop`."""
        self._add_id(entry.name[start:stop])
        pattern = entry.path.removesuffix(entry.name) + entry.name[:start], entry.name[stop:]
        self.pattern_of.append(self.patterns.setdefault(pattern, len(self.patterns)))
        self.stamp = zlib.crc32(_state_of(entry).encode(errors="replace"), self.stamp)

    def _add_id(self, written: str) -> None:
        if isinstance(self.ids, list):
            self.ids.append(written)
        elif written.isdecimal() and len(written) < 19 and str(int(written)) == written:
            self.ids.append(int(written))
        else:
            self.ids = [*map(str, self.ids), written]

    def table(self, part: int) -> pl.DataFrame:
        ids = pl.Series(np.asarray(self.ids) if isinstance(self.ids, array) else self.ids)
        return pl.DataFrame({"written": ids, f"pattern {part}": np.asarray(self.pattern_of)})


def _state_of(entry: os.DirEntry[str]) -> str:
    """Text that changes when the file does, when it is renamed, or when a link leads elsewhere."""
    target = os.path.realpath(entry) if entry.is_symlink() else ""
    try:
        status = entry.stat()
    except OSError:  # a broken link, which packing will report
        return entry.name
    return f"{entry.name} {target} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def file_array(parts: Sequence[FileList], name: str, set_name: str | None, wanted: pl.Series | None = None) -> Pending:
    """An array whose channels come from one file in each of `parts`, for all their surveys or the `wanted`."""
    table = parts[0].table(0)
    for number, part in enumerate(parts[1:], 1):
        table = table.join(part.table(number), "written")
    table = table.sort(pl.all())
    if wanted is not None:  # a download may hold a second copy of a folder
        table = table.unique("written", keep="first", maintain_order=True)
    table = table.with_columns(distinct_ids(table["written"]))
    without_file = []
    if wanted is not None:
        table = table.filter(pl.col("survey_id").is_in(wanted.cast(table["survey_id"].dtype, strict=False).implode()))
        without_file = wanted.filter(~wanted.is_in(table["survey_id"].cast(wanted.dtype).implode())).to_list()

    written, patterns = table["written"], [list(part.patterns) for part in parts]
    pattern_of = [table[f"pattern {number}"].to_numpy() for number in range(len(parts))]

    def files(row: int) -> list[str]:
        around = (own[numbers[row]] for own, numbers in zip(patterns, pattern_of, strict=True))
        return [f"{before}{written[row]}{after}" for before, after in around]

    stamp = str([part.stamp for part in parts])
    return Pending(name, set_name, table.select("survey_id"), files=files, stamp=stamp, without_file=without_file)


def walk(folder: Path) -> Iterator[os.DirEntry[str]]:
    """Every file under a folder, through links but not in circles. Hidden files and our own outputs are left out."""
    seen, todo = set(), [str(folder)]
    while todo:
        current = todo.pop()
        if os.path.realpath(current) in seen:
            continue
        seen.add(os.path.realpath(current))
        with naming(current, OSError), os.scandir(current) as entries:
            visible = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
        for entry in sorted(visible, key=lambda entry: entry.name):
            if not entry.is_dir():
                yield entry
            elif not any(Path(entry.path, mark).exists() for mark in (".run", ".store")):
                todo.append(entry.path)


def pictures(folder: Path, set_name: str | None) -> Pending:
    """A folder of pictures named for their surveys."""
    found = FileList()
    for entry in walk(folder):
        if entry.name.lower().endswith(formats.PICTURES):
            found.add(entry, 0, entry.name.rindex("."))
    with naming(folder):
        if not found.ids:
            raise InputError(f"it holds no pictures ({', '.join(formats.PICTURES)}) named for their surveys")
        return file_array([found], IMAGE, set_name)
