"""The one path from any input to a survey table."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Unpack

import polars as pl

from geolabel.io import columns, grouping, records, tables
from geolabel.io.records import Kind, Tally
from geolabel.support.errors import InputError, listing, name_of, naming, require_range
from geolabel.support.files import check_output
from geolabel.support.options import READ_HELP, FilePath, ReadOptions, Source
from geolabel.surveys import Surveys, provenance


def convert(file: Source, *, output: FilePath | None = None, **options: Unpack[ReadOptions]) -> Surveys:
    """Read records, plots or sites, from one source or a list of them, as a survey table.

    >>> import geolabel, polars as pl
    >>> plots = pl.DataFrame({"plot": ["a", "b"], "lon": 8.0, "lat": 47.0, "oak": [1, 0], "ash": [3, 0]})
    >>> geolabel.convert(plots).table["species"].to_list()
    [['ash', 'oak'], []]
    """
    check_output(output, file)
    with Reader(options) as reader:
        surveys = reader.read(file, need_species=False)
    if not surveys.provenance:
        surveys.provenance = provenance("convert", given(options), surveys=surveys.digest)
    if output is not None:
        surveys.write(output)
    return surveys


def given(options: ReadOptions) -> dict[str, object]:
    """The options that were set."""
    return {name: value for name, value in options.items() if value is not None}


def expand(source: Source) -> list[Source]:
    """The parts of a source: a list's items, or a folder's Parquet files."""
    if isinstance(source, list | tuple):
        if not source:
            raise InputError("no input was given")
        return [part for item in source for part in expand(item)]
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        files = sorted(path for path in Path(source).rglob("*.parquet") if path.is_file())
        if not files:
            raise InputError(f"{source}: the folder holds no .parquet file")
        return list(files)
    return [source]


class Reader:
    """Reads a command's inputs under one set of options.

    A column that the user names applies to each input that has it. Leaving the block checks that one did.
    """

    def __init__(self, options: ReadOptions) -> None:
        if unknown := set(options) - set(READ_HELP):
            raise TypeError(f"unknown option {', '.join(sorted(unknown))}")
        for name, allowed in {"repeat_visits": ("split", "merge"), "date_order": ("dmy", "mdy")}.items():
            if options.get(name) not in (None, *allowed):
                raise InputError(f"{name} must be {' or '.join(allowed)}, not {options.get(name)!r}")
        require_range("max_uncertainty_m", options.get("max_uncertainty_m"), 0)
        self.options = options
        self.seen: list[str] = []

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            self.check_columns()

    def check_columns(self) -> None:
        """Refuse a named column that no input had."""
        keys = {"none", *map(columns.key, self.seen)}
        lacking = [name for name in columns.overrides(self.options).values() if columns.key(name) not in keys]
        if (wide := self.options.get("species_columns")) and not columns.match_columns(self.seen, wide):
            lacking.append(wide)
        if lacking and self.seen:
            raise InputError(f"no input has the column {lacking[0]!r}; there are {listing(self.seen, 20)}")

    def options_for(self, kind: Kind) -> ReadOptions:
        """The options, without the filters unless `kind` is surveys or records."""
        if kind in ("surveys", "records", "mergeable"):
            return self.options
        return {**self.options, "min_year": None, "max_year": None, "max_uncertainty_m": None}

    def records(self, source: Source, kind: Kind) -> tuple[pl.DataFrame, Tally]:
        """One file or frame, cleaned but not yet grouped."""
        with tables.open_table(source.table if isinstance(source, Surveys) else source, self.options) as table:
            self.seen += table.names
            return records.clean(table, kind, self.options_for(kind), _stem(source))

    def own_columns(self, source: Source) -> pl.DataFrame:
        """A row for each row of a table of sites, in its order: `survey_id`, `lon`, `lat` and its other columns.

        The id is the one that `read` gives the row. If the source has no ids, `row` comes first and counts from 1.
        """
        frames, has_ids = [], False
        for part in expand(source):
            with tables.open_table(part.table if isinstance(part, Surveys) else part, self.options) as table:
                self.seen += table.names
                layout = columns.find_layout(table.names, self.options)
                names = [name for name in dict.fromkeys(table.names) if name]
                cells, sites, hashed = records.identify(table, layout, names, "sites", self.options)
            has_ids |= not hashed.all()
            replaced = [name for role, name in layout.roles.items() if role in ("id", "lon", "lat")]
            frames.append(sites.select("survey_id", "lon", "lat").hstack(_renamed(cells.drop(replaced))))
        own = pl.concat(frames, how="diagonal_relaxed")
        return own if has_ids else own.with_row_index("row", 1).cast({"row": pl.Int64})

    def read(self, source: Source, kind: Kind = "surveys", *, need_species: bool = True) -> Surveys:
        """The survey table in `source`, with a summary of what was read."""
        parts, name = expand(source), name_of(source)
        options = self.options_for(kind)
        ready = self._ready(parts[0], kind, options) if len(parts) == 1 else None
        if ready is None:
            tally, frames = Tally(), []
            for part in parts:
                frame, counts = self.records(part, kind)
                frames.append(frame)
                tally.add(counts)
                if len(frames) == 1 and len(parts) > 1:
                    with naming(name):
                        tables.check_rows(_rows_in_all(parts, tally.read))
            del frame
            with naming(name):
                table = grouping.group(grouping.combine(frames), options, tally)
            ready = Surveys(table, summary=summarise(name, tally, table.height))
        else:
            ready.summary = summarise(name, Tally(len(ready)), len(ready))
        if need_species and kind != "sites":
            require_species(name, ready.table.columns)
        return ready

    def _ready(self, source: Source, kind: Kind, options: ReadOptions) -> Surveys | None:
        """A survey table that geolabel made, unless an option has to change it."""
        if isinstance(source, Surveys):
            table, origin = source.table, source.provenance
        elif isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".parquet":
            with tables.open_table(source, options) as opened:
                if not opened.provenance or "lon" not in opened.names:
                    return None
                table, origin = opened.load(opened.names), opened.provenance
        else:
            return None
        self.seen += table.columns
        limit = options.get("max_uncertainty_m")
        changes = [
            options.get("min_year") is not None or options.get("max_year") is not None,
            options.get("repeat_visits") == "split" and "year" in table.columns,
            limit is not None and "uncertainty_m" in table.columns and (table["uncertainty_m"] > limit).any(),
            any(name in table.columns for name in columns.overrides(options).values()),
            options.get("id_column") == "none",
            kind == "records" and ("species" not in table.columns or (table["species"].list.len() == 0).any()),
            # Other programs keep a file's metadata when they edit it.
            "survey_id" not in table.columns or not _ascending(table["survey_id"]),
        ]
        return None if any(changes) else Surveys(grouping.in_order(table), origin)


def _stem(source: Source) -> str:
    """What the one species of a table without a species column is called."""
    return Path(source).name.partition(".")[0] if isinstance(source, str | os.PathLike) else "species"


def _renamed(cells: pl.DataFrame) -> pl.DataFrame:
    """A user's columns, clear of the names that `own_columns` gives to its first."""
    clashes = {"row", "survey_id", "lon", "lat"} & set(cells.columns)
    return cells.rename({name: f"{name}_input" for name in clashes})


