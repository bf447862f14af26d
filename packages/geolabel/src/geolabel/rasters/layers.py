"""From what a user types after `--rasters` to named layers."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geolabel.support.errors import InputError, listing, name_of
lazy from geolabel.rasters.raster import rasters_in

if TYPE_CHECKING:  # a dataclass would resolve a lazy import
    from geolabel.rasters.raster import Raster

SUFFIXES = ".tif .tiff .gtiff .vrt .asc .grd .nc .nc4 .img .bil .bsq .bip .envi .flt .rst .sdat .jp2 .hgt .grib .grib2"
"""What is taken from a folder. A file that is named may be anything that GDAL reads."""
_MEANINGLESS = re.compile(r"(band|layer|lyr)[ ._]?\d*", re.IGNORECASE)  # what programs call a band with no name


@dataclass(frozen=True)
class Layer:
    """One band of a raster.

    Attributes:
        name: What its stack calls it.
        column: What `sample` calls it: the file's stem, then the band's description or number if there are several.
        aliases: Other names that mean it, the surest first.
        label: Its band's description, which other files' bands may share.
    """

    raster: Raster
    band: int
    name: str
    column: str
    aliases: tuple[str, ...] = ()
    label: str | None = None


def are_rasters(source: Any) -> bool:
    """Whether `source` names rasters, and not an area or a table."""
    if isinstance(source, list | tuple):
        return any(are_rasters(part) for part in source)
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, Mapping) or hasattr(type(source), "layers")
    _, path = _split(source)
    if path.is_dir() and not _is_raster(path):
        return any(map(_is_raster, path.iterdir())) and not all(map(Path.is_dir, path.iterdir()))
    return _is_raster(path) or (not path.exists() and glob.has_magic(str(path)))


def open_layers(rasters: Any, crs: object) -> list[Layer]:
    """The layers of all `rasters`, with names that differ even if case is ignored."""
    layers = [layer for name, path in _entries(rasters) for layer in _layers_at(path, name, crs)]
    if not layers:
        raise InputError("give one or more rasters")
    uses = Counter(layer.name.casefold() for layer in layers)
    for index, layer in enumerate(layers):
        if uses[layer.name.casefold()] > 1 and layer.name == layer.label:
            layers[index] = replace(layer, name=layer.aliases[-1])
    seen: dict[str, Layer] = {}
    for layer in layers:
        if (twin := seen.setdefault(layer.name.casefold(), layer)) is not layer:
            raise InputError(
                f"{twin.raster.path} and {layer.raster.path} both give a layer {layer.name!r}: give rasters different "
                f"names, as in other={layer.raster.path}"
            )
    return layers


def _entries(rasters: Any) -> Iterator[tuple[str | None, Path]]:
    """Each path or pattern, with the name that it was given."""
    if isinstance(rasters, str | os.PathLike):
        yield _split(rasters)
    elif isinstance(rasters, Mapping):
        yield from ((str(name), Path(path).expanduser()) for name, path in rasters.items())
    elif isinstance(rasters, Iterator | list | tuple):
        for part in rasters:
            yield from _entries(part)
    else:
        raise InputError(f"rasters must be files, folders, patterns or NAME=FILE, not {name_of(rasters)}")


def _split(entry: Any) -> tuple[str | None, Path]:
    name, equals, path = os.fspath(entry).partition("=")
    if equals and name.strip() and not Path(entry).exists() and not any(glob.iglob(os.fspath(entry))):  # noqa: PTH207
        return name.strip(), Path(path.strip()).expanduser()
    return None, Path(entry).expanduser()


def _is_raster(path: Path) -> bool:
    if path.is_dir():
        return (path / "hdr.adf").exists() or path.suffix == ".zarr"
    return path.suffix.lower() in SUFFIXES.split() and not path.name.startswith(".")


def _files(path: Path) -> list[Path]:
    """The rasters in a folder or that match a pattern, in natural order, or else the path itself."""
    if path.is_dir() and not _is_raster(path):
        found = list(path.iterdir())
    elif not path.exists() and glob.has_magic(str(path)):
        found = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    else:
        return [path]
    files = sorted(filter(_is_raster, found), key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))
    if not files:
        there = f", only {listing(sorted(file.name for file in found), 4)}" if found else ""
        raise InputError(f"{path}: found no raster there{there}")
    return files


def _layers_at(path: Path, name: str | None, crs: object) -> list[Layer]:
    file, colon, band = str(path).rpartition(":")
    if colon and not path.exists() and Path(file).is_file():
        layers = [_pick(_layers_of(Path(file), None, crs), band)]
    else:
        files = _files(path)
        if name is not None and len(files) > 1:
            raise InputError(f"{name}={path}: a name is for one file, but these are {len(files)}")
        layers = [layer for file in files for layer in _layers_of(file, name, crs)]
    if name is not None and len(layers) == 1:
        return [Layer(layers[0].raster, layers[0].band, name, name)]
    return layers


def _pick(layers: list[Layer], band: str) -> Layer:
    """The layer that FILE:BAND means, by its name or its number."""
    for layer in layers:
        if layer.name.casefold() == band.casefold():
            return layer
    if band.isdecimal() and 1 <= int(band) <= len(layers):
        return layers[int(band) - 1]
    raise InputError(f"{layers[0].raster.path}: it has no band {band!r}, but {listing([one.name for one in layers])}")


def _layers_of(path: Path, name: str | None, crs: object) -> list[Layer]:
    """A file's layers. A `name` stands in for its stem, and is then part of every layer's name."""
    stem, layers = name or path.stem, []
    for raster in rasters_in(path, crs):
        count = len(raster.descriptions)
        described = all(raster.descriptions) and len(set(raster.descriptions)) == count
        for band, description in enumerate(raster.descriptions):
            if raster.variable:
                label = raster.variable if count == 1 else f"{raster.variable}_{band + 1}"
            else:
                label = description if described and description else str(band + 1)
            in_full = f"{stem}_{label}"
            column = stem if count == 1 and not raster.variable else in_full
            if not (described or raster.variable) or _MEANINGLESS.fullmatch(label):
                layers.append(Layer(raster, band, column, column))
            else:
                layers.append(Layer(raster, band, in_full if name else label, column, (column, in_full), label))
    return layers
