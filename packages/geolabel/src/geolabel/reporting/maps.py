"""Maps of any number of points, drawn as counts in cells."""

from typing import Any

import numpy as np
from matplotlib.colors import LogNorm, to_rgba
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from geolabel import earth
from geolabel.support import html

_CELLS = 150


class Frame:
    """The extent that holds all of `sets`, arrays of longitude and latitude, even across the antimeridian."""

    def __init__(self, *sets: np.ndarray) -> None:
        bounds = [(part[:, 0].min(), part[:, 0].max()) for part in sets]
        self.turned = False
        if np.ptp(bounds) > 180:
            self.turned = bool(np.ptp([((lon := part[:, 0] % 360).min(), lon.max()) for part in sets]) < 180)
        lon, lat = zip(*((self.x(part), part[:, 1]) for part in sets), strict=True)
        low, high = (
            np.array([pick(map(pick_all, axis)) for axis in (lon, lat)])
            for pick, pick_all in ((min, np.min), (max, np.max))
        )
        self.squeeze = max(np.cos(np.radians((low[1] + high[1]) / 2)), 0.1)
        ground = np.maximum((high - low) * [self.squeeze, 1], 0.01)
        ground = np.maximum(ground, ground.max() / 2) * 1.08
        self.cells = np.ceil(ground / ground.max() * _CELLS).astype(int)
        self.cell_km = ground.max() / _CELLS * 111.2
        self.span = ground / [self.squeeze, 1]
        self.low = (low + high - self.span) / 2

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
        for axis, ends in ((axes.xaxis, "EW"), (axes.yaxis, "NS")):
            axis.set_major_locator(MaxNLocator(5))
            axis.set_major_formatter(
                FuncFormatter(lambda at, _, ends=ends: f"{abs(earth.wrap(at)):g}°{ends[int(earth.wrap(at) < 0)]}")
            )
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
