"""Finding the parts of a GeoLifeCLEF download by pattern, since its copies spell their names differently."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import geolabel
import polars as pl
from geolabel import Surveys
from geolabel.support.errors import InputError, listing
from geolabel.support.options import Source

from tighnari_model.data.store import IMAGE
from tighnari_model.ingest import formats
from tighnari_model.ingest.pending import Pending
from tighnari_model.ingest.pictures import FileList, file_array, walk
from tighnari_model.ingest.surveys import read_surveys

log = logging.getLogger(__name__)
PATCH_CRS = "EPSG:3035"
TITLES = {"pa": "PA train", "po": "PO", "sites": "PA test"}
_SETS = {
    "sites": r"(?<![a-z])pa[^a-z]*(metadata[^a-z]*)?test",
    "pa": r"(?<![a-z])pa[^a-z]*(metadata[^a-z]*)?train",
    "po": r"(?<![a-z])p[o0](?![a-z0-9])|presence.?only",
}
_TABLES = ("bioclimatic", "elevation", "footprint", "landcover", "soilgrids")
_METADATA = ("year", "geoUncertaintyInM", "areaInM2", "region", "country")
_NUMBERED = re.compile(r"(\d+)(?:_cube)?\.\w+$")
_ARRAYS = {IMAGE: (("tiff",), ("rgb", "nir")), "landsat": (("landsat",),), "climate": (("bioclim",),)}


@lru_cache(maxsize=4096)
def _classify(path: str) -> tuple[str | None, str | None]:
    """The set and the kind of array that a path names. Its deepest part that says so decides."""
    parts = path.lower().replace("\\", "/").split("/")[::-1]
    set_name = next((name for part in parts for name, pattern in _SETS.items() if re.search(pattern, part)), None)
    kinds = ("landsat", "bioclim") if path.endswith(".pt") else ("nir", "rgb")
    kind = next((kind for part in parts for kind in kinds if kind in part), None)
    return set_name, "tiff" if parts[0].endswith((".tif", ".tiff")) else kind


def metadata_files(folder: Path) -> dict[str, Path]:
    """Each set's table of surveys."""
    if not folder.is_dir():
        raise InputError(f"{folder}: it is not a folder")
    found: dict[str, Path] = {}
    editions: dict[str, Path] = {}
    for depth in range(4):
        for path in sorted(folder.glob("[!0-9.]*/" * depth + "[!.]*[mM]etadata*.csv")):
            if (set_name := _classify(path.name)[0]) is not None:
                found.setdefault(set_name, path)
                editions |= dict.fromkeys(re.findall(r"GLC\d\d", path.name.upper()), path)
    if len(editions) > 1:
        raise InputError(f"{folder}: it mixes editions, as in {listing([*editions.values()])}; give one's folder")
    if not found:
        raise InputError(f"{folder}: it holds no GeoLifeCLEF metadata, such as GLC25_PA_metadata_train.csv")
    return found


