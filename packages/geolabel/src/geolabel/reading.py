"""The one path from any input to a survey table."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Unpack

import polars as pl

from geolabel.io import added, columns, grouping, places, quality, records, sources
from geolabel.io.records import PRESENCE_ONLY, Kind, Tally
from geolabel.io.tables import RawTable
from geolabel.labels import flatten
from geolabel.support.errors import InputError, listing, name_of, naming, require_range
from geolabel.support.files import check_output
from geolabel.support.limits import check_rows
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

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            self.check_columns()

    def check_columns(self) -> None:
        """Refuse a named column that no input had."""
        keys = {"none", *map(columns.key, self.seen)}
        lacking = [name for name in columns.overrides(self.options).values() if columns.key(name) not in keys]
        wide = self.options.get("species_columns")
        if wide and wide != "none" and not columns.match_columns(self.seen, wide):
            lacking.append(wide)
        if lacking and self.seen:
            raise InputError(f"no input has the column {lacking[0]!r}; there are {listing(self.seen, 20)}")

    def options_for(self, kind: Kind) -> ReadOptions:
        """The options, without the filters for sites and predictions."""
        if kind not in ("sites", "predictions"):
            return self.options
        return {**self.options, "min_year": None, "max_year": None, "max_uncertainty_m": None}

    def read(self, source: Source, kind: Kind = "surveys", *, need_species: bool = True) -> Surveys:
        """The survey table in `source`, with a summary of what was read."""
        surveys = self._ready(source, kind)
        if surveys is None:
            surveys = self._clean_and_group(source, kind)
        if need_species and kind != "sites":
            require_species(name_of(source), surveys.table.columns)
        return surveys

    def own_columns(self, source: Source) -> pl.DataFrame:
        """A row for each row of a table of sites, in its order: `survey_id`, `lon`, `lat` and its other columns.

        The id is the one that `read` gives the row. If the source has no ids, `row` comes first and counts from 1.
        """
        parts, has_ids = [], False
        with self._open(source) as tables:
            for table in tables:
                with sources.blaming(table.source):
                    roles = columns.named_roles(table.names, self.options)
                    places.require(table, roles, "lon", "lat")
                    cells = table.load([*filter(None, table.names), *roles.values()])
                    rows = places.identify(cells, table, roles, self.options)
                    places.require_places(rows)
                has_ids |= not rows.hashed.all()
                others = rows.cells.drop(roles[role] for role in ("id", "lon", "lat") if role in roles)
                parts.append((rows.surveys.select("survey_id", "lon", "lat"), others))
        taken = ["survey_id", "lon", "lat"] if has_ids else ["row", "survey_id", "lon", "lat"]
        own = pl.concat([sites.hstack(_renamed(others, taken)) for sites, others in parts], how="diagonal_relaxed")
        return own if has_ids else own.with_row_index("row", 1).cast({"row": pl.Int64})

    @contextmanager
    def _open(self, source: Source) -> Iterator[list[RawTable]]:
        parts = [part.table if isinstance(part, Surveys) else part for part in expand(source)]
        with sources.open_tables(parts, self.options) as tables:
            for table in tables:
                self.seen += table.names
            yield tables

    def _clean_and_group(self, source: Source, kind: Kind) -> Surveys:
        name, options = name_of(source), self.options_for(kind)
        tally, parts = Tally(), []
        with self._open(source) as tables:
            for table in tables:
                with sources.blaming(table.source):
                    cleaned, counts = records.clean(table, kind, options, lone_species(source, table.source))
                parts.append(cleaned)
                tally.add(counts)
                if len(parts) == 1 and len(tables) > 1:
                    with naming(name):
                        check_rows(_rows_in_all(expand(source), tally.read))
        del cleaned, table, tables  # or their memory would be held while grouping
        folds = grouping.combine([grouping.own_folds(part) for part in parts])
        tally.notes += grouping.fold_note(folds)
        with naming(name):
            grouped = grouping.group(grouping.combine(parts), folds, options, tally)
        species = 0 if kind == "sites" else len(distinct_species(grouped))
        return Surveys(grouped, summary=summarise(name, tally, grouped.height, species))

    def _ready(self, source: Source, kind: Kind) -> Surveys | None:
        """A survey table that geolabel made, unless something has to change it."""
        part, *others = expand(source)
        if others:
            return None
        if isinstance(part, Surveys):
            table, origin = part.table, part.provenance
        elif isinstance(part, str | os.PathLike) and Path(part).suffix.lower() == ".parquet":
            with sources.open_table(part, self.options) as opened:
                if not opened.provenance or "lon" not in opened.names:
                    return None
                table, origin = opened.load(opened.names), opened.provenance
        else:
            return None
        self.seen += table.columns
        if not _is_survey_table(table) or _must_change(table, kind, self.options_for(kind)):
            return None
        summary = summarise(name_of(source), Tally(table.height), table.height)
        return Surveys(grouping.in_order(table), origin, summary)


def _is_survey_table(table: pl.DataFrame) -> bool:
    """Whether a table is still as geolabel wrote it: other programs keep a file's metadata when they edit it."""
    if "survey_id" not in table.columns or not _ascending(table["survey_id"]):
        return False
    expected = {"species": pl.List, "year": pl.Int64, "uncertainty_m": pl.Float64, "fold": pl.Int64}
    if any(table.schema[name] != dtype for name, dtype in expected.items() if name in table.columns):
        return False
    named_as_ours = set(added.ADDED) & set(table.columns) - {"fold"}
    return named_as_ours <= set(added.confirmed(table, added.candidates(table.columns)))


