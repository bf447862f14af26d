"""Writing a store, and bringing one up to date. Only files that an earlier run wrote are replaced or deleted."""

import logging
import re
import shutil
from pathlib import Path
from typing import Any

import geolabel
import polars as pl
from geolabel import Surveys
from geolabel.support.errors import InputError, listing

from tighnari_model.data.store import PLACE
from tighnari_model.folders import checksums, damaged, read_manifest, write_manifest
from tighnari_model.ingest.agreement import check_agreement
from tighnari_model.ingest.packing import ArrayForm, State, find_form, pack
from tighnari_model.ingest.pending import Pending

log = logging.getLogger(__name__)
_PROBLEMS = "problems.csv"


def write_store(folder: Path, sources: list[Pending], sets: dict[str, Surveys], patch_crs: str) -> None:
    """Pack the sources that have changed, and keep the surveys of a download's `sets` beside them."""
    before = read_manifest(folder, "store") if (folder / "store.json").exists() else {"surveys": {}, "files": {}}
    forms = [None if source.is_table else find_form(source) for source in sources]
    check_agreement(sources, forms)
    homes = [folder / "sources" / source.fingerprint() for source in sources]
    _check_space(folder, sources, forms, homes)
    _write_sets(folder, sets, before)

    entries, problems = [], []
    for source, form, home in zip(sources, forms, homes, strict=True):
        state = pack(source, form, home)
        if not sets:  # a download has been described already
            _describe(source, form, state)
        problems += _report_problems(source, state, folder)
        entries.append(_entry(source, state, home.relative_to(folder)))
    _write_problems(folder / _PROBLEMS, problems)
    manifest = {
        "patch_crs": patch_crs,
        "sources": entries,
        "surveys": {name: surveys.digest for name, surveys in sets.items()},
        "files": checksums(folder, [f"{name}.parquet" for name in sets]),
    }
    write_manifest(folder, "store", manifest)

    for name in before["surveys"].keys() - sets:
        (folder / f"{name}.parquet").unlink(missing_ok=True)
    for stale in set((folder / "sources").iterdir()) - set(homes):
        if re.fullmatch("[0-9a-f]{20}", stale.name):
            shutil.rmtree(stale)


def _check_space(folder: Path, sources: list[Pending], forms: list[ArrayForm | None], homes: list[Path]) -> None:
    needed = 0.0
    for source, form, home in zip(sources, forms, homes, strict=True):
        needed += source.index.height * form.nbytes if form else source.index.estimated_size()
        needed -= sum(file.stat().st_size for file in home.glob("*.*"))
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(f"{folder}: the store needs {needed / 1e9:,.1f} GB more space, but {free / 1e9:,.1f} are free")


def _write_sets(folder: Path, sets: dict[str, Surveys], before: dict[str, Any]) -> None:
    for name, surveys in sets.items():
        path = folder / f"{name}.parquet"
        if path.exists() and name not in before["surveys"] and geolabel.convert(path).digest != surveys.digest:
            raise InputError(f"{path}: prepare did not write this file, and needs its name; move it elsewhere")
        unchanged = before["surveys"].get(name) == surveys.digest and path.name in before["files"]
        if not unchanged or damaged(folder, {path.name: before["files"][path.name]}):
            surveys.write(path)


def _entry(source: Pending, state: State, home: Path) -> dict[str, Any]:
    return {
        "folder": home.as_posix(),
        "kind": "table" if source.is_table else "array",
        "name": source.name,
        "set": source.set,
        "digest": state.digest,
        "nodata": state.nodata,
        "bands": source.bands,
        "files": state.files,
    }


def _describe(source: Pending, form: ArrayForm | None, state: State) -> None:
    content = f"shape {form.shape}" if form else f"{source.index.drop(PLACE, strict=False).width} columns"
    packed = source.index["survey_id"].count() - len(state.problems)
    log.info(f"{source.name} for {source.set or 'every set'}: {packed:,} surveys, {content}")


def _report_problems(source: Pending, state: State, folder: Path) -> list[tuple[str, str, str]]:
    """Warn of a source's unreadable and missing files, and return them as rows of problems.csv."""
    problems = [(path, cause) for _, path, cause in state.problems]
    problems += [(f"{source.name} of survey {id_}", "no file") for id_ in source.without_file]
    if problems:
        log.warning(
            f"Warning: {len(state.problems):,} unreadable and {len(source.without_file):,} missing files, whose "
            f"surveys go without {source.name}: {listing([': '.join(problem) for problem in problems], 3)}. "
            f"All are in {folder / _PROBLEMS}"
        )
    return [(source.set or "", file, cause) for file, cause in problems]


def _write_problems(path: Path, problems: list[tuple[str, str, str]]) -> None:
    header = ["set", "file", "problem"]
    ours = not path.exists() or path.read_bytes().startswith(",".join(header).encode())
    if problems and not ours:
        raise InputError(f"{path}: prepare did not write this file, and needs its name; move it elsewhere")
    if problems:
        geolabel.write_table(pl.DataFrame(problems, header, orient="row"), path)
    elif ours:
        path.unlink(missing_ok=True)