@dataclass
class Download:
    """The files of a download, by set."""

    metadata: dict[str, Path]
    tables: dict[tuple[str, str], Path] = field(default_factory=dict)
    files: dict[tuple[str, str], FileList] = field(default_factory=lambda: defaultdict(FileList))

    @classmethod
    def find(cls, folder: Path) -> Download:
        download = cls(metadata_files(folder))
        for entry in walk(folder):
            name, inner_path = entry.name.lower(), entry.path[len(str(folder)) :]
            if name.endswith(".csv") and not re.search("monthly|series|metadata", name):
                download._note_table(entry, inner_path)
            elif name.endswith((".pt", *formats.PICTURES)):
                download._note_array(entry, inner_path)
        return download

    def _note_table(self, entry: os.DirEntry[str], inner_path: str) -> None:
        set_name, _ = _classify(inner_path)
        letters = re.sub(r"[\W_]", "", entry.name.lower())
        kind = next((kind for kind in _TABLES if kind in letters), None)
        if set_name and kind:
            self.tables.setdefault((set_name, kind), Path(entry.path))

    def _note_array(self, entry: os.DirEntry[str], inner_path: str) -> None:
        if number := _NUMBERED.search(entry.name):
            # Without its id, a path is classified once for its whole folder.
            suffix = entry.name[entry.name.rindex(".") :].lower()
            set_name, kind = _classify(inner_path.removesuffix(number[0]) + suffix)
            if set_name and kind:
                self.files[set_name, kind].add(entry, *number.span(1))

    def _parts(self, set_name: str, array: str) -> list[FileList]:
        """The files that make up an array, or none."""
        for kinds in _ARRAYS[array]:
            if all((set_name, kind) in self.files for kind in kinds):
                return [self.files[set_name, kind] for kind in kinds]
        return []

    def describe(self) -> None:
        """Say what was found and what is missing."""
        for set_name, title in TITLES.items():
            has = {"metadata": set_name in self.metadata} | {kind: (set_name, kind) in self.tables for kind in _TABLES}
            for array in _ARRAYS:
                parts = self._parts(set_name, array)
                has[f"{len(parts[0].ids):,} {array} files" if parts else f"{array} files"] = bool(parts)
            found = ", ".join(name for name in has if has[name]) or "nothing"
            missing = ", ".join(name for name in has if not has[name]) or "nothing"
            log.info(f"{title}: found {found}; missing {missing}")

    def surveys(self, po: Source | None) -> dict[str, Surveys]:
        """The download's PA surveys and test sites, and the PO surveys that were aggregated from it."""
        sets = {}
        if "pa" in self.metadata:
            sets["pa"] = read_surveys(self.metadata["pa"])
        if "sites" in self.metadata:
            sets["sites"] = read_surveys(self.metadata["sites"], "sites")
        if po is not None:
            sets["po"] = read_surveys(po)
        elif "po" in self.metadata:
            log.info("No PO surveys are packed without --po; `geolabel aggregate` makes that file.")
        return sets

    def sources(self, sets: dict[str, Surveys]) -> list[Pending]:
        """The sources for the given surveys of each set."""
        # A table that the plots or the test sites lack would be of no use.
        needed_by = sets.keys() - {"po"}
        kinds = [kind for kind in _TABLES if all((set_name, kind) in self.tables for set_name in needed_by)]
        sources = []
        for set_name, surveys in sets.items():
            ids = surveys.table["survey_id"]
            arrays = self._arrays(set_name, ids)
            if set_name == "po" and not arrays:
                log.info("PO has no patches or cubes here, so the far expert will learn from its tables alone.")
            sources += [*self._tables(set_name, kinds, ids), *arrays]
        # `train` would take a column that only the records have for one of the plots' under another name.
        of_plots = {name.casefold() for source in sources if source.set == "pa" for name in source.index.columns}
        for source in sources:
            if of_plots and source.set == "po":
                source.index = source.index.drop(
                    name for name in source.index.columns if name.casefold() not in of_plots
                )
        return [source for source in sources if source.index.height]

    def _tables(self, set_name: str, kinds: list[str], ids: pl.Series) -> Iterator[Pending]:
        paths = [self.metadata.get(set_name), *(self.tables.get((set_name, kind)) for kind in kinds)]
        for path in filter(None, paths):
            only = _METADATA if path == self.metadata.get(set_name) else None
            table = geolabel.read_predictors(path, is_categorical=_is_class_code, only=only)
            if "region" in table.columns:  # the training file has BLACK SEA where the test file has BLACKSEA
                table = table.with_columns(pl.col("region").str.replace_all(r"\s", ""))
            wanted = pl.col("survey_id").is_in(ids.cast(table["survey_id"].dtype).implode())
            yield Pending(path.name, set_name, table.filter(wanted))

    def _arrays(self, set_name: str, ids: pl.Series) -> list[Pending]:
        arrays = {
            name: file_array(parts, name, set_name, ids) for name in _ARRAYS if (parts := self._parts(set_name, name))
        }
        if (set_name, "tiff") in self.files:
            arrays[IMAGE].nodata = -1
        return list(arrays.values())


def _is_class_code(column: str) -> bool:
    return bool(re.fullmatch(r"region|country|LandCover(-([1-5]|9|10|11))?", column))
