"""Self-contained HTML pages of tables and pictures. Both packages' reports are made of these."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

lazy from matplotlib import rc_context
lazy from matplotlib.figure import Figure

from geolabel.support.files import whole
from geolabel.support.options import FilePath

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"]
_STYLE = """
body{font:16px/1.5 system-ui,sans-serif;color:#222;max-width:64rem;margin:2rem auto;padding:0 1rem}
h1{font-size:1.7rem}h2{font-size:1.2rem;margin:2.2rem 0 .2rem}p{margin:.2rem 0 .8rem;color:#555}
table{border-collapse:collapse;font-variant-numeric:tabular-nums}
th{font-size:.85rem;vertical-align:bottom}td{white-space:nowrap}
th,td{padding:.3rem .8rem;text-align:right;border-bottom:1px solid #ddd}
th:first-child,td:first-child{text-align:left;padding-left:0}
img{width:31.5rem;max-width:100%;vertical-align:top;margin-bottom:.6rem}pre{white-space:pre-wrap;font-size:.85rem;color:#555}
"""


def chart(title: str = "", xlabel: str = "", ylabel: str = "", height: float = 4.0) -> Any:
    """Axes in the pages' style. The title is shown as written."""
    axes = Figure(figsize=(5.4, height), layout="compressed").subplots()
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.set_title(title, loc="left", fontsize=11, parse_math=False)
    axes.set_prop_cycle(color=COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def legend(axes: Any, columns: int = 2) -> None:
    """A legend below the chart, whose labels are shown as written."""
    with rc_context({"text.parse_math": False}):
        axes.figure.legend(loc="outside lower center", ncols=columns, frameon=False, fontsize=9)


def picture(axes: Any, description: str) -> str:
    """A chart as an embedded image."""
    png = io.BytesIO()
    axes.figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}">'


def section(title: str, explanation: str, *parts: str) -> str:
    """A heading and a line of text, over `parts` that are HTML already."""
    return f"<h2>{escape(title)}</h2><p>{escape(explanation)}</p>{''.join(parts)}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table of text."""

    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def write(path: FilePath, title: str, sections: Iterable[str]) -> None:
    """Save a page."""
    with whole(path) as scratch:
        scratch.write_text(
            '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
            f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>{''.join(sections)}</html>",
            encoding="utf-8",
        )
