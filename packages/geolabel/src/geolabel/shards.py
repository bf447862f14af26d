"""A folder of Parquet files, read by Dask workers into shards of the survey table, cut by id.

Tasks pass large tables through a scratch folder and write whole files, so any of them may run twice.
"""

import itertools
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import polars as pl
lazy from distributed import KilledWorker, as_completed

from geolabel.io import grouping, records, sources, writers
from geolabel.io.records import Kind, Tally
from geolabel.io.tables import RowGroups
from geolabel.reading import Reader, distinct_species, expand, lone_species, summarise
from geolabel.support.errors import InputError, name_of, naming
from geolabel.support.files import whole
from geolabel.support.options import ReadOptions, Source
from geolabel.support.parallel import report_progress, thread_count
from geolabel.surveys import digest

TASK_ROWS = 2_000_000
LEAST_TASKS = 4
SAMPLE_ROWS = 1000
Work = Callable[[pl.DataFrame], Iterator[pl.DataFrame]]


class Shards:
    """A context in which `files` hold consecutive parts of the survey table, of `sizes` surveys each."""

    def __init__(self, source: Source, kind: Kind, reader: Reader, scheduler: str, threads: int | None) -> None:
        self.source, self.kind, self.reader = source, kind, reader
        self.scheduler, self.threads = scheduler, threads

    def __enter__(self) -> Shards:
        pieces = _pieces(self.source)
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="geolabel-")))
            self.client = _connect(self.scheduler, self.threads, stack)
            if not all(self.client.run(Path.is_dir, self.folder).values()):
                raise InputError(f"the workers cannot see {self.folder}: set TMPDIR to a folder that all share")
            self._read(pieces)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def map(self, task: str, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """The results of `function(*arguments)` on the workers, for each of `calls`."""
        futures = [self.client.submit(function, *arguments, pure=False) for arguments in calls]
        results = {}
        try:
            for future in as_completed(futures, loop=self.client.loop):
                results[future.key] = future.result()
                report_progress(task, len(results), len(futures))
        except KilledWorker:
            raise InputError(f"{task}: workers keep dying, probably for lack of memory; each needs 4 GB") from None
        return [results[future.key] for future in futures]

    def paths(self, name: str, count: int) -> list[Path]:
        """Names for scratch files."""
        return [self.folder / f"{name}-{index}.parquet" for index in range(count)]

    def _read(self, pieces: list[RowGroups]) -> None:
        name, options = name_of(self.source), self.reader.options_for(self.kind)
        cleaned = self.paths("records", len(pieces))
        calls: list[tuple[Any, ...]] = [
            (piece, self.kind, options, lone_species(self.source, piece.path), path)
            for piece, path in zip(pieces, cleaned, strict=True)
        ]
        samples, own_folds, tallies, names = zip(*self.map("Reading", _clean, calls), strict=True)
        self.reader.seen += itertools.chain(*names)
        sample, folds = grouping.combine(list(samples)), grouping.combine(list(own_folds))
        ranges = id_ranges(sample["survey_id"], max(sum(part.read for part in tallies) // TASK_ROWS + 1, LEAST_TASKS))
        files = self.paths("surveys", len(ranges))
        calls = [
            (cleaned, sample.schema, folds, *bounds, options, path) for bounds, path in zip(ranges, files, strict=True)
        ]
        with naming(name):
            sizes, more_tallies, samples, species = zip(*self.map("Grouping", _group, calls), strict=True)
        for path in cleaned:
            path.unlink()
        tally = Tally()
        for part in *tallies, *more_tallies:
            tally.add(part)
        tally.notes += grouping.fold_note(folds)
        self.files = list(itertools.compress(files, sizes))
        self.sizes = [size for size in sizes if size]
        species_count = 0 if self.kind == "sites" else pl.concat(species, how="vertical").n_unique()
        self.summary = summarise(name, tally, sum(sizes), species_count)
        self.sample = pl.concat(itertools.compress(samples, sizes))
        self.digest = digest(pl.read_parquet(path, glob=False) for path in self.files)

    def transform(self, task: str, work: Work) -> Iterator[pl.DataFrame]:
        """The chunks that `work` makes of each shard, in order. It is sent to each worker once."""
        outputs, shared = (self.paths("annotated", len(self.files)), self.client.submit(_same, work, pure=False))
        self.map(task, _transform, [(shared, *pair) for pair in zip(self.files, outputs, strict=True)])
        for path in outputs:
            yield from pl.scan_parquet(path, glob=False).collect_batches(chunk_size=1 << 17)


def id_ranges(sample: pl.Series, count: int) -> list[tuple[Any, Any]]:
    """About `count` ranges that cover all ids and share `sample` evenly. None is an open end."""
    ordered = sample.sort()
    cuts = ordered.gather([len(ordered) * part // count for part in range(1, count if len(ordered) else 0)])
    bounds = [None, *cuts.unique(maintain_order=True), None]
    return list(itertools.pairwise(bounds))


def between(column: str, low: Any, high: Any) -> pl.Expr:
    """A filter for one of `id_ranges`."""
    above = pl.lit(True) if low is None else pl.col(column) >= low
    return above if high is None else above & (pl.col(column) < high)


def save(table: pl.DataFrame, path: Path) -> None:
    """Write a scratch file in small row groups, so that a filter on its sorted column skips most of it."""
    with whole(path) as scratch:
        table.write_parquet(scratch, compression="lz4", row_group_size=1 << 14)


def _pieces(source: Source) -> list[RowGroups]:
    pieces = []
    for part in expand(source):
        if not isinstance(part, str | Path) or Path(part).suffix.lower() != ".parquet":
            raise InputError(f"{name_of(part)}: with a scheduler, the input must be Parquet files or a folder of them")
        with naming(part, OSError, pl.exceptions.PolarsError):
            path = Path(part).resolve()
            rows = pl.scan_parquet(path, glob=False).select(pl.len()).collect().item()
        pieces += [RowGroups(path, start, min(TASK_ROWS, rows - start)) for start in range(0, rows, TASK_ROWS)]
    if not pieces:
        raise InputError(f"{name_of(source)}: it has no rows")
    return pieces


def _connect(scheduler: str, threads: int | None, stack: ExitStack) -> Any:
    try:
        from distributed import Client, LocalCluster
    except ImportError:
        raise InputError("a scheduler needs Dask: install geolabel with its [dask] extra") from None
    address: Any = scheduler
    if scheduler == "local":
        address = LocalCluster(
            n_workers=thread_count(threads),
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.ERROR,
            env={"POLARS_MAX_THREADS": "1"},
        )
        stack.enter_context(address)
    try:
        client = stack.enter_context(Client(address, timeout=10, set_as_default=False))
        client.wait_for_workers(1, timeout=120)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot use the scheduler {scheduler}: {error}") from error
    return client


def _sample(table: pl.DataFrame, step: int) -> pl.DataFrame:
    return table.gather_every(max(step, 1))


def _clean(
    piece: RowGroups, kind: Kind, options: ReadOptions, lone_species: str, path: Path
) -> tuple[pl.DataFrame, pl.DataFrame, Tally, list[str]]:
    """Save a piece's records. Return a sample of them, their folds, their tally and the piece's column names."""
    with sources.open_table(piece, options) as table:
        cleaned, tally = records.clean(table, kind, options, lone_species)
    cleaned = cleaned.sort("survey_id")
    save(cleaned, path)
    return _sample(cleaned, cleaned.height // SAMPLE_ROWS), grouping.own_folds(cleaned), tally, table.names


def _group(
    files: list[Path], schema: pl.Schema, folds: pl.DataFrame, low: Any, high: Any, options: ReadOptions, path: Path
) -> tuple[int, Tally, pl.DataFrame, pl.Series]:
    """Save the surveys in a range of ids. Return their number, their tally, a sample and their species."""
    scans = [pl.scan_parquet(file, glob=False) for file in files]
    ids = pl.col("survey_id").cast(schema["survey_id"])
    parts = pl.collect_all(scan.with_columns(ids).filter(between("survey_id", low, high)) for scan in scans)
    tally = Tally()
    table = grouping.group(grouping.combine(parts), folds, options, tally)
    save(table, path)
    return table.height, tally, _sample(table, table.height // SAMPLE_ROWS), distinct_species(table)


def _same(work: Work) -> Work:
    return work


def _transform(work: Work, source: Path, target: Path) -> None:
    writers.write(work(pl.read_parquet(source, glob=False)), target, {})
