"""One species' map as a PNG, with a GeoTIFF beside it."""

import logging
from pathlib import Path
from typing import Any

import geolabel
import numpy as np
import rasterio
from geolabel.support import html
from geolabel.support.errors import InputError
from geolabel.support.files import whole
from PIL import Image

from tighnari_model.mapping.cells import Canvas
from tighnari_model.mapping.preview import Preview
from tighnari_model.mapping.windows import Painter
from tighnari_model.query import Oddities
from tighnari_model.reporting.map_drawing import COLOUR_MAP, aspect_of

log = logging.getLogger(__name__)
_SOFTWARE = "tighnari-model"


def picture_paths(output: Path) -> list[Path]:
    """The PNG and the GeoTIFF. The one that the user did not name may replace only a file that `map` wrote."""
    paths = [output if output.suffix.lower() == suffix else output.with_suffix(suffix) for suffix in (".png", ".tif")]
    (beside,) = set(paths) - {output}
    if beside.exists() and not _is_ours(beside):
        raise InputError(f"{beside}: it would be replaced, but map did not write it; move it, or choose another -o")
    return paths


def _is_ours(path: Path) -> bool:
    try:
        if path.suffix == ".png":
            with Image.open(path) as picture:
                return picture.info.get("Software") == _SOFTWARE
        with rasterio.open(path) as raster:
            return raster.tags().get("TIFFTAG_SOFTWARE") == _SOFTWARE
    except OSError:
        return False


def write_picture(png: Path, tif: Path, painter: Painter, canvas: Canvas) -> None:
    grid, (species,) = canvas.grid, painter.model.vocabulary.to_list()
    preview, oddities = Preview(grid, 1), Oddities()
    raster = geolabel.write_raster(tif, grid, [species], dtype="float32", nodata=np.nan, software=_SOFTWARE)
    with whole(png) as scratch, raster as write:
        for (painted,) in painter.paint_all([canvas]):
            if painted is not None:
                write(painted.window, painted.bands(painted.values, np.nan))
                oddities.add(painted.oddities)
                preview.add(painted, painted.values)
        if not oddities.answered:
            raise InputError("none of the map's cells has most of its predictors: do the layers cover one area?")
        _chart(painter, grid, preview, species).figure.savefig(scratch, dpi=200, metadata={"Software": _SOFTWARE})
    for line in oddities.lines("cells"):
        log.info(line)


def _chart(painter: Painter, grid: geolabel.Grid, preview: Preview, species: object) -> Any:
    title = f"Predicted range of species {species}" if isinstance(species, int) else f"Predicted range of {species}"
    scores = painter.model.scores(painter.outlook)
    if scores is not None and not scores["reliable"][0]:
        title += " (unreliable)"
    axes = html.chart(title, *(("longitude", "latitude") if grid.crs.is_geographic else ("x", "y")), height=4.6)
    left, top = grid.transform @ (0, 0)
    right, bottom = grid.transform @ (preview.shape[1] * preview.step, preview.shape[0] * preview.step)
    aspect = aspect_of(grid) * abs(grid.transform.a / grid.transform.e)
    style = {"cmap": COLOUR_MAP, "vmin": 0, "interpolation": "nearest", "aspect": aspect}
    image = axes.imshow(preview.band(0), extent=(left, right, bottom, top), **style)
    axes.set(facecolor="#eef2f5", ylim=sorted((bottom, top)))
    axes.figure.colorbar(image, shrink=0.6, label=painter.model.value_name)
    return axes
