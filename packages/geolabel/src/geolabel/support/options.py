"""The options that every function shares for reading its inputs. Light enough for `--help`."""

from os import PathLike
from typing import Any, Literal, TypedDict

type FilePath = str | PathLike[str]
type Source = Any
"""A path, a `Surveys`, a Polars or pandas frame, a GeoDataFrame, or a list of these."""
Strategy = Literal["loose", "balanced", "strict"]


class ReadOptions(TypedDict, total=False):
    """How to read an input. `READ_HELP` describes each option."""

    lon_column: str | None
    lat_column: str | None
    species_column: str | None
    id_column: str | None
    presence_column: str | None
    species_columns: str | None
    list_separator: str | None
    crs: str | None
    layer: str | None
    repeat_visits: Literal["split", "merge"] | None
    date_order: Literal["dmy", "mdy"] | None
    min_year: int | None
    max_year: int | None
    max_uncertainty_m: float | None
    keep_flagged: bool | None
    keep_names: bool | None


READ_HELP = {
    "lon_column": "The column of longitudes, or of x.",
    "lat_column": "The column of latitudes, or of y.",
    "species_column": "The column that names the species.",
    "id_column": "The column that names the survey. 'none' groups by place and day.",
    "presence_column": "The column that tells presences from absences.",
    "species_columns": "A wide table's species: names, FIRST:LAST or patterns (sp*), joined by commas, or 'none'.",
    "list_separator": "What separates several species in one cell. 'none' keeps cells whole.",
    "crs": "The CRS of coordinates that do not state theirs, such as EPSG:27700.",
    "layer": "The sheet, layer or archive member to read.",
    "repeat_visits": "For a plot visited in several years: a survey for each year, or one for all.",
    "date_order": "Whether 01/02/2024 is day first or month first.",
    "min_year": "Drop records before this year, or of unknown year.",
    "max_year": "Drop records after this year, or of unknown year.",
    "max_uncertainty_m": "Drop surveys whose stated coordinate uncertainty is greater.",
    "keep_flagged": "Keep fossils, cultivated, obscured and misplaced records, and incomplete checklists.",
    "keep_names": "Leave scientific names as written, with their authors and subspecies.",
}