def require_species(name: str, names: Collection[str]) -> None:
    """Refuse a table of bare sites."""
    if "species" not in names:
        raise InputError(f"{name}: found no species; name them with --species-column or --species-columns")


def _rows_in_all(parts: list[Source], rows_in_first: int) -> float:
    """An estimate from the files' sizes."""
    sizes = [Path(part).stat().st_size for part in parts if isinstance(part, str | Path) and Path(part).is_file()]
    return rows_in_first * sum(sizes) / sizes[0] if len(sizes) == len(parts) else 0


def _ascending(ids: pl.Series) -> bool:
    return len(ids) > 0 and not ids.has_nulls() and (ids[1:] > ids[:-1]).all()


def summarise(name: str, tally: Tally, surveys: int) -> list[str]:
    """The lines that account for every row read. It is an error if nothing is left."""
    dropped = tally.dropped.total()
    if not surveys:
        raise InputError(f"{name}: no usable rows are left of {tally.read:,}: {tally.reasons() or 'it is empty'}")
    line = f"{name}: {tally.read:,} rows read, {tally.read - dropped:,} kept, {dropped:,} dropped; {surveys:,} surveys"
    return [line, *(f"  {note}" for note in [*tally.notes, *([f"dropped: {tally.reasons()}"] if dropped else [])])]
