"""Merging presence-only records within each satellite patch (Algorithm 1 of the paper)."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Unpack, get_args

import polars as pl

from geolabel.aggregation.merging import InMemory, Merger
from geolabel.aggregation.patches import Patch
from geolabel.io import writers
from geolabel.reading import given
from geolabel.support.errors import InputError, require_range
from geolabel.support.files import check_output, whole
from geolabel.support.options import FilePath, ReadOptions, Source, Strategy
from geolabel.surveys import Surveys, deliver, provenance
lazy from geolabel.aggregation.tiles import Tiled


def aggregate(
    records: Source,
    *,
    strategy: Strategy = "balanced",
    patch_size_m: float = 640,
    rare_below: int = 100,
    patch_crs: str | None = None,
    max_year_gap: int | None = None,
    members: FilePath | None = None,
    footprints: bool = False,
    scheduler: str | None = None,
    threads: int | None = None,
    output: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> Surveys:
    """Merge the records in each patch into its primary survey, and add `n_merged`.

    Surveys are visited by id. An eligible one becomes a primary, takes the species of every survey in its
    patch, and absorbs them. Surveys less certain than half a patch are left out, unless `max_uncertainty_m`
    says otherwise.

    Args:
        records: Presence-only records.
        strategy: When an absorbed survey is still eligible: always (loose), if it holds a rare species
            (balanced), or never (strict).
        patch_size_m: The side of the square.
        rare_below: A species is rare if fewer surveys hold it.
        patch_crs: A projected CRS to whose grid the squares are aligned. By default they face north.
        max_year_gap: Merge only surveys this many years apart or fewer. Unknown years always merge.
        members: A `.parquet` or `.csv` file to list each patch's surveys in.
        footprints: Write patch polygons, not points, to a GIS `output`.
        scheduler: A Dask scheduler's address, or "local", for a folder of Parquet files too large for memory.
        threads: By default, every core.
        output: Where to write the result. Parquet is streamed.

    >>> import geolabel, polars as pl
    >>> records = pl.DataFrame({"survey_id": [1, 2, 3], "lon": 8.0, "lat": [47.0, 47.002, 47.1], "species": [5, 3, 5]})
    >>> geolabel.aggregate(records, strategy="strict").table.select("survey_id", "species", "n_merged").rows()
    [(1, [3, 5], 2), (3, [5], 1)]
    """
    if strategy not in get_args(Strategy):
        raise InputError(f"strategy must be loose, balanced or strict, not {strategy!r}")
    require_range("rare_below", rare_below, 0)
    patch = Patch(patch_size_m, patch_crs, max_year_gap)
    check_output(output, records, members)
    check_output(members, records, suffixes=(".parquet", ".csv"))
    if footprints and Path(output or "").suffix.lower() not in (".gpkg", ".geojson"):
        raise InputError("footprints need an output that ends in .gpkg or .geojson")
    if options.get("max_uncertainty_m") is None:
        options["max_uncertainty_m"] = patch_size_m / 2
    parameters: dict[str, object] = {
        "strategy": strategy,
        "patch_size_m": float(patch_size_m),
        "rare_below": rare_below,
    }
    parameters |= {"patch_crs": patch_crs, "max_year_gap": max_year_gap, **given(options)}
    with ExitStack() as stack:
        if scheduler is None:
            merger: Merger = InMemory(records, options, patch, threads)
        else:
            merger = stack.enter_context(Tiled(records, options, patch, scheduler, threads))
        chosen = merger.choose(strategy, rare_below)
        origin = provenance("aggregate", parameters, records=merger.digest)
        if members is not None:  # it appears only once the main output has
            writers.write(merger.members(), stack.enter_context(whole(members)), origin)
        counts: Counter[str] = Counter()
        chunks = _counting(merger.unions(), counts)
        result = deliver(chunks, origin, merger.summary, output, patch.footprints if footprints else None)
    line = f"{chosen:,} patches ({strategy}), {counts['species'] / chosen:.1f} species each"
    first, last = merger.years or (0, 0)
    if first < last:
        line += f"; years {first} to {last} merged"
        if max_year_gap is not None:
            line += f" up to {max_year_gap} apart"
    result.summary.append(line)
    return result


def _counting(chunks: Iterable[pl.DataFrame], counts: Counter[str]) -> Iterator[pl.DataFrame]:
    for chunk in chunks:
        counts["species"] += int(chunk["species"].list.len().cast(pl.Int64).sum())
        yield chunk
