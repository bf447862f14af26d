"""Finding the parts of a GeoLifeCLEF download by pattern, since its copies spell their names differently."""

import logging
import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import polars as pl
from geolabel.support.errors import InputError, listing
from geolabel.surveys import Surveys

from tighnari_model.data import formats
from tighnari_model.data.sources import FileList, Pending, feature_table, file_array, walk
from tighnari_model.data.store import IMAGE, SETS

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
_CLASS_CODES = re.compile(r"LandCover(-([1-5]|9|10|11))?")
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
    files: dict[tuple[str, str], FileList] = field(default_factory=dict)

    @classmethod
    def find(cls, folder: Path) -> "Download":
        download, root = cls(metadata_files(folder)), len(str(folder))
        for entry in walk(folder):
            name = entry.name.lower()
            if name.endswith(".csv") and not re.search("monthly|series|metadata", name):
                set_name = _classify(entry.path[root:])[0]
                kind = next((kind for kind in _TABLES if kind in re.sub(r"[\W_]", "", name)), None)
                if set_name and kind:
                    download.tables.setdefault((set_name, kind), Path(entry.path))
            elif name.endswith((".pt", *formats.PICTURES)) and (number := _NUMBERED.search(entry.name)):
                set_name, kind = _classify(
                    entry.path[root : len(entry.path) - len(number[0])] + name[name.rindex(".") :]
                )
                if set_name and kind:
                    if (set_name, kind) not in download.files:
                        download.files[set_name, kind] = FileList()
                    download.files[set_name, kind].add(entry, *number.span(1))
        return download

    def _array(self, set_name: str, name: str) -> list[FileList]:
        complete = [kinds for kinds in _ARRAYS[name] if all((set_name, kind) in self.files for kind in kinds)]
        return [self.files[set_name, kind] for kind in complete[0]] if complete else []

    def describe(self) -> None:
        """Say what was found and what is missing."""
        for set_name in SETS:
            counts = {name: len(parts[0].ids) for name in _ARRAYS if (parts := self._array(set_name, name))}
            has = {"metadata": set_name in self.metadata} | {kind: (set_name, kind) in self.tables for kind in _TABLES}
            found = [name for name in has if has[name]] + [f"{count:,} {name} files" for name, count in counts.items()]
            missing = [name for name in has if not has[name]] + [
                f"{name} files" for name in _ARRAYS if name not in counts
            ]
            log.info(
                "%s: found %s; missing %s",
                TITLES[set_name],
                ", ".join(found) or "nothing",
                ", ".join(missing) or "nothing",
            )

    def sources(self, sets: dict[str, Surveys], threads: int | None) -> list[Pending]:
        """The sources for the given surveys of each set."""
        pending = []
        for set_name, surveys in sets.items():
            ids, tables = surveys.table["survey_id"], []
            if set_name in self.metadata:
                own = feature_table(
                    self.metadata[set_name],
                    set_name,
                    lambda name: name in ("region", "country"),
                    _METADATA,
                    threads=threads,
                )
                # The training file has BLACK SEA where the test file has BLACKSEA.
                own.index = own.index.with_columns(
                    pl.selectors.by_name("region", require_all=False).str.replace_all(r"\s", "")
                )
                tables.append(own)
            for kind in _TABLES:
                # A column that the test sites lack would be learnt from, and then be of no use.
                if (set_name, kind) in self.tables and ("sites" not in sets or ("sites", kind) in self.tables):
                    tables.append(
                        feature_table(
                            self.tables[set_name, kind],
                            set_name,
                            lambda name: bool(_CLASS_CODES.fullmatch(name)),
                            threads=threads,
                        )
                    )
            for table in tables:
                table.index = table.index.filter(
                    pl.col("survey_id").is_in(ids.cast(table.index["survey_id"].dtype).implode())
                )
            arrays = [
                file_array(parts, name, set_name, ids) for name in _ARRAYS if (parts := self._array(set_name, name))
            ]
            for array in arrays:
                array.nodata = -1 if array.name == IMAGE and (set_name, "tiff") in self.files else None
            if set_name == "po" and not arrays:
                log.info("PO has no patches or cubes here, so the far expert will learn from its tables alone.")
            pending += [source for source in tables + arrays if source.index.height]
        return pending
