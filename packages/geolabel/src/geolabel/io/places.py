"""Where and when each row was recorded, and which survey it belongs to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from geolabel import earth
from geolabel.io import dates, values
from geolabel.io.columns import Roles, has_place, names_degrees
from geolabel.io.tables import RawTable
from geolabel.support.errors import InputError, listing
from geolabel.support.options import ReadOptions

ROLES = ("id", "group", "lon", "lat", "year", "month", "day", "date", "uncertainty", "travelled")


@dataclass(frozen=True)
class Rows:
    """A table's rows that are not blank.

    Attributes:
        cells: Their columns, as they were read.
        surveys: Each row's `survey_id` and any `lon`, `lat`, `year` and `uncertainty_m`.
        hashed: Whether the row has no id of its own, so that its place and day make one.
        filled: Which of the table's rows these are.
    """

    cells: pl.DataFrame
    surveys: pl.DataFrame
    hashed: pl.Series
    filled: pl.Series


def require(table: RawTable, roles: Roles, *needed: str) -> None:
    """Refuse a table that has no column for one of the `needed` roles."""
    for role in needed:
        if role not in roles:
            advice = ", or give its table of plots as well" if "id" in roles and "species" in roles else ""
            raise InputError(
                f"found no {role} column among {listing(table.names, 20)}; name it with --{role}-column{advice}"
            )


def identify(cells: pl.DataFrame, table: RawTable, roles: Roles, options: ReadOptions) -> Rows:
    """Give each row its survey. If `roles` has no coordinates, every row needs an id."""
    ids = _own_ids(cells, roles)
    place = _coordinates(cells, table, roles, options.get("crs")) if has_place(roles) else []
    filled = pl.repeat(True, cells.height, eager=True)
    if ids.has_nulls() and (not place or place[0].has_nulls()):
        filled = _filled(cells)
        cells, ids, place = cells.filter(filled), ids.filter(filled), [axis.filter(filled) for axis in place]
    if cells.is_empty() and not table.provenance:
        raise InputError("it has a header but no rows")
    hashed = ids.is_null()
    if hashed.any() and not place:
        raise InputError(f"data row {hashed.arg_true()[0] + 1} has no survey id")
    year, day = dates.years_and_days(cells, roles, need_day=hashed.any(), order=options.get("date_order"))
    if hashed.any():
        ids = ids.fill_null(survey_hash(place[0], place[1], day).cast(ids.dtype))
    found = [ids.alias("survey_id"), *place, year, _uncertainty(cells, table, roles)]
    surveys = pl.DataFrame([column for column in found if column is not None])
    if options.get("repeat_visits") == "split" and year is not None and not hashed.all():
        surveys = surveys.with_columns(pl.concat_str("survey_id", "year", separator="_", ignore_nulls=True))
    return Rows(cells, surveys, hashed, filled)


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


def unplaced(surveys: pl.DataFrame) -> dict[str, pl.Series]:
    """Masks of the rows that lie nowhere, by reason."""
    lon, lat = surveys["lon"], surveys["lat"]
    return {
        "without coordinates": lon.is_null() | lat.is_null(),
        "with coordinates out of range": (lon.abs() > 180) | (lat.abs() > 90),
        "at (0, 0)": (lon == 0) & (lat == 0),
    }


def require_places(rows: Rows) -> None:
    """Refuse a site that lies nowhere."""
    for reason, mask in unplaced(rows.surveys).items():
        if mask.any():
            row = mask.arg_true()[0]
            which = "" if rows.hashed[row] else f" (site {rows.surveys['survey_id'][row]})"
            raise InputError(f"data row {row + 1}{which} is a site {reason}; correct or remove it")


def outside_years(surveys: pl.DataFrame, options: ReadOptions) -> pl.Series | None:
    """A mask of the rows that the years asked for leave out, if any were."""
    first, last = options.get("min_year"), options.get("max_year")
    if first is None and last is None:
        return None
    if "year" not in surveys.columns:
        raise InputError("it has no year or date column to filter by")
    return ~surveys["year"].is_between(first or 0, last or 9999).fill_null(False)


def _own_ids(cells: pl.DataFrame, roles: Roles) -> pl.Series:
    """The ids that the table gives, or nulls. The copies of a shared eBird checklist have their group's."""
    if "id" in roles:
        ids = cells[roles["id"]]
        if "group" in roles:
            group = values.text(cells[roles["group"]])
            ids = values.blank(group, values.is_missing(group)).fill_null(ids.cast(pl.String))
        ids = values.keys(ids)
        if ids.null_count() < len(ids):
            return ids
    return pl.repeat(None, cells.height, dtype=pl.Int64, eager=True)


