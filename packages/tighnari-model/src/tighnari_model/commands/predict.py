"""`predict`: species lists and probabilities."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, Unpack

import geolabel
import numpy as np
import polars as pl
from geolabel import Surveys
from geolabel.support.errors import InputError, name_of
from geolabel.support.files import check_output, whole
from geolabel.support.options import FilePath, ReadOptions, Source

from tighnari_model.checks.outlook import choose_outlook
from tighnari_model.data.store import PLACE
from tighnari_model.hardware import threads_for_all
from tighnari_model.ingest.arguments import as_list, labelled
from tighnari_model.ingest.predictors import Predictors
from tighnari_model.ingest.surveys import read_surveys
from tighnari_model.model import Model
from tighnari_model.prediction import Prediction
from tighnari_model.query import Query

_GEOPACKAGE_COLUMNS = 1990  # SQLite's limit is 2,000


class Predictions(Surveys):
    """Each site's `species`, with the sites' own columns. `probabilities` is there if it was asked for."""

    probabilities: pl.DataFrame | None = None


def predict(
    model: FilePath,
    *,
    sites: Source | None = None,
    rasters: Any = None,
    features: Any = None,
    store: FilePath | None = None,
    probabilities: FilePath | Literal[True] | None = None,
    species: str | int | Iterable[str | int] | None = None,
    scenario: bool | None = None,
    trust: str | Iterable[str] | None = None,
    votes: Source | None = None,
    member: str | None = None,
    set: str = "sites",
    categorical: str | Iterable[str] | None = None,
    device: str = "auto",
    threads: int | None = None,
    output: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> Predictions:
    """Predict each site's species. A site with no predictor at all is left blank.

    Args:
        model: A folder that `train` finished, or that `export` wrote.
        sites: The sites, or `geolabel partition`'s output for them. By default, the store's test sites, or the
            rows of the one table of features. Sites without ids are numbered by row.
        rasters: Files, folders, patterns or NAME=FILE, whose layers are matched to the model's by name.
        features: Tables of predictors for the sites.
        store: A store that has the model's columns for the sites.
        probabilities: A table file for the values, with a column per species, or True to keep them in the result.
        species: The species that those columns are for. By default, all.
        scenario: Whether the predictors are another time's, so that only the environment counts. By default,
            that is judged from how they differ from the training ones at the same places.
        trust: Inputs to take as they are, though they are missing or look like other units.
        votes: `geolabel vote`'s output, whose species are added in place of the model's own hard votes.
        member: Use one member alone: near, far, trees, smooth, pa-kriging, po-kriging, pa-vote or po-vote.
        set: Whose sources to look the sites up in: sites, pa or po.
        categorical: Class codes. Those of the model need not be named again.
        device: A torch device. By default, the best.
        threads: By default, every core.
        output: `.csv` is the Kaggle form. `.parquet`, `.gpkg` and `.geojson` are survey tables.
    """
    with threads_for_all(threads), ExitStack() as stack:
        trained, reader = Model(model, device=device), stack.enter_context(geolabel.Reader(options))
        classes = [*trained.folder.schema.categories, *as_list(categorical)]
        predictors = Predictors.open(store, features, rasters, classes, options, trained.folder.schema.columns)
        tables = [source for _, source in labelled(features)]
        if sites is None:
            sites = predictors.packed.surveys(set) or (tables[0] if len(tables) == 1 else None)
        file = None if probabilities is True else probabilities
        inputs = [sites, votes, tables, trained.folder.files, predictors.files]
        check_output(output, file, *inputs)
        check_output(file, *inputs)

        query = Query.read(trained, predictors, sites, set_name=set, trust=as_list(trust), reader=reader)
        outlook = choose_outlook(trained.folder, query.changes, scenario)
        ensemble = trained.ensemble(outlook, member, hard_votes=votes is None)
        places, site_rows = _own_columns(reader, sites, query.places)
        voted = None if votes is None else _votes(votes, query.places)[site_rows]
        columns = trained.find_species(as_list(species)) if probabilities else np.arange(0)
        _check_width(file, len(columns) + places.width)

        prediction = Prediction(query, ensemble, outlook)
        values = prediction.run(places, site_rows, columns)
        origin = {"command": "predict", "parameters": {"member": member, "outlook": outlook}, "inputs": {}}
        kept = None
        if file is None:
            kept = pl.concat(values)
        else:  # it appears only once the main output has
            geolabel.write_table(values, stack.enter_context(whole(file)))
        result = _result(places, prediction, voted, origin)
        result.probabilities = kept if probabilities else None
        if output is not None and Path(output).suffix.lower() == ".csv":
            geolabel.write_table(result.table.select(surveyId="survey_id", predictions="species"), output)
        elif output is not None:
            result.write(output)
    return result


def _own_columns(reader: geolabel.Reader, sites: Source, places: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray]:
    """The output's rows with the sites' own columns, and the row of `places` that each stands for."""
    own = reader.own_columns(sites).drop(pl.selectors.nested(), "applicable", strict=False)
    numbered = places.select("survey_id", site=pl.int_range(pl.len()))
    if own.columns[0] == "row":
        site_rows = own.select("survey_id").join(numbered, "survey_id", "left", maintain_order="left")["site"]
        own = own.drop("survey_id").rename({"row": "survey_id"}).filter(site_rows.is_not_null())
        site_rows = site_rows.drop_nulls()
    else:  # a long table has several rows for a site, and only the columns on which they agree are the site's
        site_rows, own = numbered["site"], own.drop("lon", "lat")
        if own["survey_id"].is_duplicated().any():
            varying = own.group_by("survey_id").agg(pl.all().n_unique() > 1).drop("survey_id")
            own = own.drop(column.name for column in varying if column.any()).unique("survey_id")
        own = own.cast({"survey_id": places["survey_id"].dtype})
        own = places.select(PLACE).join(own, "survey_id", "left", maintain_order="left")
    return own.rename({"species": "site_species"}, strict=False), site_rows.to_numpy()


def _check_width(file: FilePath | None, columns: int) -> None:
    if file is not None and Path(file).suffix.lower() == ".gpkg" and columns > _GEOPACKAGE_COLUMNS:
        raise InputError(f"{file}: a GeoPackage cannot hold {columns:,} columns: choose --species, or write Parquet")


def _votes(source: Source, sites: pl.DataFrame) -> pl.Series:
    text_id = pl.col("survey_id").cast(pl.String)
    votes = read_surveys(source, "predictions").table.select(text_id, "species")
    species = sites.select(text_id).join(votes, "survey_id", "left", maintain_order="left")["species"]
    if species.is_null().all():
        raise InputError(f"{name_of(source)}: it has a vote for none of the sites")
    return species.fill_null([])


def _result(places: pl.DataFrame, prediction: Prediction, voted: pl.Series | None, origin: dict) -> Predictions:
    lists = prediction.lists
    if voted is not None:
        both = voted.dtype if voted.dtype == lists["species"].dtype else pl.List(pl.String)
        lists = lists.with_columns(pl.col("species").cast(both).list.set_union(voted.cast(both)).list.sort())
    table = places.select(PLACE).hstack(lists).hstack(places.drop(PLACE))
    lengths = table["species"].list.len().drop_nulls().to_numpy()
    summary = [f"{table.height:,} sites, {lengths.mean():.1f} species each", *prediction.oddities.lines("sites")]
    return Predictions(table, origin, summary)
