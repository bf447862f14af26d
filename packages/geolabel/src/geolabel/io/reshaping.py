"""Tables that hold their places in another way: as rows above the species, or as well-known text."""

import re
from dataclasses import replace

import polars as pl
lazy import geopandas

from geolabel.io import columns, names, tables, values
from geolabel.io.tables import RawTable
from geolabel.support.errors import InputError
from geolabel.support.options import ReadOptions

_WKT = re.compile(r"(?:SRID=(\d+);)?\s*(?:MULTI)?(?:POINT|LINESTRING|POLYGON)\s*[ZM]*\s*\(", re.IGNORECASE)
_NO_PLOT = re.compile(r"layer|stratum|total|sum|freq(?:uency)?|constancy|notes?|remarks?|comments?", re.IGNORECASE)


def reshape(table: RawTable, options: ReadOptions) -> RawTable:
    """The table with a row for each plot or record, and with its coordinates in columns if it has any."""
    roles = columns.named_roles(table.names, options)
    if columns.has_place(roles) or table.provenance or len(table.names) < 2:
        return table
    for name, cells in table.top.items():
        if found := next(filter(None, map(_WKT.match, cells)), None):
            return _from_wkt(table, name, f"EPSG:{found[1]}" if found[1] else None)
    return _turned(table, options) if _has_plots_in_columns(table, roles, options) else table


def _from_wkt(table: RawTable, name: str, crs: str | None) -> RawTable:
    cells = table.load(filter(None, table.names))
    text = values.text(cells[name]).str.replace(r"(?i)^SRID=\d+;", "")
    text = values.blank(text, values.is_missing(text))
    shapes = geopandas.GeoSeries.from_wkt(text.to_numpy(), on_invalid="ignore")
    if len(unread := text.filter(pl.Series(shapes.isna().to_numpy())).drop_nulls()):
        raise InputError(f"{unread[0][:60]!r} in column {name!r} is not a point such as POINT (8.5 47.2)")
    return replace(tables.with_points(cells.drop(name), shapes, crs), decimal_comma=table.decimal_comma)


def _has_plots_in_columns(table: RawTable, roles: columns.Roles, options: ReadOptions) -> bool:
    """Whether the first column names species or coordinates, and the other columns' names mean nothing."""
    first = table.names[0]
    if set(roles.values()) - {first}:
        return False
    labels = table.top[first]
    if columns.has_place(columns.named_roles([first, *labels], options)):
        return True
    return len(table.names) > 2 and (roles.get("species") == first or names.look_scientific(labels))


def _turned(table: RawTable, options: ReadOptions) -> RawTable:
    """The classic vegetation table, with a row for each of its columns."""
    first, plots = table.names[0], [name for name in table.names[1:] if name and not _NO_PLOT.fullmatch(name)]
    columns.refuse_twins(table.names, plots)
    cells = table.load([first, *plots]).cast(pl.String)
    labels = values.text(cells.to_series(0))
    cells, row_names = cells.filter(labels.is_not_null()), labels.drop_nulls().to_list()
    if not row_names:
        return table
    # The header holds the plots' ids, unless it is a row of coordinates or dates, or another row has the ids.
    header = first
    if not set(columns.named_roles([first], options)) - {"species"}:
        header = "index" if "id" in columns.named_roles(row_names, options) else "plot"
    turned = cells[:, 1:].transpose(include_header=True)
    upright = tables.from_columns(_told_apart([header, *row_names]), turned)
    return replace(upright, decimal_comma=table.decimal_comma, notes=(*table.notes, "its columns are read as plots"))


def _told_apart(labels: list[str]) -> list[str]:
    """A species has a row for each layer that it grows in. Padding keeps those apart until keys are made of them."""
    seen: dict[str, None] = {}
    for label in labels:
        while label in seen:
            label += " "
        seen[label] = None
    return list(seen)
