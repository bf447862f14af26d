"""Finding each true survey's row among the predictions."""

import logging
from dataclasses import dataclass

import polars as pl

from geolabel.io.columns import has_place, named_roles
from geolabel.io.sources import open_table
from geolabel.labels import positions
from geolabel.reading import Reader, expand
from geolabel.support.errors import InputError, listing
from geolabel.support.options import Source
from geolabel.surveys import Surveys

log = logging.getLogger(__name__)

_PLACE = pl.col("lon", "lat").round(7)


@dataclass(frozen=True)
class Pairing:
    """`surveys` is what `reader` made of `truth`."""

    predictions: Source
    truth: Source
    surveys: pl.DataFrame
    reader: Reader

    def rows_among(self, ids: pl.Series) -> pl.Series:
        """Where each true survey stands among the predicted `ids`. One that is missing is an error."""
        true_ids = self.surveys["survey_id"]
        rows = positions(true_ids, ids)
        if rows.is_null().all() and (numbers := self._row_numbers(len(ids))) is not None:
            rows = positions(numbers, ids)
        if rows.has_nulls():
            lacking = true_ids.filter(rows.is_null()).to_list()
            raise InputError(f"no prediction for {len(lacking):,} surveys: {listing(lacking, 5)}")
        return rows

    def _row_numbers(self, count: int) -> pl.Series | None:
        """For a truth without ids, the numbers that a prediction gives to sites without ids."""
        true_rows = self.reader.own_columns(self.truth)
        if true_rows.columns[0] != "row":
            return None
        if self._predictions_have_places():
            log.info("The truth has no ids, so it is matched to the predictions by place.")
            placed = (
                self.reader.own_columns(self.predictions)
                .select("survey_id", _PLACE)
                .unique(["lon", "lat"], keep="first")
            )
            return self.surveys.select(_PLACE).join(placed, ["lon", "lat"], "left", maintain_order="left")["survey_id"]
        if true_rows.height != count:
            raise InputError(
                "the truth has no ids, and other rows than the predictions: give predictions with coordinates"
            )
        log.info("The truth has no ids, so it is matched to the predictions row by row.")
        first_rows = true_rows.select("survey_id", "row").unique("survey_id", keep="first")
        return self.surveys.select("survey_id").join(first_rows, "survey_id", "left", maintain_order="left")["row"]

    def _predictions_have_places(self) -> bool:
        first = expand(self.predictions)[0]
        with open_table(first.table if isinstance(first, Surveys) else first, self.reader.options) as table:
            return has_place(named_roles(table.names, self.reader.options))
