"""Marking the sites at which a model of some surveys can be trusted."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import polars as pl

from geolabel.io.columns import has_place, named_roles
from geolabel.io.predictors import read_predictors
from geolabel.io.sources import blaming, open_table
from geolabel.io.values import keys, numbers
from geolabel.labels import positions
from geolabel.reading import Reader, given
from geolabel.support.errors import InputError, listing, name_of, naming
from geolabel.support.files import check_output
from geolabel.support.options import FilePath, ReadOptions, Source
from geolabel.surveys import Surveys, deliver, provenance
from geolabel.validation.dissimilarity import Applicability

_NO_PREDICTORS = {"survey_id", "lon", "lat", "fold", "buffer_of", "dissimilarity", "applicable"}


def applicability(
    sites: Source,
    *,
    training: Source,
    predictor: Sequence[str] | None = None,
    categorical: Collection[str] | None = None,
    weights: FilePath | pl.DataFrame | Mapping[str, float] | None = None,
    folds: Source | None = None,
    threads: int | None = None,
    output: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> Surveys:
    """Add `dissimilarity` and `applicable`, as `Applicability` defines them, to the sites' places and predictors.

    Both are null at a site that has no predictor.

    Args:
        sites: Predictors at the places to predict.
        training: Predictors at the surveys that the model learnt from. They are matched by name, in any case.
        predictor: The predictors to compare. By default, all that have a weight, or else all of `training`'s.
        categorical: Those that are class codes.
        weights: Each predictor's importance: a mapping, or a CSV file of `predictor` and `importance`, in which
            repeated rows are averaged.
        folds: The output of `folds`, with which the model was validated. By default, `training`'s own `fold`.
        threads: By default, every core.
        output: Where to write the result.

    >>> import geolabel, polars as pl
    >>> plots = pl.DataFrame({"survey_id": [1, 2, 3], "warmth": [10.5, 11.5, 12.5]})
    >>> sites = pl.DataFrame({"survey_id": [7, 8], "warmth": [13.0, 20.0]})
    >>> geolabel.applicability(sites, training=plots).table["applicable"].to_list()
    [True, False]
    """
    check_output(output, sites, training, folds, None if isinstance(weights, Mapping) else weights)
    classes = {name.casefold() for name in categorical or ()}
    header = _header(training, options)
    importance = None if weights is None else _importance(weights, header)
    asked = list(predictor or importance or ())
    _spelt_as_in(header, list(categorical or ()), training)  # a misspelt one would be taken for numbers
    known = _read(training, asked, classes, threads, options)
    names = _spelt_as_in(known.columns, asked, training) or _predictors_in(known, options)
    classes |= {name.casefold() for name in names if known[name].dtype == pl.String}
    places = _read(sites, names, classes, threads, options)
    at_sites = places[_spelt_as_in(places.columns, names, sites)]
    at_sites.columns = names
    fold = _folds(known, training if folds is None else folds, options, required=folds is not None)
    with naming(name_of(training)):
        area = Applicability(
            known[names],
            weights=importance,
            folds=fold,
            categorical=[name for name in names if name.casefold() in classes],
            threads=threads,
        )
    with naming(name_of(sites)):
        index = pl.Series("dissimilarity", area.dissimilarity(at_sites), nan_to_null=True)
    table = places.with_columns(index, applicable=index <= area.threshold)
    summary = [
        f"Compared {listing(names)} with {known.height:,} surveys",
        f"The threshold is {area.threshold:.3g}, from each survey's nearest "
        + ("other; give --folds if the model was validated in blocks" if fold is None else "in another fold"),
        f"{table.height:,} sites: {table['applicable'].sum():,} applicable, {(~table['applicable']).sum():,} not, "
        f"{index.null_count():,} with no predictor",
    ]
    parameters = {"predictors": names, "weights": importance, "threshold": area.threshold, **given(options)}
    return deliver([table], provenance("applicability", parameters), summary, output)


def _table(source: Source) -> Any:
    """The rows of a result of `sample` or of another function, or any other source as it is."""
    return source.table if isinstance(getattr(source, "table", None), pl.DataFrame) else source


def _header(source: Source, options: ReadOptions) -> list[str]:
    with open_table(_table(source), options) as table:
        return table.names


def _read(
    source: Source, names: list[str], classes: set[str], threads: int | None, options: ReadOptions
) -> pl.DataFrame:
    """The named predictors, or else all."""
    return read_predictors(
        _table(source),
        only=_spelt_as_in(_header(source, options), names, source) if names else None,
        is_categorical=lambda name: name.casefold() in classes,
        threads=threads,
        **options,
    )


def _predictors_in(table: pl.DataFrame, options: ReadOptions) -> list[str]:
    """The columns but those that tell of the survey itself, such as its year."""
    taken = {*named_roles(table.columns, options).values(), *_NO_PREDICTORS}
    return [name for name in table.columns if name not in taken]


def _spelt_as_in(columns: list[str], names: Sequence[str], source: Source) -> list[str]:
    own = {name.casefold(): name for name in columns}
    if missing := [name for name in names if name.casefold() not in own]:
        raise InputError(
            f"{name_of(source)}: it has no predictor {listing(missing)}, but {listing(columns)}; "
            "name those to compare with --predictor"
        )
    return [name if name in columns else own[name.casefold()] for name in names]


def _importance(weights: Any, columns: list[str]) -> dict[str, float]:
    """Weights by column. Those of other things, such as position, are passed over."""
    if not isinstance(weights, Mapping):
        with blaming(name_of(weights)):
            rows = (
                weights if isinstance(weights, pl.DataFrame) else pl.read_csv(weights, infer_schema=False, glob=False)
            )
            if not {"predictor", "importance"} <= set(rows.columns):
                raise InputError(f"it needs the columns predictor and importance, not {listing(rows.columns)}")
            rows = rows.select("predictor", importance=numbers(rows["importance"]))
        weights = dict(rows.drop_nulls().group_by("predictor").mean().rows())
    by_key = {str(name).casefold(): float(weight) for name, weight in weights.items()}
    found = {name: by_key[name.casefold()] for name in columns if name.casefold() in by_key}
    if not found:
        raise InputError(f"the weights are for {listing(sorted(by_key))}, none of which the training surveys have")
    return found


def _folds(known: pl.DataFrame, source: Source, options: ReadOptions, *, required: bool) -> np.ndarray | None:
    """The fold of each training survey, if `source` has folds."""
    with open_table(_table(source), options) as table:
        roles = named_roles(table.names, options)
        if "fold" not in roles and not required:
            return None
        if "fold" not in roles or not ("id" in roles or has_place(roles)):
            raise InputError("it needs survey ids and a column named fold, as `geolabel folds` writes")
        rows = None if has_place(roles) else table.load([roles["id"], roles["fold"]]).drop_nulls()
    if rows is None:
        rows = Reader(options).read(_table(source), "sites").table.select("survey_id", "fold").drop_nulls()
    ids, fold = rows.unique(rows.columns[0])
    found = positions(known["survey_id"], keys(ids))
    if found.has_nulls():
        lacking = known["survey_id"].filter(found.is_null()).to_list()
        raise InputError(f"{name_of(source)}: it has no fold for survey {listing(lacking, 5)}")
    return fold.gather(found).to_numpy()
