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
lazy from geolabel.shards import Shards


class Job(Protocol):
    """Work on each site, given the surveys."""

    command: str
    parameters: dict[str, Any]
    needs: str
    """A module that is slow to import, which is loaded while the inputs are read."""
    surveys_are: str
    """What the command calls its surveys."""
    labels_sites: bool
    """Whether it gives the sites species. The surveys then need some, and the sites' own are dropped."""

    def prepare(self, surveys: pl.DataFrame) -> None: ...

    def cut(self, sites: pl.DataFrame) -> list[slice]:
        """Chunks whose results are of bounded size."""

    def __call__(self, sites: pl.DataFrame) -> list[pl.Series]: ...

    def tally(self, chunk: pl.DataFrame) -> dict[str, int]:
        """What to count in a chunk of the result."""

    def describe(self, counts: Counter[str]) -> str:
        """The summary of those counts, and of the number of `sites`."""


class Labelling:
    """The part of a `Job` that is the same for all that give species to sites."""

    needs, surveys_are, labels_sites = "geolabel.nearby.kernels", "surveys", True

    def tally(self, chunk: pl.DataFrame) -> dict[str, int]:
        lengths = chunk["species"].list.len()
        return {"species": int(lengths.sum()), "empty": int((lengths == 0).sum())}

    def describe(self, counts: Counter[str]) -> str:
        return f"{counts['species'] / counts['sites']:.1f} species each, {counts['empty']:,} with none"


def annotate(job: Job, sites: pl.DataFrame, threads: int | None) -> Iterator[pl.DataFrame]:
    """Chunks of the sites with the columns that `job` adds."""
    if job.labels_sites:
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
    with ExitStack() as stack:
        reader = stack.enter_context(Reader(options))

        def read_surveys() -> Surveys:
            known = reader.read(surveys, need_species=job.labels_sites)
            import_module(job.needs)
            job.prepare(known.table)
            return known

        if scheduler is None:
            known, places = together([read_surveys, lambda: reader.read(sites, "sites")], threads)
            chunks, glimpse = annotate(job, places.table, threads), places.table
        else:
            known = read_surveys()
            places = stack.enter_context(Shards(sites, "sites", reader, scheduler, threads))
            chunks = places.transform(job.command.capitalize(), partial(annotate, job, threads=1))
            glimpse = places.sample
        reader.check_columns()
        digests = {"sites": places.digest, job.surveys_are: known.digest}
        origin = provenance(job.command, job.parameters | given(options), **digests)
        summary = [*places.summary, *known.summary, *swap_warning(glimpse, known.table)]
        counts: Counter[str] = Counter()
        result = deliver(_counting(job, chunks, counts), origin, summary, output)
    result.summary.append(f"{counts['sites']:,} sites: {job.describe(counts)}")
    return result


def _counting(job: Job, chunks: Iterator[pl.DataFrame], counts: Counter[str]) -> Iterator[pl.DataFrame]:
    for chunk in chunks:
        counts.update(job.tally(chunk), sites=chunk.height)
        yield chunk
