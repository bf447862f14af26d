"""`prepare`: from users' files to a store."""

import csv
import io
import logging
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import polars as pl
from geolabel.support.errors import InputError, listing
from geolabel.support.options import FilePath, Source
from geolabel.surveys import Surveys

from tighnari_model import geography
from tighnari_model.data import glc as geolifeclef
from tighnari_model.data import packing, sources
from tighnari_model.data.store import IMAGE, PLACE, SETS
from tighnari_model.folders import claim, read_manifest, write_manifest, write_text

log = logging.getLogger(__name__)


def prepare(
    *,
    glc: FilePath | None = None,
    po: Source | None = None,
    features: Any = None,
    categorical: str | Iterable[str] | None = None,
    cube: Any = None,
    images: Any = None,
    threads: int | None = None,
    output: FilePath = "store",
) -> Path:
    """Pack features into a store of memory-mapped arrays, and return its folder.

    `features`, `cube` and `images` each take one item, a list of them, or a mapping from what would stand
    before "=" to the file. A source serves every set unless it names one: pa, po or sites. The same call
    resumes an interrupted store, and repacks only the sources that have changed.

    Args:
        glc: A GeoLifeCLEF download.
        po: With `glc`, the PO surveys to pack: `geolabel aggregate`'s output.
        features: Tables by survey id, as "[SET=]FILE" or frames. Text columns are categorical.
        categorical: Columns of numbers that are class codes.
        cube: Time series, as "[SET:]NAME=FILE.npz".
        images: "[SET=]FOLDER" of pictures named for their surveys, or the patches from `geolabel sample`.
        threads: By default, every core.
        output: The store's folder.
    """
    categorical = [categorical] if isinstance(categorical, str) else list(categorical or ())
    pending = [
        sources.feature_table(table, name, categorical.__contains__, threads=threads)
        for name, table in _items(features)
    ]
    columns = {name for source in pending for name in source.index.columns}
    if unknown := [name for name in categorical if name not in columns]:
        raise InputError(
            f"no feature table has the categorical column {unknown[0]!r}; there are {listing(sorted(columns), 20)}"
        )
    for label, path in _items(cube, r"(?:(?:pa|po|sites):)?[\w-]+"):
        set_name, _, name = (label or Path(path).stem).rpartition(":")
        if name == IMAGE or name in SETS:
            raise InputError(f"{name!r} cannot name a cube; write [SET:]NAME=FILE.npz, as in po:landsat=cubes.npz")
        pending.append(sources.npz_array(Path(path), name, set_name or None))
    pending += [sources.images(Path(path), name) for name, path in _items(images)]
    sets: dict[str, Surveys] = {}
    if glc is not None:
        download = geolifeclef.Download.find(Path(glc))
        download.describe()
        sets = {
            name: geography.read(path, sites=name == "sites")
            for name, path in download.metadata.items()
            if name != "po"
        }
        if po is not None:
            sets["po"] = geography.read(po)
        elif "po" in download.metadata:
            log.info("No PO surveys are packed without --po; `geolabel aggregate` makes that file.")
        pending += download.sources(sets, threads)
    elif po is not None:
        raise InputError("--po goes with --glc; for your own data, pass it to train")
    if not pending:
        raise InputError("give something to pack: --glc, --features, --cube or --images")
    with claim(Path(output), "store", keep="sources"):
        _write(Path(output), pending, sets, geolifeclef.PATCH_CRS if glc is not None else "", threads)
    return Path(output)


def _items(given: Any, label: str = "|".join(SETS)) -> list[tuple[str | None, Any]]:
    """Pairs of what stands before "=", if anything, and the source."""
    if isinstance(given, Mapping):
        if wrong := [name for name in given if not re.fullmatch(label, name)]:
            raise InputError(f"{wrong[0]!r} is not a set; there are {', '.join(SETS)}")
        return list(given.items())
    items: list[tuple[str | None, Any]] = []
    for item in given if isinstance(given, list | tuple) else [] if given is None else [given]:
        match = re.fullmatch(f"({label})=(.+)", item) if isinstance(item, str) else None
        items.append((match[1], os.path.expanduser(match[2])) if match else (None, item))  # noqa: PTH111
    return items


