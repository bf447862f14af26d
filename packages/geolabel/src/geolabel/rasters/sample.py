"""Raster values and patches at sites."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import polars as pl

from geolabel import earth
from geolabel.io import writers
from geolabel.labels import run_starts
from geolabel.reading import Reader
from geolabel.support.errors import InputError, naming, require_range
from geolabel.support.files import check_output, whole
from geolabel.support.limits import check_memory
from geolabel.support.options import FilePath, ReadOptions, Source
from geolabel.support.parallel import imap, slices, thread_count
from geolabel.surveys import provenance

_WINDOW_PIXELS = 1 << 16


@dataclass(frozen=True)
class Samples:
    """`table` holds `survey_id`, `lon`, `lat` and, without patches, a column per band.

    `patches` has the shape (site, band, row, column). Missing values are null in one and NaN in the other.
    """

    table: pl.DataFrame
    bands: list[str]
    patches: np.ndarray | None
    summary: list[str]


def sample(
    sites: Source,
    rasters: FilePath | Sequence[FilePath],
    *,
    patch_px: int | None = None,
    threads: int | None = None,
    output: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> Samples:
    """Read the pixel under each site, or the square around it, from every band of every raster.

    Each block of a raster is read once. Scales and offsets are applied. No-data and places outside a raster
    are missing, and counted.

    Args:
        sites: The places to read at.
        rasters: Anything that rasterio reads, in any CRS.
        patch_px: The side of a patch, in each raster's own pixels. The site's pixel is at `patch_px // 2`.
        threads: By default, every core.
        output: A table file, or `.npz` for patches. `tighnari-model prepare` takes both.

    >>> import geolabel, numpy as np, polars as pl, rasterio, tempfile
    >>> path = tempfile.mkdtemp() + "/height.tif"
    >>> place = {"crs": "EPSG:4326", "transform": rasterio.Affine(1, 0, 8, 0, -1, 48)}
    >>> with rasterio.open(path, "w", width=2, height=1, count=1, dtype="int16", **place) as raster:
    ...     raster.write(np.array([[[400, 900]]], "int16"))
    >>> sites = pl.DataFrame({"survey_id": [1, 2], "lon": [9.5, 20.0], "lat": 47.5})
    >>> geolabel.sample(sites, path).table["height"].to_list()
    [900.0, None]
    """
    require_range("patch_px", patch_px, 1, 1024)
    paths = [Path(path) for path in ([rasters] if isinstance(rasters, str | os.PathLike) else rasters)]
    check_output(output, sites, **({"suffixes": (".npz",)} if patch_px else {}))
    bands = [_band_names(path) for path in paths]
    names = [name for own in bands for name in own]
    if not names or len({*names, "survey_id", "lon", "lat"}) < len(names) + 3:
        raise InputError("give one or more rasters with different names, none of them lon or lat")
    with Reader(options) as reader:
        places = reader.read(sites, "sites")
    table, size, summary = places.table.select("survey_id", "lon", "lat"), patch_px or 1, list(places.summary)
    check_memory(len(places) * len(names) * size**2 * 4, "pass fewer sites at a time")
    values = np.full((len(places), len(names), size, size), np.nan, np.float32 if patch_px else np.float64)
    for path, part in zip(paths, np.split(values, np.cumsum([len(own) for own in bands])[:-1], axis=1), strict=True):
        outside = _read(path, table, part, threads)
        gaps = sum(int(np.isnan(part[rows]).any(axis=(1, 2, 3)).sum()) for rows in slices(len(part), 4096))
        summary.append(f"{path}: {outside:,} sites outside it, {gaps - outside:,} others with missing values")
    if not patch_px:
        table = table.hstack(pl.DataFrame(values[:, :, 0, 0], names, orient="row").fill_nan(None))
    if output is not None and patch_px:
        columns = {name: column.to_numpy() for name, column in table.to_dict().items()}
        if table["survey_id"].dtype == pl.String:
            columns["survey_id"] = columns["survey_id"].astype(str)
        with whole(output) as scratch, scratch.open("wb") as file:
            np.savez(file, values=values, bands=names, allow_pickle=False, **columns)
    elif output is not None:
        writers.write(
            [table], output, provenance("sample", {"rasters": [path.name for path in paths]}, sites=places.digest)
        )
    return Samples(table, names, values if patch_px else None, summary)


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    try:
        import rasterio
    except ImportError:
        raise InputError("reading rasters needs rasterio: install geolabel with its [rasters] extra") from None
    with naming(path, OSError, rasterio.errors.RasterioError), rasterio.open(path) as raster:
        yield raster


def _band_names(path: Path) -> list[str]:
    with warnings.catch_warnings(action="ignore"), _open(path) as raster:
        if raster.crs is None or not raster.count:
            raise InputError("it does not state its CRS" if raster.count else "it has no bands of its own")
        described = all(raster.descriptions) and len(set(raster.descriptions)) == raster.count
        suffixes = raster.descriptions if described else raster.indexes
        return [path.stem] if raster.count == 1 else [f"{path.stem}_{suffix}" for suffix in suffixes]


def _read(path: Path, table: pl.DataFrame, out: np.ndarray, threads: int | None) -> int:
    """Fill `out` (site, band, row, column) window by window, and count the sites outside the raster."""
    with _open(path) as raster:
        x, y = earth.reproject(table["lon"].to_numpy(), table["lat"].to_numpy(), earth.WGS84, raster.crs.to_wkt())
        if raster.crs.is_geographic and raster.bounds.right > 180:  # longitudes from 0 to 360
            x = np.where(x < raster.bounds.left, x + 360, x)
        to_pixels, shape = ~raster.transform, np.array(raster.shape)
        window = np.array(raster.block_shapes[0])  # whole blocks, and enough of them to be worth a call
        window[0] *= max(_WINDOW_PIXELS // window.prod(), 1)
        scales, offsets = (np.array(part)[:, None] for part in (raster.scales, raster.offsets))
    with np.errstate(invalid="ignore"):
        pixels = np.floor(
            np.column_stack(
                [to_pixels.d * x + to_pixels.e * y + to_pixels.f, to_pixels.a * x + to_pixels.b * y + to_pixels.c]
            )
        )
    inside = np.flatnonzero(((pixels >= 0) & (pixels < shape)).all(axis=1))
    size = out.shape[-1]
    corners = pixels[inside].astype(np.int64) - size // 2
    first, last = np.maximum(corners, 0) // window, np.minimum(corners + size - 1, shape - 1) // window
    across, touched = -(-shape[1] // window[1]), []  # each window and site that meet, packed into one number
    for step in np.ndindex(*(last - first).max(axis=0, initial=0) + 1):
        meets = np.flatnonzero((first[:, 0] + step[0] <= last[:, 0]) & (first[:, 1] + step[1] <= last[:, 1]))
        touched.append(((first[meets, 0] + step[0]) * across + first[meets, 1] + step[1]) << 32 | meets)
    pairs = np.sort(np.concatenate(touched))
    groups = np.split(pairs, np.flatnonzero(run_starts(pairs >> 32)))[1:]

    def read(part: slice) -> None:
        with _open(path) as raster:
            for group in groups[part]:
                start, sites = np.array(divmod(group[0] >> 32, across)) * window, group & (2**32 - 1)
                stop = np.minimum(start + window, shape)
                block = raster.read(window=tuple(zip(start.tolist(), stop.tolist(), strict=True)), masked=True)
                if size == 1:
                    rows, columns = (corners[sites] - start).T
                    out[inside[sites], :, 0, 0] = (
                        block[:, rows, columns].astype(float).filled(np.nan) * scales + offsets
                    ).T
                    continue
                data = (block.astype(float).filled(np.nan) * scales[..., None] + offsets[..., None]).astype(out.dtype)
                for site, corner in zip(inside[sites], corners[sites], strict=True):
                    low, high = np.maximum(corner, start), np.minimum(corner + size, stop)
                    out[site, :, *map(slice, low - corner, high - corner)] = data[
                        :, *map(slice, low - start, high - start)
                    ]

    batch = len(groups) // (8 * thread_count(threads)) + 1
    list(imap(read, slices(len(groups), batch), threads, f"Sampling {path.name}"))
    return len(out) - len(inside)
