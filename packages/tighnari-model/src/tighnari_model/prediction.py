"""The answers for a query's sites, as tables."""

from collections.abc import Iterator

import geolabel
import numpy as np
import polars as pl
from geolabel.support.parallel import report_progress, slices, together

from tighnari_model.ensemble import Ensemble
from tighnari_model.model_folder import Outlook
from tighnari_model.query import Oddities, Query

_SITES_AT_ONCE = 100_000
_CELLS_IN_A_TABLE = 1 << 26  # with thousands of columns, each of Parquet's row groups is costly


class Prediction:
    """One pass over the sites, which gives their values as it goes and their lists at the end."""

    def __init__(self, query: Query, ensemble: Ensemble, outlook: Outlook) -> None:
        self.query, self.ensemble, self.outlook = query, ensemble, outlook
        self.oddities = Oddities()
        self._lists: list[pl.DataFrame] = []

    def run(self, places: pl.DataFrame, sites: np.ndarray, columns: np.ndarray) -> Iterator[pl.DataFrame]:
        """Yield tables of `places` with the values of some species' `columns`. Row i is the query's site `sites[i]`.

        Once all are taken, `lists` is complete.
        """
        names = self.query.model.vocabulary.gather(columns).cast(pl.String).to_list()
        for part in slices(len(sites), min(_SITES_AT_ONCE, _CELLS_IN_A_TABLE // max(len(columns), 1))):
            distinct, twin = np.unique(sites[part], return_inverse=True)
            values, lists = self._answer(distinct, columns)
            self._lists.append(lists[twin])
            if not np.array_equal(twin, np.arange(len(twin))):
                values = values.take(twin, axis=1)
            table = pl.DataFrame([pl.Series(*own, nan_to_null=True) for own in zip(names, values, strict=True)])
            yield places[part].drop(names, strict=False).hstack(lists[twin].drop("species")).hstack(table)
            report_progress("Predicting", part.stop, len(sites))

    def _answer(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, pl.DataFrame]:
        """Values (column, row), and a table of `species` and perhaps `applicable`. Blank sites have NaN and null."""
        model, features = self.query.model, self.query.features(rows)
        usable = np.flatnonzero(features.has_predictors)
        sites = model.sites(self.query.places[rows[usable]], features.take(usable), self.outlook)
        values = np.empty((len(columns), len(rows)), np.float32)
        values[:, ~features.has_predictors] = np.nan

        def answer_all() -> pl.DataFrame:
            lists = [pl.Series("species", [], pl.List(model.vocabulary.dtype))]
            for answer in model.answers(self.ensemble, sites, lists=True):
                assert answer.listed is not None
                values.T[usable[answer.rows]] = answer.values.take(columns, axis=1)
                lists.append(geolabel.Labels.from_mask(answer.listed, model.vocabulary).column())
            return pl.concat(lists).to_frame()

        table, applicable = together([answer_all, lambda: model.applicable(sites.features)], None)
        if applicable is not None:
            table = table.with_columns(applicable=applicable)
            self.oddities.inapplicable += int((~applicable).sum())
        self.oddities.answered += len(usable)
        self.oddities.blank += len(rows) - len(usable)
        self.oddities.unseen_classes.update(sites.features.unseen_classes())
        answer_of = pl.repeat(None, len(rows), dtype=pl.Int64, eager=True).scatter(usable, np.arange(len(usable)))
        return values, table.select(pl.all().gather(answer_of))

    @property
    def lists(self) -> pl.DataFrame:
        return pl.concat(self._lists)
