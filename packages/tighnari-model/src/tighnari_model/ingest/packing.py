"""Writing one source into its folder: in parallel, in flat memory, and from where it was interrupted."""

import json
import logging
import math
import os
import shutil
import zlib
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from geolabel.support.errors import InputError
from geolabel.support.files import minding_space, whole
from geolabel.support.parallel import imap, slices

from tighnari_model.folders import checksums, damaged, write_text
from tighnari_model.ingest import formats
from tighnari_model.ingest.pending import Pending

log = logging.getLogger(__name__)
CHUNK_ROWS = 256
SAVE_SECONDS = 10.0
Problem = tuple[int, str, str]
"""A row that could not be read, its files, and the cause."""


@dataclass(frozen=True)
class ArrayForm:
    """The shape and type of one survey's array."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    nodata: float | None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass
class State:
    """How far a source's packing has come. It has a `digest` once it is done."""

    nodata: float | None = None
    rows: int = 0
    checksum: int = 0
    problems: list[Problem] = field(default_factory=list)
    digest: str = ""
    files: dict[str, int] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        write_text(folder / "state.json", json.dumps(asdict(self)))


def find_form(source: Pending) -> ArrayForm:
    """The form that most of a few files have, so that one odd file does not condemn the rest."""
    if source.values is not None:
        return ArrayForm(source.values.shape[1:], source.values.dtype, source.nodata)
    assert source.files is not None
    forms: Counter[ArrayForm] = Counter()
    for row in range(0, source.index.height, source.index.height // 9 + 1):
        paths = source.files(row)
        try:
            values = formats.read(paths)
            nodata = formats.nodata(paths[0]) if source.nodata is None else source.nodata
            forms[ArrayForm(values.shape, formats.stored_type(values.dtype), nodata)] += 1
        except Exception as error:  # each decoder has errors of its own
            failure = f"{paths[0]}: cannot be read, and nor can the others that were tried: {_cause(error)}"
    if not forms:
        raise InputError(failure)
    return forms.most_common(1)[0][0]


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def pack(source: Pending, form: ArrayForm | None, folder: Path) -> State:
    """Pack a source, unless it already is and its files are sound."""
    state = _sound_state(source, folder)
    if state is None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        state = State(nodata=form.nodata if form else None)
    if state.digest:
        return state
    index, digest = source.index, folder.name
    if source.values is not None:
        with whole(folder / "values.npy") as scratch:
            np.save(scratch, source.values)
    elif form is not None:
        with minding_space(folder):
            _pack_files(source, form, folder, state)
        unreadable = [row for row, _, _ in state.problems]
        index = index.with_columns(index["survey_id"].clone().scatter(unreadable, None))
        # Unlike the folder's name, this does not change when the files are only copied or touched.
        digest = f"{replace(source, index=index, stamp='', nodata=None).fingerprint()}{state.checksum:08x}"
    with whole(folder / "index.parquet") as scratch:
        index.write_parquet(scratch)
    state.digest = digest
    state.files = checksums(folder, ["index.parquet"] if form is None else ["index.parquet", "values.npy"])
    state.save(folder)
    return state


def _sound_state(source: Pending, folder: Path) -> State | None:
    """What an earlier run left, if it can be built on."""
    try:
        state = State(**json.loads((folder / "state.json").read_bytes()))
    except OSError, ValueError, TypeError:
        return None
    if not state.digest:
        return state if (folder / "values.npy").exists() else None
    if damaged(folder, state.files):
        log.info("The packed copy of %s is damaged, so it is packed again.", source.name)
        return None
    return state if state.files else None


def _pack_files(source: Pending, form: ArrayForm, folder: Path, state: State) -> None:
    count = source.index.height
    if state.rows:
        log.info(f"Resuming {source.name} at survey {state.rows:,} of {count:,}")
    parts = [part for part in slices(count, CHUNK_ROWS) if part.start >= state.rows]
    chunks = imap(partial(_read_chunk, source, form), parts, None, f"Packing {source.set or ''} {source.name}")
    with (folder / "values.npy").open("r+b" if state.rows else "wb") as file:
        header = {"descr": form.dtype.str, "fortran_order": False, "shape": (count, *form.shape)}
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(state.rows * form.nbytes, os.SEEK_CUR)
        saved = monotonic()
        for chunk, problems in chunks:
            file.write(chunk.data)
            state.rows += len(chunk)
            state.checksum = zlib.crc32(chunk.data, state.checksum)
            state.problems += problems
            if monotonic() - saved >= SAVE_SECONDS:
                file.flush()
                os.fsync(file.fileno())
                state.save(folder)
                saved = monotonic()


def _read_chunk(source: Pending, form: ArrayForm, part: slice) -> tuple[np.ndarray, list[Problem]]:
    assert source.files is not None
    chunk, problems = np.zeros((part.stop - part.start, *form.shape), form.dtype), []
    for row in range(part.start, part.stop):
        paths = source.files(row)
        try:
            values = formats.read(paths)
            fits = form.dtype == np.float32 or np.can_cast(values.dtype, form.dtype)
            if values.shape != form.shape or not fits:
                raise ValueError(
                    f"it holds {values.dtype} {values.shape}, unlike the others' {form.dtype} {form.shape}"
                )
            chunk[row - part.start] = values
        except Exception as error:  # each decoder has errors of its own
            problems.append((row, " and ".join(paths), _cause(error)))
    return chunk, problems
