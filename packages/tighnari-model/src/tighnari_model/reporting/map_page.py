"""The page of a folder of maps."""

from pathlib import Path
from typing import Protocol

import numpy as np
import polars as pl
from geolabel import Grid
from geolabel.support import html
from geolabel.support.parallel import imap

from tighnari_model.model import Model
from tighnari_model.model_folder import Outlook
from tighnari_model.reporting.browser import browser
from tighnari_model.reporting.map_drawing import Drawing, legend

_BYTES_FOR_COLOURS, _DOTS_IN_ALL, _MOST_DOTS = 12_000_000, 300_000, 3000
_SWITCHES = (
    '<p><label><input type="checkbox" id="records" checked> records (pink dots)</label>'
    '<label><input type="checkbox" id="hatching" checked> hatching, where predictors are unlike any trained on'
    "</label></p>"
)


class Bands(Protocol):
    """A picture for each species, then richness, and last the share that is not applicable."""

    step: int

    def band(self, number: int) -> np.ndarray: ...


def write_map_page(
    path: Path, model: Model, outlook: Outlook, grid: Grid, times: list[Bands], change: pl.DataFrame | None
) -> None:
    """`times` has the present, and then any future."""
    drawing = Drawing(grid, times[0].step, np.isfinite(times[0].band(-1)))
    captions = ["Now", "Future"] if change is not None else [""]
    hatching = "".join(drawing.hatching(own.band(-1) > 0.5, f"hatch{at}") for at, own in enumerate(times))
    scores = model.scores(outlook)
    species = model.vocabulary.to_frame() if scores is None else scores
    if change is not None:
        species = species.hstack(change.drop("species"))
        species = species.with_columns(
            change=pl.when(pl.col("km2_now") > 0).then(pl.col("km2_future") / pl.col("km2_now") - 1)
        )

    panels = []
    for row, colours, dots in zip(
        species.rows(named=True), _colours(drawing, times, species.height), _dots(model, drawing), strict=True
    ):
        layers = [colours[0] + dots, *colours[1:]]
        maps = "".join(drawing.map(own, f"hatch{at}", captions[at]) for at, own in enumerate(layers))
        panels.append(
            f'{_change(row)}{legend(model.value_name, threshold=row.get("threshold"))}<div class="figures">{maps}</div>'
        )

    sections = [
        html.section("Species", _how(model, outlook, grid), hatching, _SWITCHES),
        browser(species, panels, ["surveys", "auc", "change"]),
        _richness(model, drawing, times, captions, species) if species.height > 1 else "",
    ]
    html.write(path, "Species maps", sections)


def _how(model: Model, outlook: Outlook, grid: Grid) -> str:
    how = f"Cells are about {grid.typical_km2**0.5:.2g} km wide; a picture's pixel may average several. "
    if outlook == "environment":
        how += "From the environment alone, these maps show where a species could live, not where it has reached. "
    if not model.folder.has("pa"):
        how += (
            "The model learnt from records without absences, so a value ranks places and is no probability of presence."
        )
    return how


def _colours(drawing: Drawing, times: list[Bands], species: int) -> list[list[str]]:
    """Each species' images, as sharp as the page's size allows."""
    thinning = 1

    def draw(number: int) -> list[str]:
        return [drawing.colours(own.band(number), thinning) for own in times]

    while True:
        images = list(imap(draw, range(species), None, None))
        if sum(len(image) for own in images for image in own) <= _BYTES_FOR_COLOURS or thinning >= min(drawing.shape):
            return images
        thinning += 1


def _dots(model: Model, drawing: Drawing) -> list[str]:
    """Each species' records. An exported model has none."""
    folder = model.folder
    if not folder.sets:
        return [""] * len(model.species)
    places = folder.places(np.arange(len(folder.labels.offsets) - 1))
    lon, lat = places["lon"].to_numpy(), places["lat"].to_numpy()
    surveys_of = folder.labels.matrix(len(folder.vocabulary)).tocsc()
    most = min(_DOTS_IN_ALL // len(model.species), _MOST_DOTS)
    rows = (surveys_of.indices[surveys_of.indptr[own] : surveys_of.indptr[own + 1]] for own in model.species)
    return [drawing.records(lon[own], lat[own], most) if len(own) else "" for own in rows]


def _change(row: dict) -> str:
    if "km2_now" not in row:
        return ""
    return (
        f"<p>Its range goes from {row['km2_now']:,.0f} to {row['km2_future']:,.0f} km²: "
        f"{row['km2_lost']:,.0f} are lost, and {row['km2_gained']:,.0f} gained if it can reach them.</p>"
    )


def _richness(model: Model, drawing: Drawing, times: list[Bands], captions: list[str], species: pl.DataFrame) -> str:
    bands = [own.band(-2) for own in times]
    top = max(np.ceil(np.nanmax(bands) / 4) * 4, 4)
    maps = "".join(drawing.map(drawing.colours(own / top), f"hatch{at}", captions[at]) for at, own in enumerate(bands))
    title = "expected number of species" if model.folder.has("pa") else "number of ranges"
    explanation = f"Of the {species.height:,} species mapped"
    if "reliable" in species.columns:
        explanation += f", {(~species['reliable']).sum():,} of them unreliable"
    return html.section("Richness", f"{explanation}.", legend(title, top), f'<div class="figures">{maps}</div>')