def _check_agreement(pending: list[sources.Pending], layouts: list[packing.Layout | None]) -> None:
    """Sources that offer the same thing must agree on its form, and must not both offer it for one survey."""
    offers: dict[str, list[tuple[sources.Pending, str]]] = {}
    for source, layout in zip(pending, layouts, strict=True):
        columns = [] if layout else [column for column in source.index if column.name not in PLACE]
        forms = {f"column {column.name}": "text" if column.dtype == pl.String else "numbers" for column in columns}
        if layout:
            forms[source.name] = f"of shape {layout.shape}"
        for item, form in forms.items():
            for other, other_form in offers.setdefault(item, []):
                if form != other_form:
                    raise InputError(f"{item} is {form} in {source.name} but {other_form} in {other.name}")
                if other.set == source.set:
                    mine, theirs = (part.index["survey_id"].cast(pl.String) for part in (source, other))
                    if len(both := mine.filter(mine.is_in(theirs.implode()))):
                        raise InputError(
                            f"{other.name} and {source.name} both give {item} for survey {both[0]}; if they are for "
                            "different sets, say so, as in pa=FILE and po=FILE"
                        )
            offers[item].append((source, form))


def _write(
    folder: Path, pending: list[sources.Pending], sets: dict[str, Surveys], patch_crs: str, threads: int | None
) -> None:
    layouts = [None if source.is_table else packing.find_layout(source) for source in pending]
    _check_agreement(pending, layouts)
    homes = [folder / "sources" / source.fingerprint() for source in pending]
    needed = sum(
        source.index.height * layout.nbytes if layout else source.index.estimated_size()
        for source, layout in zip(pending, layouts, strict=True)
    )
    needed -= sum(file.stat().st_size for home in homes for file in home.glob("*.*"))
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{folder}: the store needs {needed / 1e9:,.1f} GB more, but only {free / 1e9:,.1f} GB are free"
        )
    entries, problems = [], []
    for source, layout, home in zip(pending, layouts, homes, strict=True):
        state = packing.pack(source, layout, home, threads)
        own = [(path, cause) for _, path, cause in state["problems"]]
        own += [(f"{source.name} of survey {id_}", cause) for id_, cause in source.missing]
        problems += [(source.set or "", *problem) for problem in own]
        unreadable = len(state["problems"])
        if not sets:  # a download has been described already
            form = f"shape {layout.shape}" if layout else f"{len(set(source.index.columns) - set(PLACE))} columns"
            packed = source.index["survey_id"].count() - unreadable
            log.info(f"{source.name} for {source.set or 'every set'}: {packed:,} surveys, {form}")
        if own:
            log.warning(
                f"Warning: {unreadable:,} unreadable and {len(source.missing):,} missing files, whose surveys go "
                f"without {source.name}: {listing([': '.join(problem) for problem in own], 3)}. "
                f"All are in {folder / 'problems.csv'}"
            )
        entries.append({
            "folder": home.relative_to(folder).as_posix(), "kind": "array" if layout else "table", "name": source.name,
            "set": source.set, "digest": state["digest"], "nodata": state["nodata"],
        })  # fmt: skip
    manifest = {
        "patch_crs": patch_crs,
        "sources": entries,
        "surveys": {name: part.digest for name, part in sets.items()},
    }
    before = read_manifest(folder, "store")["surveys"] if (folder / "store.json").exists() else {}
    for name in SETS:
        if name not in sets:
            (folder / f"{name}.parquet").unlink(missing_ok=True)
        elif before.get(name) != sets[name].digest or not (folder / f"{name}.parquet").exists():
            sets[name].write(folder / f"{name}.parquet")
    if problems:
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows([("set", "file", "problem"), *problems])
        write_text(folder / "problems.csv", text.getvalue())
    else:
        (folder / "problems.csv").unlink(missing_ok=True)
    write_manifest(folder, "store", manifest)
    for stale in set((folder / "sources").iterdir()) - set(homes):
        shutil.rmtree(stale)
