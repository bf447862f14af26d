"""`predict`: species lists and probabilities, as files."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

import geolabel
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from geolabel import Surveys
from geolabel.support.errors import InputError
from geolabel.support.files import check_output, whole
from geolabel.support.options import FilePath, Source

from tighnari_model.data.store import PLACE, Store
from tighnari_model.ingest.surveys import read_surveys
from tighnari_model.model import Answer, Model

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
    trained, opened = Model(model, device=device), Store.open(store)
    if sites is None and (sites := opened.surveys(set)) is None:
        raise InputError(f"{store}: it holds no list of sites; pass --sites")
    places, vocabulary = trained.read_sites(sites, opened, set), trained.vocabulary
    table, voted = places.select(PLACE), None
    if votes is not None:
        trained.decoder, voted = trained.decoder.without_hard_votes(), _votes(votes, table)
    with nullcontext() if probabilities is None else whole(probabilities) as scratch:  # both outputs, or neither
        answers = trained.answers(places, opened, set, member)
        if scratch is not None:
            answers = _saving(answers, table["survey_id"], vocabulary, scratch)
        species = pl.concat(geolabel.Labels.from_mask(answer.listed, vocabulary).column() for answer in answers)
        if voted is not None:
            both = pl.List(pl.String) if voted.dtype != species.dtype else species.dtype
            species = species.cast(both).list.set_union(voted.cast(both)).list.sort()
        summary = f"{table.height:,} sites, {species.list.len().to_numpy().mean():.1f} species each"
        origin = {"command": "predict", "parameters": {"member": member}, "inputs": {"sites": Surveys(table).digest}}
        result = Surveys(table.with_columns(species), origin, [summary])
        if output is not None and Path(output).suffix.lower() == ".csv":
            geolabel.write_table(result.table.select(surveyId="survey_id", predictions="species"), output)
        elif output is not None:
            result.write(output)
    return result


def _saving(answers: Iterable[Answer], ids: pl.Series, vocabulary: pl.Series, path: Path) -> Iterator[Answer]:
    """Pass answers on, and save their probabilities. With thousands of columns, each row group is costly."""
    columns = [(name, pa.float32()) for name in vocabulary.cast(pl.String)]
    schema, held, start = pa.schema([("survey_id", ids[:0].to_arrow().type), *columns]), [], 0
    with pq.ParquetWriter(path, schema, use_dictionary=False, write_statistics=False, compression="none") as writer:
        for answer in answers:
            held.append(answer.probabilities.T.copy())
            stop = answer.rows.stop
            if (stop - start) * len(vocabulary) >= _ROW_GROUP_CELLS or stop == len(ids):
                writer.write_table(pa.table([ids[start:stop].to_arrow(), *np.hstack(held)], schema=schema))
                held, start = [], stop
            yield answer


def _votes(source: Source, sites: pl.DataFrame) -> pl.Series:
    text_id = pl.col("survey_id").cast(pl.String)
    votes = read_surveys(source, "predictions").table.select(text_id, "species")
    species = sites.select(text_id).join(votes, "survey_id", "left", maintain_order="left")["species"]
    if species.is_null().all():
        raise InputError(f"{source}: it has a vote for none of the sites")
    return species.fill_null([])
