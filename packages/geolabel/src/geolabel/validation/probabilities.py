"""Any model's table of probabilities, laid beside the surveys that test it."""

import logging
import re

import numpy as np
import polars as pl

from geolabel.io.columns import named_roles
from geolabel.io.sources import open_table
from geolabel.io.values import keys, try_numbers
from geolabel.labels import Labels, flatten, positions
from geolabel.reading import expand
from geolabel.support.errors import InputError, listing
from geolabel.support.limits import check_memory
from geolabel.surveys import Surveys
from geolabel.validation.pairing import Pairing
from geolabel.validation.species import species_scores

log = logging.getLogger(__name__)


def read_probabilities(pairing: Pairing) -> dict[int, np.ndarray] | None:
    """Each true species' values at the true surveys, by its code, if the predictions have a column for each.

    Lists of species, and sheets of whole numbers, are no such table.
    """
    source, truth, reader = pairing.predictions, pairing.surveys, pairing.reader
    if isinstance(source, Surveys | list | tuple) or expand(source)[0] is not source:
        return None
    with open_table(source, reader.options) as table:
        reader.seen += table.names
        roles = named_roles(table.names, reader.options)
        others = [name for name in table.names if name not in roles.values()]
        if "id" not in roles or not others:
            return None
        found = _columns_of(Labels.of(truth).vocabulary, others)
        if not found:
            return None
        frame = table.load([roles["id"], *found.values()]).drop_nulls(roles["id"])
        columns = {
            code: try_numbers(frame[name], decimal_comma=table.decimal_comma, ungrouped=True)
            for code, name in found.items()
        }
        if all((column == column.round()).all() for column in columns.values()):
            return None
        ids = keys(frame[roles["id"]])
        if ids.is_duplicated().any():
            raise InputError(f"survey {ids.filter(ids.is_duplicated())[0]} appears twice")
        rows = pairing.rows_among(ids)
        return {code: columns.pop(code).gather(rows).to_numpy() for code in sorted(found)}


def _columns_of(vocabulary: pl.Series, names: list[str]) -> dict[int, str]:
    """The column for each species' code: the one named exactly so, or else the only one spelt like it."""
    spelt_so: dict[str, list[str]] = {}
    for name in names:
        spelt_so.setdefault(_spelling(name), []).append(name)
    found = {}
    for code, species in enumerate(map(str, vocabulary)):
        alike = spelt_so.get(_spelling(species), [])
        if species in alike or len(alike) == 1:
            found[code] = species if species in alike else alike[0]
    return found


def _spelling(name: str) -> str:
    """A species as R and spreadsheets may leave it in a header: Fagus_sylvatica, Fagus.sylvatica or X10113."""
    words = re.sub(r"[\s._]+", " ", re.sub(r"^X(?=\d+$)", "", name)).strip()
    return words.casefold()


def from_lists(predicted: pl.DataFrame, truth: pl.DataFrame) -> dict[int, np.ndarray]:
    """The same from species lists: a vote's `share`, the neighbours' `weight`, or else 1, and 0 if unlisted."""
    vocabulary = Labels.of(truth).vocabulary
    check_memory(truth.height * len(vocabulary) * 16, "score fewer surveys at a time")
    codes = positions(flatten(predicted["species"]), vocabulary).fill_null(-1).to_numpy()
    surveys = np.repeat(np.arange(truth.height), predicted["species"].list.len().to_numpy())
    values = np.ones(len(codes))
    for name in ("weight", "share"):
        if predicted.schema.get(name) == pl.List:
            values = flatten(predicted[name]).to_numpy()
    matrix = np.zeros((len(vocabulary), truth.height))
    matrix[codes[codes >= 0], surveys[codes >= 0]] = values[codes >= 0]
    return dict(enumerate(matrix))


def score_species(columns: dict[int, np.ndarray], truth: pl.DataFrame) -> pl.DataFrame:
    """A row of `species_scores` for each species that has a column."""
    labels = Labels.of(truth)
    if lacking := [species for code, species in enumerate(labels.vocabulary) if code not in columns]:
        log.info(f"{len(lacking):,} true species have no probabilities, and are not scored: {listing(lacking, 5)}")
    if not columns:
        raise InputError("the truth holds no species")
    values = np.stack(list(columns.values())).T
    if blank := int(np.isnan(values).any(axis=1).sum()):
        log.info(f"{blank:,} surveys have blank probabilities, and are left out for those species")
    scores = species_scores(values, labels.matrix()[:, list(columns)])
    return scores.insert_column(0, labels.vocabulary.gather(list(columns)).alias("species"))
