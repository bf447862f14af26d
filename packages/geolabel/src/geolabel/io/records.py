"""One source's rows, cleaned into records: a survey, a place and at most one species each."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import polars as pl

from geolabel import earth
from geolabel.io import dates, lists, taxa, values
from geolabel.io.columns import DERIVED, Layout, find_layout, names_degrees
from geolabel.io.tables import Table
from geolabel.support.errors import InputError, listing
from geolabel.support.options import ReadOptions

Kind = Literal["surveys", "records", "mergeable", "sites", "predictions"]
"""Surveys lose their unusable rows. Records, which are presence-only, also lose whatever is no presence.
Mergeable ones are records, but keep a plot that has an id and no species. Sites must all be located.
Predictions need no coordinates."""


@dataclass
class Tally:
    """How many rows were read, why some were dropped, and which choices were made."""

    read: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.read += other.read
        self.dropped += other.dropped
        self.notes += [note for note in other.notes if note not in self.notes]

    def reasons(self) -> str:
        return ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.most_common() if count)


def identify(
    table: Table, layout: Layout, wanted: list[str], kind: Kind, options: ReadOptions
) -> tuple[pl.DataFrame, pl.DataFrame, pl.Series]:
    """The `wanted` cells of the rows that are not blank, each row's survey and place, and whether its id is a hash."""
    roles = layout.roles
    for role in ("id",) if kind == "predictions" else ("lon", "lat"):
        if role not in roles:
            raise InputError(f"found no {role} column among {listing(table.names, 20)}; name it with --{role}-column")
    frame = table.load(wanted)
    ids = values.keys(frame[roles["id"]]) if "id" in roles else None
    if ids is not None and ids.null_count() == len(ids):
        ids = None
    place = [] if kind == "predictions" else _coordinates(frame, table, roles, options.get("crs"))
    if (place[0] if place else frame[:, 0]).has_nulls() or (ids is not None and ids.has_nulls()):
        filled = pl.DataFrame([_filled(column) for column in frame]).select(pl.any_horizontal(pl.all())).to_series()
        frame, place = frame.filter(filled), [column.filter(filled) for column in place]
        ids = None if ids is None else ids.filter(filled)
    if frame.is_empty() and table.provenance == {}:
        raise InputError("it has a header but no rows")
    loose = ids.is_null() if ids is not None else pl.repeat(True, frame.height, eager=True)
    if kind == "predictions" and loose.any():
        raise InputError(f"data row {loose.arg_true()[0] + 1} has no survey id")
    year, day = dates.years_and_days(frame, roles, need_day=loose.any(), order=options.get("date_order"))
    columns = [*place] + ([year] if year is not None else [])
    if "uncertainty" in roles:
        metres = values.numbers(frame[roles["uncertainty"]], decimal_comma=table.decimal_comma, unit="m")
        columns.append(metres.alias("uncertainty_m"))
    if loose.any():
        hashed = survey_hash(place[0], place[1], day)
        ids = hashed if ids is None else ids.fill_null(hashed.cast(ids.dtype))
    assert ids is not None
    records = pl.DataFrame([ids.alias("survey_id"), *columns])
    if options.get("repeat_visits") == "split" and year is not None and not loose.all():
        records = records.with_columns(pl.concat_str("survey_id", "year", separator="_", ignore_nulls=True))
    return frame, records, loose


def clean(table: Table, kind: Kind, options: ReadOptions, name: str) -> tuple[pl.DataFrame, Tally]:
    """Records with the survey table's columns, and `counted`: true once for each row that was kept."""
    layout = find_layout(table.names, options)
    roles = layout.roles
    frame, records, loose = identify(table, layout, layout.needed, kind, options)
    ids, tally = records["survey_id"], Tally(frame.height)
    keep = pl.repeat(True, frame.height, eager=True)
    for reason, mask in _unusable(frame, records, roles, kind, options).items():
        keep = _drop(keep, mask, reason, tally)
    species, rows, refused = _species(frame, layout, None if loose.all() else ids, kind, options, tally)
    if species is None and kind in ("records", "mergeable"):
        species = pl.repeat(name, frame.height, eager=True)
        tally.notes.append(f"no species column, so every row is a record of {name!r}")
    counted = keep
    for reason, mask in refused.items():
        counted = _drop(counted, mask, reason, tally)
    if species is not None and (kind == "records" or (loose.any() and kind != "sites" and not layout.wide)):
        named = species.is_not_null().to_numpy()
        has_species = named if rows is None else np.bincount(rows, named, frame.height) > 0
        counted = _drop(counted, (loose | (kind == "records")) & ~pl.Series(has_species), "without a species", tally)
    if layout.derived and ids.is_unique().all():
        records = records.with_columns(_derived(frame[name]) for name in layout.derived)
    # A plot with its own id stays, though none of its rows is a presence.
    records = records.with_columns(counted=counted, keep=counted if kind == "records" else counted | (keep & ~loose))
    if rows is not None:
        records = records[rows]
    if species is not None:
        records = records.with_columns(species=values.blank(species, ~records["counted"]))
        records = _parallel_lists(records, rows)
    if rows is not None:
        records = records.with_columns(pl.col("counted") & pl.Series(rows).is_first_distinct())
    return (records if records["keep"].all() else records.filter("keep")).drop("keep"), tally


def survey_hash(lon: pl.Series, lat: pl.Series, day: pl.Series | None) -> pl.Series:
    """The id of a survey that has none: SplitMix64 over nanodegrees and the day. It must never change."""
    state = np.zeros(len(lon), np.uint64)
    for part in (lon * 1e9).round(), (lat * 1e9).round(), day:
        if part is not None:
            state += part.cast(pl.Int64, strict=False).fill_null(0).to_numpy().view(np.uint64)
        state += np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return pl.Series((state >> np.uint64(1)).view(np.int64))


