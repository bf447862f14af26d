"""Charts as plain SVG, small enough that a page can hold thousands."""

from collections.abc import Sequence
from html import escape

import numpy as np

_BLUE = "#0072b2"
_LEFT, _RIGHT, _TOP, _BASE = 38, 222, 22, 118


def importance_bars(rows: Sequence[tuple[str, float | None]], most: int = 10) -> str:
    """The predictors whose shuffling costs the most AUC."""
    ranked = sorted(((name, value) for name, value in rows if value is not None), key=lambda own: -own[1])[:most]
    if not ranked:
        return "<p>It has too few held-out presences to weigh its predictors.</p>"
    longest, parts = max(ranked[0][1], 0.01), []
    for at, (name, value) in enumerate(ranked):
        y, length = 34 + 19 * at, max(value, 0) / longest * 190
        parts.append(
            f'<text x="184" y="{y}" text-anchor="end">{escape(name[:28])}</text>'
            f'<path d="M190 {y - 4}h{length:.0f}" stroke="{_BLUE}" stroke-width="12"/>'
            f'<text x="{195 + length:.0f}" y="{y}">{round(value, 3) + 0.0:.3f}</text>'
        )
    title = '<text x="190" y="13">held-out AUC lost without it</text>'
    return f'<svg width="440" height="{24 + 19 * len(ranked)}" font-size="12">{title}{"".join(parts)}</svg>'


def response_curve(name: str, values: list, heights: np.ndarray, top: float, quantiles: list[float] | None) -> str:
    """A line over a numeric range, with a tick at every twentieth of the surveys, or else a bar for each class."""
    y = _BASE - heights / top * (_BASE - _TOP)
    if quantiles is None:
        width = (_RIGHT - _LEFT) / len(values)
        x = _LEFT + width * (np.arange(len(values)) + 0.5)
        body = "".join(
            f'<path d="M{a:.0f} {_BASE}V{b:.0f}" stroke="{_BLUE}" stroke-width="{0.7 * width:.1f}">'
            f"<title>{escape(own)}</title></path>"
            for a, b, own in zip(x, y, values, strict=True)
        )
        labels = f'<text x="{_LEFT}" y="138">highest in class {escape(values[int(heights.argmax())][:18])}</text>'
    else:
        low, high = values[0], values[-1]
        x, ticks = (np.interp(own, [low, high], [_LEFT, _RIGHT]) for own in (values, quantiles))
        points = " ".join(f"{a:.0f},{b:.1f}" for a, b in zip(x, y, strict=True))
        rug = "".join(f"M{own:.0f} {_BASE}v6" for own in ticks)
        body = f'<polyline points="{points}" fill="none" stroke="{_BLUE}" stroke-width="2"/>'
        body += f'<path d="{rug}" stroke="#555"/>'
        labels = f'<text x="{_LEFT}" y="138">{low:.4g}</text>'
        labels += f'<text x="{_RIGHT}" y="138" text-anchor="end">{high:.4g}</text>'
    return (
        f'<svg width="230" height="146" font-size="11">'
        f'<text x="{_LEFT}" y="12" font-weight="600">{escape(name[:30])}</text>'
        f'<path d="M{_LEFT} {_TOP}V{_BASE}H{_RIGHT}" fill="none" stroke="#999"/><g text-anchor="end">'
        f'<text x="34" y="{_TOP + 4}">{top:.2g}</text><text x="34" y="{_BASE + 3}">0</text></g>{body}{labels}</svg>'
    )
