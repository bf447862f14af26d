"""A table of plots and a table of their species, joined by plot id."""

from collections.abc import Sequence

import polars as pl

from geolabel.io import columns, names, values, wide
from geolabel.io.columns import Roles
from geolabel.io.roles import find_roles
from geolabel.io.tables import RawTable, first_rows
from geolabel.labels import comparable
from geolabel.support.errors import InputError
from geolabel.support.options import ReadOptions


def pair_up(tables: Sequence[RawTable], options: ReadOptions) -> dict[int, int]:
    """For each table that has species and no places, the position of the one table of plots that places them."""
    if len(tables) < 2:
        return {}
    placed = [columns.has_place(columns.named_roles(table.names, options)) for table in tables]
    if all(placed) or not any(placed):
        return {}
    named = [columns.named_roles(table.names, options) for table in tables]
    with_ids = [n for n, table in enumerate(tables) if _id_column(table, named[n]) is not None]
    plots = [n for n in with_ids if placed[n] and "species" not in named[n]]
    if len(plots) != 1:
        return {}
    own = _species_columns(tables[plots[0]], named[plots[0]], options)
    if any(map(names.is_latin_binomial, own)):
        return {}
    pairs = {}
    for n in with_ids:
        if placed[n]:
            continue
        roles = find_roles(tables[n], options)
        # Columns of the plots that pass for species give way only to more of those, for the same plots.
        has_more = len(_species_columns(tables[n], roles, options)) > len(own)
        if "species" in roles or (has_more and (not own or _share_ids(tables[plots[0]], tables[n], options))):
            pairs[n] = plots[0]
    return pairs


def _id_column(table: RawTable, roles: Roles) -> str | None:
    """The column of plot ids. R writes them as row names, in a first column that has no name."""
    return roles.get("id", "" if table.names[:1] == [""] else None)


def _species_columns(table: RawTable, roles: Roles, options: ReadOptions) -> list[str]:
    candidates = wide.candidates(table, roles, options)
    if not candidates:
        return []
    return list(wide.species_columns(wide.measure(table.load(candidates), candidates), table, roles, options))


def _share_ids(one: RawTable, other: RawTable, options: ReadOptions) -> bool:
    ids = []
    for table in one, other:
        column = _id_column(table, columns.named_roles(table.names, options)) or ""
        ids.append(values.keys(table.load([column]).to_series()).cast(pl.String))
    return ids[0].is_in(ids[1].implode()).any()


def join(plots: RawTable, species: RawTable, options: ReadOptions) -> RawTable:
    """Each row of `species` with its plot's columns, and a row for each plot that has none."""
    plot_roles, species_roles = (columns.named_roles(table.names, options) for table in (plots, species))
    plot_id, species_id = _id_column(plots, plot_roles) or "", _id_column(species, species_roles) or ""
    plot_keys, species_keys = [plot_id], [species_id]
    for role in ("date", "year"):  # plots that were visited again have a row for each visit
        if role in plot_roles and role in species_roles and _repeats(plots.load(plot_keys)):
            plot_keys.append(plot_roles[role])
            species_keys.append(species_roles[role])
    plot_row, species_row, ids = _match(plots.load(plot_keys), species.load(species_keys))
    misleading = {plot_roles.get(role) for role in columns.TAXON_ROLES}  # a plot's cover is not a species'
    from_plots = {name for name in plots.names if name not in (plot_id, "", *misleading)}
    # Beside plots' ids, a column such as `id` numbers the species' rows.
    from_species = {name for name in species.names if "id" not in columns.named_roles([name], {})} - {species_id, ""}
    id_name = plot_id or species_id or "plot"
    joined = [id_name, *(name for name in plots.names if name in from_plots)]
    joined += [name for name in species.names if name in from_species and name not in from_plots]

    def read(wanted: Sequence[str]) -> list[pl.DataFrame]:
        found = {id_name: ids.alias(id_name)}
        for table, own, row in (plots, from_plots, plot_row), (species, from_species, species_row):
            if needed := [name for name in wanted if name in own]:
                for column in table.load(needed).select(pl.all().gather(row)):
                    found[column.name] = _filled_in(column, found.get(column.name))
        return [pl.DataFrame([found[name] for name in wanted])]

    def peek() -> list[tuple[object, ...]]:
        return first_rows(read(joined)[0])

    empty = species_row.null_count()
    note = f"plots and species joined by {id_name!r}; {empty:,} of the rows are plots without species"
    return RawTable(
        joined,
        read,
        peek,
        source=" with ".join(dict.fromkeys([species.source, plots.source])),
        crs=plots.crs,
        decimal_comma=plots.decimal_comma or species.decimal_comma,
        plot_columns=frozenset(from_plots - from_species),
        notes=(*plots.notes, *species.notes, note),
    )


def _repeats(keys: pl.DataFrame) -> bool:
    return keys.drop_nulls().is_duplicated().any()


def _match(plots: pl.DataFrame, species: pl.DataFrame) -> tuple[pl.Series, pl.Series, pl.Series]:
    """For each joined row: the row of the plot and of the species, either of which may be null, and the id."""
    left, right = {}, {}
    for number, (one, other) in enumerate(zip(plots, species, strict=True)):
        left[str(number)], right[str(number)] = comparable(values.keys(one), values.keys(other))
    keys = list(left)
    plot_rows = pl.DataFrame(left).with_row_index("plot").drop_nulls("0")
    species_rows = pl.DataFrame(right).with_row_index("species")
    if len(twice := plot_rows.filter(plot_rows.select(keys).is_duplicated())):
        raise InputError(
            f"plot {twice['0'][0]} has two rows among the plots; pass --id-column with an id for each visit"
        )
    joined = species_rows.join(plot_rows, keys, "full", coalesce=True, nulls_equal=True, maintain_order="left_right")
    if species_rows["0"].count() and plot_rows.height and joined.drop_nulls(["plot", "species"]).is_empty():
        raise InputError(
            f"no species' row has a plot: their ids are like {species_rows['0'].drop_nulls()[0]!r}, and the plots' "
            f"like {plot_rows['0'][0]!r}; pass --id-column with a column that both have"
        )
    return joined["plot"], joined["species"], joined["0"]


def _filled_in(cells: pl.Series, plots: pl.Series | None) -> pl.Series:
    """A column that both tables have: the plot's value, or else the species' row's."""
    if plots is None:
        return cells
    plots, cells = comparable(plots, cells)
    return plots.fill_null(cells)