def _filled(cells: pl.DataFrame) -> pl.Series:
    """Which rows hold anything."""
    filled = pl.repeat(False, cells.height, eager=True)
    for column in cells:
        filled |= (values.text(column) if column.dtype == pl.String else column).is_not_null()
        if filled.all():
            break
    return filled


def _uncertainty(cells: pl.DataFrame, table: RawTable, roles: Roles) -> pl.Series | None:
    """Metres: as stated, or as far as the observer travelled."""
    metres = []
    if "uncertainty" in roles:
        metres.append(values.numbers(cells[roles["uncertainty"]], decimal_comma=table.decimal_comma, unit="m"))
    if "travelled" in roles:
        metres.append(values.numbers(cells[roles["travelled"]], decimal_comma=table.decimal_comma) * 1000)
    return pl.select(uncertainty_m=pl.max_horizontal(metres)).to_series() if metres else None


def _coordinates(cells: pl.DataFrame, table: RawTable, roles: Roles, crs: Any) -> list[pl.Series]:
    """WGS84 degrees. A blank is null, and a place that cannot be is out of range."""
    lon, lat = (values.coordinates(cells[roles[role]], decimal_comma=table.decimal_comma) for role in ("lon", "lat"))
    if source_crs := _crs_of(lon, lat, table.crs, crs):
        lon, lat = _to_wgs84(lon, lat, source_crs)
        if table.crs and _metre_sized(lon, lat):
            raise InputError("its coordinates do not fit the CRS that it states")
    if _most(lat.abs() > 90, lon, lat) and (lon.abs() <= 90).all():
        raise InputError(
            f"most values in {roles['lat']!r} are beyond ±90°, so lon and lat are probably swapped: "
            f"pass --lon-column {roles['lat']} --lat-column {roles['lon']}"
        )
    return [lon.alias("lon") + 0.0, lat.alias("lat") + 0.0]  # adding turns -0.0 into 0.0


def _crs_of(lon: pl.Series, lat: pl.Series, stated: Any, given: Any) -> Any:
    """The CRS that the source states, or else the one that the user gave. None stands for plain degrees."""
    if stated:
        return stated
    if given is not None:
        # A projected --crs may be meant for another input.
        plainly_degrees = stated is None and names_degrees(lon.name) and not _metre_sized(lon, lat)
        return None if plainly_degrees and not earth.parse_crs(given).is_geographic else given
    if stated == "":
        raise InputError("it does not state its CRS: pass --crs, such as --crs EPSG:4326")
    if _metre_sized(lon, lat):
        raise InputError(
            f"columns {lon.name!r} and {lat.name!r} hold values such as {lon.drop_nulls()[0]:.0f}, which look "
            "like metres, not degrees: pass their --crs, such as --crs EPSG:27700"
        )
    return None


def _to_wgs84(x: pl.Series, y: pl.Series, crs: Any) -> tuple[pl.Series, pl.Series]:
    """Reproject, leaving blanks and the placeholder (0, 0) as they are."""
    east, north = x.to_numpy(), y.to_numpy()
    lon, lat = earth.reproject(east, north, crs, earth.WGS84)
    unchanged = [(east == 0) & (north == 0), np.isnan(east) | np.isnan(north)]
    lon, lat = np.select(unchanged, [0, np.nan], lon), np.select(unchanged, [0, np.nan], lat)
    return pl.Series(lon, nan_to_null=True), pl.Series(lat, nan_to_null=True)


def _metre_sized(lon: pl.Series, lat: pl.Series) -> bool:
    return _most((lon.abs() > 360) | (lat.abs() > 360), lon, lat)


def _most(mask: pl.Series, lon: pl.Series, lat: pl.Series) -> bool:
    """Whether `mask` holds for most of the rows that have coordinates."""
    return 2 * mask.sum() > min(lon.count(), lat.count())
