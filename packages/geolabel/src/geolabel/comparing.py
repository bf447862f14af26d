"""Signs that two survey tables were not written in the same way."""

import polars as pl

from geolabel import earth
from geolabel.io.grouping import SAME_PLACE_M
from geolabel.labels import comparable, flatten


def swap_warning(a: pl.DataFrame, b: pl.DataFrame) -> list[str]:
    """A warning if two tables' extents meet only with longitude and latitude swapped."""

    def meet(one: pl.Series, other: pl.Series) -> bool:
        low, high, other_low, other_high = (
            float(part.gather_every(len(part) // 1000 + 1).quantile(q) or 0)
            for part in (one, other)
            for q in (0.02, 0.98)
        )
        return low - 1 <= other_high and other_low - 1 <= high

    if (
        not (meet(a["lon"], b["lon"]) and meet(a["lat"], b["lat"]))
        and meet(a["lon"], b["lat"])
        and meet(a["lat"], b["lon"])
    ):
        return ["Warning: the two tables cover the same area only if lon and lat are swapped in one of them."]
    return []


def overlap_warning(a: pl.DataFrame, b: pl.DataFrame) -> list[str]:
    """A warning if two tables share under a tenth of the smaller one's species."""
    one, other = comparable(flatten(a["species"]).unique().sort(), flatten(b["species"]).unique().sort())
    shared = one.is_in(other.implode()).sum()
    if 10 * shared >= min(len(one), len(other)):
        return []
    return [
        f"Warning: the two tables share only {shared} species. They probably name species differently, "
        f"as {one[0]!r} and {other[0]!r}."
    ]


def mismatches(a: pl.DataFrame, b: pl.DataFrame) -> list[str]:
    """Warnings that two survey tables have their coordinates swapped, or name their species differently."""
    both_have_species = "species" in a.columns and "species" in b.columns
    return swap_warning(a, b) + (overlap_warning(a, b) if both_have_species else [])


def moved_ids(a: pl.DataFrame, b: pl.DataFrame) -> pl.Series:
    """The survey ids that two tables put at different places."""
    ids_a, ids_b = comparable(a["survey_id"], b["survey_id"])
    theirs = b.select(ids_b, "lon", "lat").drop_nulls()
    both = a.select(ids_a, "lon", "lat").join(theirs, "survey_id").sort("survey_id")
    there = both.select(lon="lon_right", lat="lat_right")
    apart_km = earth.distance_km(earth.points_of(both), earth.points_of(there))
    return both["survey_id"].filter(apart_km * 1000 > SAME_PLACE_M)
