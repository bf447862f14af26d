"""Writing one source into its folder: in parallel, in flat memory, and from where it was interrupted."""

import json
import logging
import os
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import polars as pl
from geolabel.io.values import blank
from geolabel.support.errors import InputError
from geolabel.support.parallel import imap, slices

from tighnari_model.data import formats
from tighnari_model.data.sources import Pending
from tighnari_model.folders import write_text

log = logging.getLogger(__name__)
CHUNK_ROWS = 256
SAVE_SECONDS = 10.0


@dataclass(frozen=True)
class Layout:
    """The shape and type of one survey's array."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    nodata: float | None

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * self.dtype.itemsize


def find_layout(source: Pending) -> Layout:
    """The layout that most of a few files have, so that one odd file does not condemn the rest."""
    if source.values is not None:
        return Layout(source.values.shape[1:], source.values.dtype, source.nodata)
    assert source.files is not None
    layouts: Counter[Layout] = Counter()
    for row in range(0, source.index.height, source.index.height // 9 + 1):
        try:
            values, first = formats.read(source.files(row)), source.files(row)[0]
            kept = formats.stored_type(values.dtype)
            layouts[Layout(values.shape, kept, formats.nodata(first) if source.nodata is None else source.nodata)] += 1
        except Exception as error:  # each decoder has errors of its own
            failure = f"{source.files(row)[0]}: cannot be read, and nor can the others that were tried: {_cause(error)}"
    if not layouts:
        raise InputError(failure)
    return layouts.most_common(1)[0][0]


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def pack(source: Pending, layout: Layout | None, folder: Path, threads: int | None) -> dict[str, Any]:
    """Pack a source, unless it already is. Return its `digest`, its `nodata`, and `problems` as [row, path, cause]."""
    state_file = folder / "state.json"
    state = json.loads(state_file.read_text(encoding="utf-8")) if state_file.exists() else {}
    if state.get("digest"):
        return state
    folder.mkdir(parents=True, exist_ok=True)
    state = state or {"rows": 0, "checksum": 0, "problems": [], "nodata": layout and layout.nodata}
    index, digest = source.index, folder.name
    if source.values is not None:
        np.save(folder / "values.npy", source.values)
    elif layout is not None:
        _pack_files(source, layout, folder, state, threads)
        unreadable = np.zeros(index.height, bool)
        unreadable[[row for row, *_ in state["problems"]]] = True
        index = index.with_columns(blank(index["survey_id"], pl.Series(unreadable)))
        # Unlike the folder's name, this does not change when the files are only copied or touched.
        digest = f"{Pending(source.name, source.set, index, files=source.files).fingerprint()}{state['checksum']:08x}"
    index.write_parquet(folder / "index.parquet")
    write_text(state_file, json.dumps(state | {"digest": digest}))
    return state | {"digest": digest}


def _pack_files(source: Pending, layout: Layout, folder: Path, state: dict[str, Any], threads: int | None) -> None:
    def read(part: slice) -> tuple[np.ndarray, list[tuple[int, str, str]]]:
        assert source.files is not None
        chunk, problems = np.zeros((part.stop - part.start, *layout.shape), layout.dtype), []
        for row in range(part.start, part.stop):
            try:
                values = formats.read(paths := source.files(row))
                if values.shape != layout.shape or (
                    layout.dtype != np.float32 and not np.can_cast(values.dtype, layout.dtype)
                ):
                    raise ValueError(
                        f"it holds {values.dtype} {values.shape}, unlike the others' {layout.dtype} {layout.shape}"
                    )
                chunk[row - part.start] = values
            except Exception as error:  # each decoder has errors of its own
                problems.append((row, " and ".join(paths), _cause(error)))
        return chunk, problems

    count = source.index.height
    if state["rows"]:
        log.info("Resuming %s at survey %s of %s", source.name, f"{state['rows']:,}", f"{count:,}")
    with (folder / "values.npy").open("r+b" if state["rows"] else "wb") as file:
        header = {"descr": layout.dtype.str, "fortran_order": False, "shape": (count, *layout.shape)}
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(state["rows"] * layout.nbytes, os.SEEK_CUR)
        parts, saved = ([part for part in slices(count, CHUNK_ROWS) if part.start >= state["rows"]], monotonic())
        for chunk, problems in imap(read, parts, threads, f"Packing {source.set or ''} {source.name}"):
            file.write(chunk.data)
            state["rows"] += len(chunk)
            state["checksum"] = zlib.crc32(chunk.data, state["checksum"])
            state["problems"] += problems
            if monotonic() - saved >= SAVE_SECONDS:
                file.flush()
                os.fsync(file.fileno())
                write_text(folder / "state.json", json.dumps(state))
                saved = monotonic()
