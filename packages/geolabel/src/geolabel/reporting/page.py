"""The exploratory report."""

import os
from html import escape
from itertools import cycle
from pathlib import Path
from typing import Unpack

import numpy as np
import polars as pl
from matplotlib.ticker import NullFormatter, PercentFormatter, StrMethodFormatter

from geolabel.comparing import overlap_warning, swap_warning
from geolabel.labels import Labels
from geolabel.nearby.partition import is_near, partition
from geolabel.reading import Reader
from geolabel.reporting import maps
from geolabel.support import html
from geolabel.support.files import check_output
from geolabel.support.options import FilePath, ReadOptions, Source
from geolabel.surveys import Surveys, year_span

_DISTANCE_SAMPLE = 500_000


def report(
    files: Source,
    *,
    pa: Source | None = None,
    radius_km: float = 10,
    output: FilePath = "report.html",
    **options: Unpack[ReadOptions],
) -> Path:
    """Write one self-contained page that maps and compares survey tables, and return its path.

    Args:
        files: A table, or a list of them. The output of `partition` brings its own near and far sites.
        pa: Presence-absence surveys, to measure the other tables' distances to.
        radius_km: What counts as near.
        output: An `.html` file.

    >>> import geolabel, tempfile
    >>> world = geolabel.simulate(pa_surveys=50, po_records=100, test_sites=10)
    >>> geolabel.report([world.po], pa=world.pa, output=tempfile.mkdtemp() + "/report.html").name
    'report.html'
    """
    check_output(output, files, pa, suffixes=(".html", ".htm"))
    sources = list(files) if isinstance(files, list | tuple) else [files]
    if pa is not None:
        sources = [pa, *(part for part in sources if not _same(part, pa))]
    with Reader(options) as reader:
        sets = dict(zip(_names(sources), (reader.read(part, need_species=False) for part in sources), strict=True))
    labels = {name: Labels.of(part.table) for name, part in sets.items() if "species" in part.table.columns}
    first, *others = sets.values()
    # The page is for sharing, so it names files without their folders.
    notes = [
        line.replace(str(source), name) if _is_path(source) else line
        for source, (name, part) in zip(sources, sets.items(), strict=True)
        for line in part.summary
    ]
    colours = dict(zip(sets, cycle(html.COLOURS)))
    for other in others:
        notes += swap_warning(first.table, other.table)
        if "species" in first.table.columns and "species" in other.table.columns:
            notes += overlap_warning(first.table, other.table)
    frame = maps.Frame(*(part.coordinates for part in sets.values()))
    sections = [
        _overview(sets, labels),
        html.section(
            "Where the surveys are",
            "All maps cover the same area.",
            *(maps.density(frame, part.coordinates, name) for name, part in sets.items()),
        ),
        _species(labels, colours) if labels else "",
        _distances(sets, None if pa is None else first, radius_km, colours),
        html.section("How the files were read", "", f"<pre>{escape(os.linesep.join(notes))}</pre>"),
    ]
    html.write(output, "Survey report", sections)
    return Path(output)


def _is_path(source: Source) -> bool:
    return isinstance(source, str | os.PathLike)


def _same(a: Source, b: Source) -> bool:
    return a is b or (_is_path(a) and _is_path(b) and Path(a) == Path(b))


def _is_partitioned(table: pl.DataFrame) -> bool:
    """Whether `partition` made it. A user's own column of that name may say train and test."""
    if not {"partition", "distance_km"} <= set(table.columns):
        return False
    return table["partition"].cast(pl.String).is_in(["near", "far"]).all()


def _names(sources: list[Source]) -> list[str]:
    names = [Path(part).name if _is_path(part) else f"table {at + 1}" for at, part in enumerate(sources)]
    return [name if names.count(name) == 1 else f"{name} ({at + 1})" for at, name in enumerate(names)]


def _overview(sets: dict[str, Surveys], labels: dict[str, Labels]) -> str:
    rows = []
    for name, part in sets.items():
        span, counts = year_span(part.table), ["–"] * 3
        if (own := labels.get(name)) is not None and len(own.codes):
            counts = [
                f"{len(own.vocabulary):,}",
                f"{len(own.codes) / len(part):.1f}",
                f"{(own.frequencies() < 100).mean():.0%}",
            ]
        rows.append([name, f"{len(part):,}", *counts, f"{span[0]}–{span[1]}" if span else "–"])
    return html.table(
        ["table", "surveys", "species", "species per survey", "species in under 100 surveys", "years"], rows
    )


def _histogram(
    sets: dict[str, np.ndarray],
    colours: dict[str, str],
    edges: np.ndarray,
    xlabel: str,
    ylabel: str,
    mark: float | None = None,
) -> str:
    axes = html.chart("", xlabel, ylabel)
    for name, values in sets.items():
        shares = np.histogram(values.clip(edges[0], edges[-1]), edges)[0] / max(len(values), 1)
        axes.stairs(shares, edges, label=f" {name}", linewidth=1.8, color=colours[name])
        axes.stairs(shares, edges, fill=True, alpha=0.12, color=colours[name])
    if mark is not None:
        axes.axvline(mark, color="#555555", linestyle=":")
    axes.set_xscale("log")
    axes.xaxis.set(major_formatter=StrMethodFormatter("{x:,g}"), minor_formatter=NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    html.legend(axes)
    return html.picture(axes, f"Histogram of {xlabel}")


def _species(labels: dict[str, Labels], colours: dict[str, str]) -> str:
    def counts(sets: dict[str, np.ndarray], xlabel: str, ylabel: str) -> str:
        most = max(values.max(initial=10) for values in sets.values())
        return _histogram(sets, colours, 2.0 ** np.arange(np.log2(most) + 1.01) * 0.999, xlabel, ylabel)

    lengths = {name: np.diff(own.offsets) for name, own in labels.items()}
    return html.section(
        "How full the lists are",
        "Raw records hold one species each, and plots many; aggregation moves records towards plots. "
        "Each bin is twice as wide as the last. Surveys with no species are left out.",
        counts({name: own[own > 0] for name, own in lengths.items()}, "species per survey", "share of surveys"),
        counts({name: own.frequencies() for name, own in labels.items()}, "surveys per species", "share of species"),
    )


def _distances(sets: dict[str, Surveys], pa: Surveys | None, radius_km: float, colours: dict[str, str]) -> str:
    tables: dict[str, pl.DataFrame] = {}
    for name, part in sets.items():
        if pa is not None and part is not pa:
            step = (len(part) - 1) // _DISTANCE_SAMPLE + 1
            sites = Surveys(part.table.select("survey_id", "lon", "lat").gather_every(step))
            label = name if step == 1 else f"{name}, 1 in {step}"
            tables[label], colours[label] = partition(sites, pa=pa, radius_km=radius_km).table, colours[name]
        elif pa is None and _is_partitioned(part.table):
            tables[name] = part.table
            radius_km = part.provenance.get("parameters", {}).get("radius_km", radius_km)
    if not tables:
        return ""
    km = {name: table["distance_km"].drop_nulls().to_numpy() for name, table in tables.items()}
    edges = 10 ** np.arange(-1, np.log10(max(values.max(initial=100) for values in km.values())) + 0.25, 0.25)
    plots = np.empty((0, 2)) if pa is None else pa.coordinates
    return html.section(
        "Near and far",
        f"A site is near if a presence-absence (PA) survey lies within {radius_km:g} km.",
        *(maps.near_and_far(plots, Surveys(table).coordinates, is_near(table), name) for name, table in tables.items()),
        _histogram(km, colours, edges, "km to the nearest PA survey", "share of sites", radius_km),
    )
