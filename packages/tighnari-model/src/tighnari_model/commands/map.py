"""`map`: one species' predicted range over a grid of sites."""

from pathlib import Path

import geolabel
import numpy as np
import polars as pl
import rasterio
from geolabel.support import html
from geolabel.support.errors import InputError, listing, name_of
from geolabel.support.files import check_output, whole
from geolabel.support.options import FilePath, Source

from tighnari_model.data.store import Store
from tighnari_model.model import Model


def map(
    model: FilePath, *, store: FilePath, sites: Source, species: str | int, output: FilePath = "range.png"
) -> list[Path]:
    """Draw a species' probability at `geolabel grid`'s sites, as a PNG and a GeoTIFF, and return their paths.

    Args:
        model: A folder that `train` finished.
        store: A store with the model's columns for the grid's sites.
        sites: The output of `geolabel grid`.
        species: One of the model's species.
        output: A `.png` or `.tif` file. The other is written beside it.
    """
    check_output(output, suffixes=(".png", ".tif"))
    trained, opened = Model(model), Store.open(store)
    places = trained.read_sites(sites, opened, "sites")
    names = trained.vocabulary.cast(pl.String).to_list()
    if str(species) not in names:
        raise InputError(f"{model}: it does not know the species {species}; it has {listing(names)}")
    frame = geolabel.Frame(points := places.select("lon", "lat").to_numpy())
    (columns, west, width), (rows, top, height) = (_axis(values, sites) for values in (frame.x(points), -points[:, 1]))
    if (rows.max() + 1) * (columns.max() + 1) > 50_000_000:
        raise InputError(f"{name_of(sites)}: the sites do not lie on a grid; make them with `geolabel grid`")
    cells = np.full((rows.max() + 1, columns.max() + 1), np.nan, np.float32)
    for answer in trained.answers(places, opened, "sites"):
        cells[rows[answer.rows], columns[answer.rows]] = answer.probabilities[:, names.index(str(species))]
    axes = html.chart(f"Predicted range of {'species ' * str(species).isdecimal()}{species}", height=4.6)
    frame.span = np.array([width, height]) * cells.shape[::-1]
    frame.low = np.array([west, -top - frame.span[1]])
    image = frame.draw(axes, cells[::-1], vmin=0, cmap="YlGn")
    axes.figure.colorbar(
        image, shrink=0.6, label="probability of presence" if trained.pa else "probability of a record"
    )
    paths = [Path(output).with_suffix(suffix) for suffix in (".png", ".tif")]
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(width, 0, west, 0, -height, -top), "nodata": np.nan}
    with whole(paths[0]) as png, whole(paths[1]) as tif:
        axes.figure.savefig(png, dpi=200)
        with rasterio.open(
            tif, "w", height=len(cells), width=cells.shape[1], count=1, dtype="float32", compress="deflate", **place
        ) as raster:
            raster.write(cells, 1)
    return paths


def _axis(values: np.ndarray, sites: Source) -> tuple[np.ndarray, float, float]:
    """Each site's cell along one axis, the first cell's outer edge, and the cells' size."""
    gaps, offsets = np.diff(np.unique(values.round(9))), values - values.min()
    step = offsets.max() / np.rint(offsets.max() / gaps.min()) if len(gaps) else np.nan
    if not np.abs(offsets / step - np.rint(offsets / step)).max() < 0.01:
        raise InputError(
            f"{name_of(sites)}: the sites do not lie on a grid of two or more rows and columns; "
            "make them with `geolabel grid`"
        )
    return np.rint(offsets / step).astype(np.int64), values.min() - step / 2, step
