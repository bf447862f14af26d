"""A trained model: open it, and ask it for probabilities and lists."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from geolabel.support.errors import InputError, listing
from geolabel.support.options import FilePath, Source
from geolabel.support.parallel import report_progress, slices
from torch import Tensor

from tighnari_model import geography
from tighnari_model.checks.identity import check_places
from tighnari_model.config import RuntimeSettings
from tighnari_model.data.features import Features
from tighnari_model.data.store import Store
from tighnari_model.decoders import decoder_type
from tighnari_model.decoders.base import Question
from tighnari_model.hardware import Hardware
from tighnari_model.ingest.surveys import read_surveys
from tighnari_model.members import members_of
from tighnari_model.members.base import Sites
from tighnari_model.model_folder import ModelFolder

log = logging.getLogger(__name__)
_SITES_AT_ONCE = 100_000
_CELLS_AT_ONCE = 7 << 20


@dataclass(frozen=True)
class Answer:
    """For some `rows` of the sites, the probabilities and the mask of the species listed. Both are (row, species)."""

    rows: slice
    probabilities: np.ndarray
    listed: np.ndarray


class Model:
    def __init__(self, path: FilePath, *, device: str = "auto") -> None:
        self.folder = folder = ModelFolder.open(path)
        self.hardware = Hardware.choose(RuntimeSettings(device=device))
        self.vocabulary = pl.Series("species", folder.vocabulary)
        self.decoder = decoder_type(folder.config).from_json(folder.manifest["decoder"])
        self.pa = geography.usable_surveys(folder, "pa", None)
        self.members = members_of(folder, self.hardware)
        for member in self.members.values():
            member.load()

    def read_sites(self, source: Source, store: Store, set_name: str) -> pl.DataFrame:
        """The places of some sites, after checking that they, the store and the model belong together."""
        sites = read_surveys(source, "sites")
        places = geography.checked_places(sites, source, self.pa, self.folder.config.geography.radius_km)
        geography.warn_of_mismatches(places, pl.DataFrame(self.folder.lead.select(["lon", "lat"])))
        schema, sources = self.folder.schema, store.serving(set_name)
        if not sources:
            raise InputError(f"{store.folder}: it has no source for set {set_name}")
        columns = {name for source in sources for name in source.columns}
        if lacking := [name for name in schema.columns if name not in columns]:
            raise InputError(f"{store.folder}: it lacks the model's columns {listing(lacking)}")
        for name in set(schema.shapes) - {source.name for source in sources}:
            log.warning("Warning: the store has no %s for these sites, so they are predicted without it.", name)
        check_places(store, {set_name: places}, self.folder)
        return places

    def answers(self, places: pl.DataFrame, store: Store, set_name: str, only: str | None = None) -> Iterator[Answer]:
        """Answers for any number of places, a few rows at a time, from all the members or `only` one."""
        if only not in (None, *self.decoder.curves):
            raise InputError(f"member must be one of {', '.join(self.decoder.curves)} for this model, not {only!r}")
        cells = _CELLS_AT_ONCE * 8 if self.hardware.cuda else _CELLS_AT_ONCE
        for part in slices(places.height, _SITES_AT_ONCE):
            features = Features.of(store, {set_name: places[part].to_arrow()}, self.folder.schema)
            sites = Sites(places[part], features, self.pa, self.folder)
            for chunk in slices(len(features), cells // len(self.vocabulary) + 1):
                question = Question(partial(self._scores, sites, chunk.start), sites.distance_km[chunk], only)
                probabilities, listed = self.decoder(question)
                rows = slice(part.start + chunk.start, part.start + chunk.stop)
                yield Answer(rows, probabilities.cpu().numpy(), listed.cpu().numpy())
                report_progress("Predicting", rows.stop, places.height)

    def _scores(self, sites: Sites, first_row: int, member: str, rows: np.ndarray) -> Tensor:
        return self.members[member].score(sites, first_row + rows)
