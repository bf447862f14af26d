"""Sites and their predictors, checked against a model and ready to be asked about."""

import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import geolabel
import numpy as np
import polars as pl
from geolabel.support.errors import InputError, listing
from geolabel.support.options import Source

from tighnari_model import geography
from tighnari_model.checks.identity import check_places
from tighnari_model.checks.outlook import check_values
from tighnari_model.data.blanks import check_most_have_predictors
from tighnari_model.data.features import Features
from tighnari_model.data.store import Store
from tighnari_model.data.tables import thin
from tighnari_model.ingest.predictors import Predictors
from tighnari_model.ingest.surveys import read_surveys
from tighnari_model.model import Model

log = logging.getLogger(__name__)
_CHECKED_SITES = 50_000


@dataclass(frozen=True)
class Query:
    model: Model
    places: pl.DataFrame
    store: Store
    set_name: str
    changes: dict[str, float]
    """The columns that show another time, and their shifts."""

    @classmethod
    def read(
        cls,
        model: Model,
        predictors: Predictors,
        sites: Source | None,
        *,
        set_name: str = "sites",
        trust: Collection[str] = (),
        reader: geolabel.Reader | None = None,
    ) -> Query:
        """The `sites`, or else those that the store holds."""
        folder, sites = model.folder, predictors.packed.surveys(set_name) if sites is None else sites
        if sites is None:
            raise InputError("there is no list of sites to predict at: pass --sites")
        read = read_surveys(sites, "sites", reader)
        places = geography.checked_places(read, sites, model.pa, folder.config.geography.radius_km)
        if folder.sampled_sets:
            geography.warn_of_mismatches(places, pl.DataFrame(folder.lead.select(["lon", "lat"])))
        predictors = predictors.for_model(folder.schema, set_name)
        check_places(predictors.store, {set_name: places}, folder)
        store = predictors.at({set_name: places})
        sample = places[thin(np.arange(places.height), _CHECKED_SITES)]
        return cls(model, places, store, set_name, check_sample(model, sample, store, set_name, predictors, trust))

    def features(self, rows: slice | np.ndarray) -> Features:
        sets = {self.set_name: self.places[rows].to_arrow()}
        return Features.of(self.store, sets, self.model.folder.schema, self.model.encoder)


def check_sample(
    model: Model, places: pl.DataFrame, store: Store, set_name: str, predictors: Predictors, trust: Collection[str]
) -> dict[str, float]:
    """Refuse predictors that cannot be the model's, and return those that show another time."""
    features = Features.of(store, {set_name: places.to_arrow()}, replace(model.folder.schema, summaries=False))
    has = features.has_predictors
    check_most_have_predictors(has, "sites", rasters=bool(predictors.rasters))
    reference = None if model.reference is None else (model.reference.places, model.reference.table)
    usable = features.take(np.flatnonzero(has))
    return check_values(model.folder, reference, places.filter(has), usable, predictors.rasters, trust)


@dataclass
class Oddities:
    """Counts of the sites that a model answers less well, or not at all."""

    answered: int = 0
    blank: int = 0
    inapplicable: int = 0
    unseen_classes: Counter[str] = field(default_factory=Counter)

    def add(self, other: Oddities) -> None:
        self.answered += other.answered
        self.blank += other.blank
        self.inapplicable += other.inapplicable
        self.unseen_classes.update(other.unseen_classes)

    def lines(self, what: str) -> list[str]:
        lines = []
        if self.blank:
            lines.append(f"{self.blank:,} {what} have no predictor at all, and are left blank")
        if self.inapplicable:
            lines.append(
                f"{self.inapplicable:,} of {self.answered:,} {what} are unlike any trained on, "
                "and are marked as not applicable"
            )
        if self.unseen_classes:
            counts = [f"{count:,} in {name}" for name, count in self.unseen_classes.items()]
            lines.append(f"Some {what} have a class that training never saw: {listing(counts)}")
        return lines
