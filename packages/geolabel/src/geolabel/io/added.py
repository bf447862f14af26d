"""The columns that geolabel's commands add to a survey table, told from a user's own of the same names."""

from collections.abc import Collection, Sequence

import polars as pl

from geolabel.io import lists, values

ADDED: dict[str, pl.DataType] = {
    "n_merged": pl.Int64(),
    "nearest_id": pl.String(),
    "distance_km": pl.Float64(),
    "partition": pl.String(),
    "share": pl.List(pl.Float64),
    "weight": pl.List(pl.Float64),
    "fold": pl.Int64(),
    "buffer_of": pl.List(pl.Int64),
}
PER_SPECIES = ("share", "weight")
_WRITTEN_TOGETHER = [("n_merged",), ("nearest_id", "distance_km", "partition"), ("fold", "buffer_of")]


def candidates(names: Sequence[str]) -> list[str]:
    """The columns that geolabel may have added, going by their names."""
    if "survey_id" not in names:
        return []
    found = [name for group in _WRITTEN_TOGETHER if set(group) <= set(names) for name in group]
    return found + [name for name in PER_SPECIES if name in names and "species" in names]


def confirmed(cells: pl.DataFrame, names: Collection[str]) -> list[str]:
    """Those of the candidate `names` that also hold what geolabel would have written."""
    found = [name for name in names if name not in PER_SPECIES or _is_per_species(cells[name], cells["species"])]
    if "partition" in found and not values.text(cells["partition"]).is_in(["near", "far"]).all():
        found = [name for name in found if name not in ("nearest_id", "distance_km", "partition")]
    return found


def _is_per_species(cells: pl.Series, species: pl.Series) -> bool:
    """Whether cells list a fraction for each species. A plain number on every row is the user's own."""
    if cells.dtype == pl.List or species.dtype == pl.List:
        return cells.dtype == pl.List
    if cells.dtype != pl.String:
        return False
    fractions = parse(cells)
    lengths = fractions.list.len()
    has_species = values.text(species).str.strip_chars("|").fill_null("") != ""
    items = fractions.explode(empty_as_null=False)
    in_range = not items.has_nulls() and items.is_between(0, 1 + 1e-9).all()
    return in_range and (lengths != 1).any() and ((lengths > 0) == has_species).all()


def parse(cells: pl.Series) -> pl.Series:
    """An added column as it was before it was written as text."""
    dtype = ADDED[cells.name]
    if cells.name == "nearest_id":
        return values.keys(cells)
    if dtype == pl.List and cells.dtype != pl.List:
        items = lists.split(values.text(cells).fill_null(""), " ")
        return items.list.eval(pl.element().filter(pl.element() != "")).cast(dtype, strict=False)
    return values.text(cells) if dtype == pl.String else cells.cast(dtype, strict=False)