def _must_change(table: pl.DataFrame, kind: Kind, options: ReadOptions) -> bool:
    """Whether reading a survey table as `kind`, with `options`, gives another table."""
    if options.get("min_year") is not None or options.get("max_year") is not None:
        return True
    if options.get("repeat_visits") == "split" and "year" in table.columns:
        return True
    if options.get("id_column") == "none" or not set(columns.overrides(options).values()).isdisjoint(table.columns):
        return True
    limit = options.get("max_uncertainty_m")
    if limit is not None and "uncertainty_m" in table.columns and (table["uncertainty_m"] > limit).any():
        return True
    if "species" not in table.columns:
        return kind in PRESENCE_ONLY
    return kind == "records" and (table["species"].list.len() == 0).any()


def lone_species(source: Source, part: FilePath) -> str:
    """What the species of a table of bare points is called: as the file, or the folder, that the user gave."""
    for given in source if isinstance(source, list | tuple) else [source]:
        if isinstance(given, str | os.PathLike):
            path = Path(given).resolve()
            if Path(part).resolve().is_relative_to(path):
                return path.name if path.is_dir() else Path(Path(given).name.removesuffix(".gz")).stem
    return "species"


def distinct_species(table: pl.DataFrame) -> pl.Series:
    """The species of a survey table, each once."""
    return flatten(table["species"]).unique() if "species" in table.columns else pl.Series("species", [])


def _renamed(cells: pl.DataFrame, taken: Collection[str]) -> pl.DataFrame:
    """A user's columns, with `_input` after those whose names are `taken`."""
    for name in set(taken) & set(cells.columns):
        free = f"{name}_input"
        while free in cells.columns:
            free += "_"
        cells = cells.rename({name: free})
    return cells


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


def summarise(name: str, tally: Tally, surveys: int, species: int = 0) -> list[str]:
    """The lines that account for every row read. It is an error if nothing is left."""
    dropped, reasons = tally.dropped.total(), tally.reasons()
    if any(tally.dropped[reason] for reason in quality.REASONS):
        reasons += "; --keep-flagged keeps the rows that their publisher marks"
    if not surveys:
        raise InputError(f"{name}: no usable rows are left of {tally.read:,}: {reasons or 'it is empty'}")
    line = f"{name}: {tally.read:,} rows read, {tally.read - dropped:,} kept, {dropped:,} dropped; {surveys:,} surveys"
    if species:
        line += f", {species:,} species"
    notes = [*tally.notes, f"dropped: {reasons}"] if dropped else tally.notes
    return [line, *(f"  {note}" for note in notes)]
