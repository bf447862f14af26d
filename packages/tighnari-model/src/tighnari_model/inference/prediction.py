"""`predict`: species lists and probabilities, as files."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from geolabel.io import writers
from geolabel.labels import Labels, comparable, positions
from geolabel.reading import Reader
from geolabel.support.errors import InputError
from geolabel.support.files import check_output, whole
from geolabel.support.options import FilePath, Source
from geolabel.surveys import Surveys, provenance

from tighnari_model.data.store import PLACE
from tighnari_model.inference.predictor import Chunk, Predictor

_ROW_GROUP_CELLS = 1 << 26


def predict(
    model: FilePath,
    *,
    store: FilePath,
    sites: Source | None = None,
    votes: Source | None = None,
    probabilities: FilePath | None = None,
    member: str | None = None,
    set: str = "sites",
    device: str = "auto",
    output: FilePath | None = None,
) -> Surveys:
    """Predict each site's species.

    Args:
        model: A folder that `train` finished.
        store: Any store that has the model's columns for these sites.
        sites: The sites, or `geolabel partition`'s output for them. By default, the store's test sites.
        votes: `geolabel vote`'s output, whose species are added in place of the model's own hard votes.
        probabilities: A Parquet file for the calibrated probabilities, with a column per species.
        member: Use one member alone: near, far, trees, pa-vote or po-vote.
        set: Whose sources to look the sites up in: sites, pa or po.
        device: A torch device. By default, the best.
        output: `.csv` is the Kaggle form. `.parquet`, `.gpkg` and `.geojson` are survey tables.
    """
    check_output(output, sites, votes, probabilities)
    check_output(probabilities, sites, votes, suffixes=(".parquet",))
    predictor = Predictor(model, store, sites, member=member, set_name=set, device=device, own_votes=votes is None)
    table, vocabulary = predictor.sites.table.select(PLACE), predictor.vocabulary
    voted = None if votes is None else _votes(votes, table)
    with nullcontext() if probabilities is None else whole(probabilities) as scratch:  # both outputs, or neither
        chunks = predictor if scratch is None else _saving(predictor, table["survey_id"], vocabulary, scratch)
        species = pl.concat(Labels.from_mask(chosen, vocabulary).column() for *_, chosen in chunks)
        if voted is not None:
            species, voted = comparable(species, voted)
            species = species.list.set_union(voted).list.sort()
        summary = f"{table.height:,} sites, {species.list.len().to_numpy().mean():.1f} species each"
        origin = provenance("predict", {"member": member}, sites=predictor.sites.digest)
        result = Surveys(table.with_columns(species), origin, [summary])
        if output is not None and Path(output).suffix.lower() == ".csv":
            writers.write([result.table.select(surveyId="survey_id", predictions="species")], output, origin)
        elif output is not None:
            result.write(output)
    return result


def _saving(chunks: Iterable[Chunk], ids: pl.Series, vocabulary: pl.Series, path: Path) -> Iterator[Chunk]:
    """Pass chunks on, and save their probabilities. With thousands of columns, each row group is costly."""
    columns = [(name, pa.float32()) for name in vocabulary.cast(pl.String)]
    schema, held, start = pa.schema([("survey_id", ids[:0].to_arrow().type), *columns]), [], 0
    with pq.ParquetWriter(path, schema, use_dictionary=False, write_statistics=False, compression="none") as writer:
        for rows, chances, chosen in chunks:
            held.append(chances.T.copy())
            if (rows.stop - start) * len(vocabulary) >= _ROW_GROUP_CELLS or rows.stop == len(ids):
                writer.write_table(pa.table([ids[start : rows.stop].to_arrow(), *np.hstack(held)], schema=schema))
                held, start = [], rows.stop
            yield rows, chances, chosen


def _votes(source: Source, sites: pl.DataFrame) -> pl.Series:
    table = Reader({}).read(source, "predictions").table
    rows = positions(sites["survey_id"], table["survey_id"])
    if rows.is_null().all():
        raise InputError(f"{source}: it has a vote for none of the sites")
    return table["species"].gather(rows).fill_null([])