def _filled(cells: pl.Series) -> pl.Series:
    return (values.text(cells) if cells.dtype == pl.String else cells).is_not_null()


def _drop(keep: pl.Series, mask: pl.Series, reason: str, tally: Tally) -> pl.Series:
    mask = mask.fill_null(False) & keep
    tally.dropped[reason] += int(mask.sum())
    return keep & ~mask


def _coordinates(frame: pl.DataFrame, table: Table, roles: dict[str, str], crs: Any) -> list[pl.Series]:
    """WGS84 degrees. A blank is null, and a place that cannot be is out of range."""
    lon, lat = (values.coordinates(frame[roles[role]], decimal_comma=table.decimal_comma) for role in ("lon", "lat"))
    located = len(lon) - max(lon.null_count(), lat.null_count())
    metre_sized = 2 * ((lon.abs() > 360) | (lat.abs() > 360)).sum() > located
    if table.crs == "" and crs is None:
        raise InputError("it does not state its CRS: pass --crs, such as --crs EPSG:4326")
    named_degrees = table.crs is None and names_degrees(lon.name) and not metre_sized
    if table.crs or (crs is not None and (not named_degrees or earth.parse_crs(crs).is_geographic)):
        x, y = lon.to_numpy(), lat.to_numpy()
        east, north = earth.reproject(x, y, table.crs or crs, earth.WGS84)
        zero, blank = (x == 0) & (y == 0), np.isnan(x) | np.isnan(y)
        lon, lat = (pl.Series(np.select([zero, blank], [0, np.nan], part), nan_to_null=True) for part in (east, north))
        if table.crs and 2 * ((lon.abs() > 360) | (lat.abs() > 360)).sum() > located:
            raise InputError("its coordinates do not fit the CRS that it states")
    elif metre_sized:
        raise InputError(
            f"columns {lon.name!r} and {lat.name!r} hold values such as {lon.drop_nulls()[0]:.0f}, which look "
            "like metres, not degrees: pass their --crs, such as --crs EPSG:27700"
        )
    if 2 * (lat.abs() > 90).sum() > located and (lon.abs() <= 90).all():
        raise InputError(
            f"most values in {roles['lat']!r} are beyond ±90°, so lon and lat are probably swapped: "
            f"pass --lon-column {roles['lat']} --lat-column {roles['lon']}"
        )
    return [lon.alias("lon") + 0.0, lat.alias("lat") + 0.0]


def _unusable(
    frame: pl.DataFrame, records: pl.DataFrame, roles: dict[str, str], kind: Kind, options: ReadOptions
) -> dict[str, pl.Series]:
    """Masks of the rows that cannot be placed, or that a filter leaves out."""
    if kind == "predictions":
        return {}
    lon, lat = records["lon"], records["lat"]
    masks = {
        "without coordinates": lon.is_null() | lat.is_null(),
        "with coordinates out of range": (lon.abs() > 180) | (lat.abs() > 90),
        "at (0, 0)": (lon == 0) & (lat == 0),
    }
    for reason, mask in masks.items():
        if kind == "sites" and mask.any():
            row = mask.arg_true()[0]
            which = f" (site {records['survey_id'][row]})" if "id" in roles else ""
            raise InputError(f"data row {row + 1}{which} is a site {reason}; correct or remove it")
    if "obscured" in roles:
        flags = frame[roles["obscured"]].cast(pl.String)
        masks["with obscured coordinates"] = flags.str.contains(r"(?i)^\s*(?:true|t|1|yes|y|wahr|vrai)\s*$")
    first, last = options.get("min_year"), options.get("max_year")
    if first is not None or last is not None:
        if "year" not in records.columns:
            raise InputError("it has no year or date column to filter by")
        masks["outside the years"] = ~records["year"].is_between(first or 0, last or 9999).fill_null(False)
    return masks


def _species(
    frame: pl.DataFrame, layout: Layout, ids: pl.Series | None, kind: Kind, options: ReadOptions, tally: Tally
) -> tuple[pl.Series | None, np.ndarray | None, dict[str, pl.Series]]:
    if "species" in layout.roles:
        tally.notes.append(f"species from column {layout.roles['species']!r}")
        return taxa.long_species(frame, layout, ids, options.get("list_separator"))
    try:
        species, rows, note = taxa.wide_species(frame, layout, chosen=bool(options.get("species_columns")))
    except InputError:
        if kind != "sites":
            raise
        return None, None, {}
    if layout.wide:
        tally.notes.append(note or f"no species columns; skipped: {listing(layout.wide)}")
    return species, rows, {}


def _derived(cells: pl.Series) -> pl.Series:
    """A column that a geolabel command added, as it was before it was written as text."""
    dtype = DERIVED[cells.name]
    if cells.name == "nearest_id":
        return values.keys(cells)
    if dtype == pl.List and cells.dtype != pl.List:
        items = lists.split(values.text(cells).fill_null(""), " ")
        return items.list.eval(pl.element().filter(pl.element() != "")).cast(dtype, strict=False)
    return values.text(cells) if dtype == pl.String else cells.cast(dtype, strict=False)


def _parallel_lists(records: pl.DataFrame, rows: np.ndarray | None) -> pl.DataFrame:
    """Give each species its own share or weight, so that they stay together when species are sorted."""
    for name in {"share", "weight"} & set(records.columns):
        position = 0 if rows is None else np.arange(len(rows)) - np.searchsorted(rows, rows)
        records = records.with_columns(pl.col(name).list.get(pl.lit(position), null_on_oob=True))
    return records
