"""A folder of maps: now, and perhaps in a future."""

import logging
from contextlib import ExitStack
from pathlib import Path

import geolabel
from geolabel.support.errors import InputError

from tighnari_model.mapping.cells import Canvas
from tighnari_model.mapping.sheet import FILES, Areas, Sheet
from tighnari_model.mapping.windows import Painter
from tighnari_model.reporting.map_page import write_map_page

log = logging.getLogger(__name__)
NAMES = [*FILES, *(f"future/{name}" for name in FILES), "change.csv", "index.html"]


def write_atlas(folder: Path, painter: Painter, canvases: list[Canvas]) -> None:
    """`canvases` has the present's predictors, and then any future's."""
    model, grid = painter.model, canvases[0].grid
    areas = Areas(grid, len(model.species))
    with ExitStack() as stack:
        sheets = [Sheet(own, grid, painter, stack) for own in [folder, folder / "future"][: len(canvases)]]
        for painted in painter.paint_all(canvases):
            ranges = [own and sheet.add(own) for sheet, own in zip(sheets, painted, strict=True)]
            if len(painted) == 2 and all(painted):
                areas.add(painted[0], ranges[0], painted[1], ranges[1])  # type: ignore[arg-type]

    for title, sheet in zip(["cells", "future cells"], sheets, strict=False):
        if not sheet.oddities.answered:
            raise InputError(f"none of the map's {title} has most of its predictors: do the layers cover one area?")
        for line in sheet.oddities.lines(title):
            log.info(line)
    change = areas.table(model.vocabulary) if len(sheets) == 2 else None
    if change is not None:
        geolabel.write_table(change, folder / "change.csv")
    write_map_page(folder / "index.html", model, painter.outlook, grid, [sheet.preview for sheet in sheets], change)
