"""What `partition`, `vote` and `neighbors` share: adding columns to sites, a chunk at a time."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from typing import Any, Protocol

import polars as pl

from geolabel.comparing import swap_warning
from geolabel.io.grouping import in_order
from geolabel.reading import Reader, given
from geolabel.support.files import check_output
from geolabel.support.options import FilePath, ReadOptions, Source
from geolabel.support.parallel import imap, together
from geolabel.surveys import Surveys, deliver, provenance


class Job(Protocol):
    """Work on each site, given the surveys."""

    command: str
    parameters: dict[str, Any]
    needs: str
    """A module that is slow to import, which is loaded while the inputs are read."""

    def prepare(self, surveys: pl.DataFrame) -> None: ...

    def cut(self, sites: pl.DataFrame) -> list[slice]:
        """Chunks whose results are of bounded size."""

    def __call__(self, sites: pl.DataFrame) -> list[pl.Series]: ...


def annotate(job: Job, sites: pl.DataFrame, threads: int | None) -> Iterator[pl.DataFrame]:
    """Chunks of the sites with the columns that `job` adds."""
    if job.command != "partition":
        sites = sites.drop("species", "share", "weight", strict=False)

    def one(part: slice) -> pl.DataFrame:
        return in_order(sites[part].with_columns(job(sites[part])))

    return imap(one, job.cut(sites), threads, job.command.capitalize())


def run(
    job: Job,
    sites: Source,
    surveys: Source,
    options: ReadOptions,
    output: FilePath | None,
    threads: int | None,
    scheduler: str | None = None,
) -> Surveys:
    """Read both inputs, do `job`, and deliver the result."""
    check_output(output, sites, surveys)
    partition = job.command == "partition"
    with ExitStack() as stack:
        reader = stack.enter_context(Reader(options))

        def read_surveys() -> Surveys:
            known = reader.read(surveys, need_species=not partition)
            import_module(job.needs)
            job.prepare(known.table)
            return known

        if scheduler is None:
            known, places = together([read_surveys, lambda: reader.read(sites, "sites")], threads)
            chunks, glimpse = annotate(job, places.table, threads), places.table
        else:
            from geolabel.shards import Shards

            known = read_surveys()
            places = stack.enter_context(Shards(sites, "sites", reader, scheduler, threads))
            chunks, glimpse = (
                places.transform(job.command.capitalize(), partial(annotate, job, threads=1)),
                places.sample,
            )
        reader.check_columns()
        digests = {"sites": places.digest, "pa" if partition else "surveys": known.digest}
        origin = provenance(job.command, job.parameters | given(options), **digests)
        summary = [*places.summary, *known.summary, *swap_warning(glimpse, known.table)]
        counts: Counter[str] = Counter()
        result = deliver(_counting(chunks, counts, partition), origin, summary, output)
    if partition:
        last = f"{counts['near']:,} near and {counts['sites'] - counts['near']:,} far"
    else:
        last = f"{counts['species'] / counts['sites']:.1f} species each, {counts['empty']:,} with none"
    result.summary.append(f"{counts['sites']:,} sites: {last}")
    return result


def _counting(chunks: Iterator[pl.DataFrame], counts: Counter[str], partition: bool) -> Iterator[pl.DataFrame]:
    for chunk in chunks:
        counts["sites"] += chunk.height
        if partition:
            counts["near"] += int((chunk["partition"] == "near").sum())
        else:
            lengths = chunk["species"].list.len()
            counts.update(species=int(lengths.sum()), empty=int((lengths == 0).sum()))
        yield chunk
