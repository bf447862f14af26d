"""Predictors from a store, from tables and from rasters, all as the sources of one store."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import geolabel
import numpy as np
import polars as pl
from geolabel.support.errors import InputError, listing
from geolabel.support.options import FilePath, ReadOptions

from tighnari_model.data.schema import Schema
from tighnari_model.data.store import PLACE, Source, Store
from tighnari_model.ingest.agreement import check_agreement, check_categorical
from tighnari_model.ingest.arguments import as_list
from tighnari_model.ingest.pending import Pending, feature_tables

if TYPE_CHECKING:  # a dataclass would resolve a lazy import
    from geolabel import Stack


@dataclass(frozen=True)
class Predictors:
    packed: Store
    tables: list[Source]
    rasters: Stack | None
    class_layers: list[str]

    @classmethod
    def open(
        cls,
        store: FilePath | None,
        features: Any,
        rasters: Any,
        categorical: Any,
        options: ReadOptions,
        needed: Collection[str] = (),
    ) -> Predictors:
        """Read the tables, and open the rest. `categorical` names the class codes among tables and rasters."""
        stack = None
        if rasters is not None and (isinstance(rasters, Mapping) or as_list(rasters)):
            stack = geolabel.Stack.open(rasters, crs=options.get("crs"))
        pending = feature_tables(features, categorical, options, needed=needed)
        if store is None and not pending and stack is None:
            raise InputError("give the predictors, with --rasters, --features or --store")
        check_agreement(pending, [None] * len(pending))
        tables = [Source.in_memory(own.name, own.set, own.index.to_arrow(), own.fingerprint()) for own in pending]
        class_layers = list(stack.matching(as_list(categorical)).values()) if stack else []
        return cls(Store([]) if store is None else Store.open(store), tables, stack, class_layers)

    @property
    def store(self) -> Store:
        """The sources that do not depend on where the sites are."""
        return replace(self.packed, sources=[*self.tables, *self.packed.sources])

    @property
    def files(self) -> list[Path]:
        """What no output may replace."""
        return [*self.packed.files, *(self.rasters.files if self.rasters else [])]

    @property
    def cell_m(self) -> float:
        """The side of the finest layer's cells, or 0 without rasters."""
        return 0 if self.rasters is None else 1000 * self.rasters.finest.typical_km2**0.5

    def check_for_training(self, categorical: Any) -> None:
        columns = [name for source in self.store.sources for name in source.columns]
        layers = self.rasters.matching(as_list(categorical)) if self.rasters else {}
        names = [name for name in as_list(categorical) if name not in layers]
        check_categorical(names, columns + (self.rasters.names if self.rasters else []))
        for name in names:
            for source in self.packed.sources:
                if (column := source.column(name)) is not None and column.type == "float":
                    raise InputError(f"the store holds {name} as numbers: pass --categorical {name} to prepare")
        self._refuse_twins(columns)

    def _refuse_twins(self, columns: list[str]) -> None:
        if self.rasters and (twins := list(self.rasters.matching(columns))):
            raise InputError(f"both a table and the rasters give {listing(twins)}: leave one of them out")

    def for_model(self, schema: Schema, set_name: str) -> Predictors:
        """Only the layers that a model takes, under its names for them. A column that nothing gives is refused."""
        sources = self.store.serving(set_name)
        if not sources and not self.rasters:
            raise InputError(f"no source is for set {set_name}: pass another --set, or other features")
        given = [name for name in schema.columns if any(source.column(name) is not None for source in sources)]
        lacking = [name for name in schema.columns if name not in given]
        self._refuse_twins(given)
        if self.rasters:
            return replace(self, rasters=self.rasters.select(lacking or schema.columns), class_layers=[])
        if lacking:
            spare = [name for source in sources for name in source.columns if name not in schema.columns]
            others = f"; they have {listing(spare)} instead" if spare else ""
            raise InputError(f"the features lack the model's columns {listing(lacking)}{others}")
        return self

    def at(self, sets: Mapping[str, pl.DataFrame]) -> Store:
        """All the sources, with the rasters read at the surveys of each set."""
        sampled = []
        for set_name, surveys in sets.items() if self.rasters else ():
            assert self.rasters is not None
            values = self.rasters.at(surveys["lon"], surveys["lat"])
            sampled.append(self.raster_source(set_name, surveys["survey_id"], values))
        return replace(self.store, sources=[*sampled, *self.store.sources])

    def raster_source(self, set_name: str, ids: pl.Series, values: np.ndarray) -> Source:
        """The layers' `values` at some sites, as a table."""
        assert self.rasters is not None
        if clashing := set(PLACE) & set(self.rasters.names):
            raise InputError(f"a layer cannot be called {listing(sorted(clashing))}: rename it with NAME=FILE")
        table = pl.DataFrame(values, self.rasters.names, orient="row").fill_nan(None)
        table = table.with_columns(*(_class_codes(table[name]) for name in self.class_layers), ids)
        return Source.in_memory("the rasters", set_name, table.to_arrow())


def _class_codes(layer: pl.Series) -> pl.Series:
    if not (layer == layer.round()).all():
        raise InputError(f"layer {layer.name} holds fractions, so it is no class code: drop --categorical {layer.name}")
    return layer.cast(pl.Int64).cast(pl.String)


def digest_of(source: Source) -> str:
    """A fingerprint of a table that was never packed."""
    return Pending(source.name, source.set, pl.DataFrame(source.index)).fingerprint()
