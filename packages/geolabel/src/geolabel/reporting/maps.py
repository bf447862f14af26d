"""Maps of any number of points, drawn as counts in cells."""

from typing import Any

import numpy as np
from matplotlib.colors import LogNorm, to_rgba
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from geolabel import earth
from geolabel.support import html

_CELLS = 150
_MARGIN = 1.08


def _across_the_antimeridian(sets: tuple[np.ndarray, ...]) -> bool:
    """Whether the points fit in half the world only when longitudes run from 0 to 360."""

    def width(longitudes: list[np.ndarray]) -> float:
        return max(map(np.max, longitudes)) - min(map(np.min, longitudes))

    return width([part[:, 0] for part in sets]) > 180 and width([part[:, 0] % 360 for part in sets]) < 180


def _degrees(positive: str, negative: str) -> FuncFormatter:
    def label(at: float, _: int) -> str:
        at = earth.wrap(at)
        return f"{abs(at):g}°{negative if at < 0 else positive}"

    return FuncFormatter(label)


class Frame:
    """The extent that holds all of `sets`, arrays of longitude and latitude, even across the antimeridian."""

    def __init__(self, *sets: np.ndarray) -> None:
        self.turned = _across_the_antimeridian(sets)
        low = np.min([(self.x(part).min(), part[:, 1].min()) for part in sets], axis=0)
        high = np.max([(self.x(part).max(), part[:, 1].max()) for part in sets], axis=0)
        middle = (low + high) / 2
        self.squeeze = max(np.cos(np.radians(middle[1])), 0.1)  # a degree of longitude, in degrees of latitude
        ground = np.maximum((high - low) * [self.squeeze, 1], 0.01)
        ground = np.maximum(ground, ground.max() / 2)  # neither side is under half the other
        ground *= _MARGIN
        self.cells = np.ceil(ground / ground.max() * _CELLS).astype(int)
        self.cell_km = ground.max() / _CELLS * earth.KM_PER_DEGREE
        self.span = ground / [self.squeeze, 1]
        self.low = middle - self.span / 2

    def x(self, points: np.ndarray) -> np.ndarray:
        """Longitudes as drawn."""
        return points[:, 0] % 360 if self.turned else points[:, 0]

    def counts(self, points: np.ndarray) -> np.ndarray:
        """The number of points in each cell, by row and column."""
        column = ((self.x(points) - self.low[0]) * (self.cells[0] / self.span[0])).astype(np.int64)
        row = ((points[:, 1] - self.low[1]) * (self.cells[1] / self.span[1])).astype(np.int64)
        return np.bincount(row * self.cells[0] + column, minlength=self.cells.prod()).reshape(self.cells[::-1])

    def draw(self, axes: Any, cells: np.ndarray, **style: Any) -> Any:
        """Show an image over the frame."""
        (west, south), (east, north) = self.low, self.low + self.span
        axes.xaxis.set(major_locator=MaxNLocator(5), major_formatter=_degrees("E", "W"))
        axes.yaxis.set(major_locator=MaxNLocator(5), major_formatter=_degrees("N", "S"))
        axes.set_facecolor("#f5f5f2")
        extent = (west, east, south, north)
        return axes.imshow(
            cells, extent=extent, origin="lower", aspect=1 / self.squeeze, interpolation="nearest", **style
        )


def density(frame: Frame, points: np.ndarray, title: str) -> str:
    """A map of how many surveys each cell holds."""
    axes, counts = html.chart(title, height=4.6), frame.counts(points)
    image = frame.draw(axes, np.ma.masked_equal(counts, 0), norm=LogNorm(1, max(counts.max(), 10)))
    bar = axes.figure.colorbar(
        image, shrink=0.6, format="{x:,.0f}", ticks=LogLocator(), label=f"surveys per {frame.cell_km:.3g} km cell"
    )
    bar.ax.yaxis.set_minor_formatter(NullFormatter())
    return html.picture(axes, f"Map of {title}")


def near_and_far(pa: np.ndarray, sites: np.ndarray, near: np.ndarray, title: str) -> str:
    """A map of near and far sites over the PA surveys."""
    layers = [("PA", pa, "#c4c4c4"), ("near", sites[near], html.COLOURS[0]), ("far", sites[~near], html.COLOURS[1])]
    frame = Frame(np.vstack([pa, sites]))
    axes, cells = html.chart(title, height=4.6), np.zeros((*frame.cells[::-1], 4))
    for label, points, colour in layers:
        if len(points):
            cells[frame.counts(points) > 0] = to_rgba(colour)
            axes.scatter([], [], marker="s", color=colour, label=f"{label} ({len(points):,})")
    frame.draw(axes, cells)
    html.legend(axes, columns=3)
    return html.picture(axes, f"Map of {title}")
