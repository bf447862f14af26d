"""Previews as small SVG maps, with records, hatching, a scale bar and a legend."""

import base64
import io
import math
from html import escape

import matplotlib
import numpy as np
from geolabel import Grid
from PIL import Image

COLOUR_MAP = "YlGn"
_LEVELS = 32
_PALETTE = matplotlib.colormaps[COLOUR_MAP](np.linspace(0.02, 1, _LEVELS), bytes=True)[:, :3]
_SEA = "#dde6ec"
_WIDTH = 1000


def aspect_of(grid: Grid) -> float:
    """A cell's height on the ground, over its width."""
    _, latitude = grid.transform @ (grid.shape[1] / 2, grid.shape[0] / 2)
    squeeze = max(math.cos(math.radians(latitude)), 0.2) if grid.crs.is_geographic else 1
    own = grid.transform
    return math.hypot(own.b, own.e) / math.hypot(own.a, own.d) / squeeze


def _png(levels: np.ndarray, palette: np.ndarray) -> str:
    """An image of numbered colours, as a link to itself. The number after the last is transparent."""
    picture, content = Image.fromarray(levels.astype(np.uint8)), io.BytesIO()
    picture.putpalette([*palette.ravel().tolist(), 0, 0, 0])
    picture.save(content, "png", transparency=len(palette))
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"


class Drawing:
    """Maps of the part of a preview that `has_data`. A preview's pixel is `step` cells wide."""

    def __init__(self, grid: Grid, step: int, has_data: np.ndarray) -> None:
        self.grid, self.step = grid, step
        rows, columns = (np.flatnonzero(has_data.any(axis=axis)) for axis in (1, 0))
        self.crop = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
        self.shape = has_data[self.crop].shape
        self.height = round(_WIDTH * self.shape[0] / self.shape[1] * aspect_of(grid))
        self.south_up = grid.transform.e > 0

    def _upright(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[self.crop][::-1] if self.south_up else pixels[self.crop]

    def _image(self, link: str, extra: str = "") -> str:
        return f'<image {extra} width="{_WIDTH}" height="{self.height}" preserveAspectRatio="none" href="{link}"/>'

    def colours(self, values: np.ndarray, thinning: int = 1) -> str:
        """Values from 0 to 1, with NaN for no data."""
        values = self._upright(values)[::thinning, ::thinning]
        levels = np.where(np.isnan(values), _LEVELS, np.rint(values.clip(0, 1) * (_LEVELS - 1)))
        return self._image(_png(levels, _PALETTE))

    def hatching(self, mask: np.ndarray, name: str) -> str:
        """A hidden definition of hatching over a mask, which `map` can show by `name`."""
        stencil = self._image(_png(~self._upright(mask), np.full((1, 3), 255)))
        return (
            f'<svg width="0" height="0" style="position:absolute"><mask id="{name}">{stencil}</mask>'
            f'<pattern id="{name}-lines" width="11" height="11" patternUnits="userSpaceOnUse" '
            'patternTransform="rotate(45)"><rect width="1.8" height="11" fill="#6b6b6b"/></pattern></svg>'
        )

    def records(self, lon: np.ndarray, lat: np.ndarray, most: int) -> str:
        """Dots at some places: one for each spot of the picture, and no more than `most`."""
        row, column = self.grid.pixels(lon, lat)
        x = (column / self.step - self.crop[1].start) / self.shape[1] * _WIDTH
        y = (row / self.step - self.crop[0].start) / self.shape[0] * self.height
        spots = np.column_stack([x, self.height - y if self.south_up else y])
        spots = spots[((spots >= 0) & (spots <= [_WIDTH, self.height])).all(axis=1)]
        spots = np.random.default_rng(0).permutation(np.unique(np.rint(spots / 3).astype(int) * 3, axis=0))[:most]
        path = "".join(f"M{x} {y}h0" for x, y in spots.tolist())
        size = 7 if len(spots) < 300 else 4
        return f'<path class="records" d="{path}" stroke="#b0186b" stroke-width="{size}" stroke-linecap="round"/>'

    def _scale_bar(self) -> str:
        width_km = math.sqrt(self.grid.typical_km2 / aspect_of(self.grid)) * self.step * self.shape[1]
        if not width_km > 0:
            return ""
        power = 10 ** math.floor(math.log10(width_km / 4))
        km = max(own * power for own in (1, 2, 5) if own * power <= width_km / 4)
        length, base = km / width_km * _WIDTH, self.height - 18
        return (
            f'<path d="M20 {base}h{length:.0f}" stroke="#333" stroke-width="4"/>'
            f'<text x="20" y="{base - 10}" font-size="26" stroke="white" stroke-width="5" paint-order="stroke">'
            f"{km:,g} km</text>"
        )

    def map(self, layers: str, hatching: str, caption: str) -> str:
        size = f'width="{_WIDTH}" height="{self.height}"'
        return (
            f'<figure class="map"><figcaption>{escape(caption)}</figcaption>'
            f'<svg class="map" role="img" aria-label="{escape(caption)}" viewBox="0 0 {_WIDTH} {self.height}" '
            f'preserveAspectRatio="xMinYMin"><rect {size} fill="{_SEA}"/>{layers}'
            f'<rect class="hatching" {size} fill="url(#{hatching}-lines)" mask="url(#{hatching})"/>'
            f"{self._scale_bar()}</svg></figure>"
        )


def legend(title: str, top: float = 1.0, threshold: float | None = None) -> str:
    """The colours from 0 to `top`, with a mark at a species' threshold."""
    bar = _png(np.arange(_LEVELS)[None], _PALETTE)
    ticks = "".join(
        f'<text x="{12 + 300 * share}" y="50" text-anchor="middle">{share * top:.3g}</text>'
        for share in (0, 0.25, 0.5, 0.75, 1)
    )
    mark = ""
    if threshold is not None:
        mark = f'<path d="M{12 + 300 * threshold:.0f} 18v20" stroke="#222" stroke-width="2"/>'
        title += "; the line marks the range's threshold"
    return (
        f'<svg width="440" height="56" font-size="12"><text x="12" y="12">{escape(title)}</text>'
        f'<image x="12" y="21" width="300" height="14" preserveAspectRatio="none" href="{bar}"/>{mark}{ticks}</svg>'
    )
