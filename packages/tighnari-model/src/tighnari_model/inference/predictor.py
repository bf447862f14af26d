"""A finished model at work on any number of sites, a chunk at a time."""

import logging
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from geolabel.support.errors import InputError, listing
from geolabel.support.options import FilePath, Source
from geolabel.support.parallel import report_progress, slices
from geolabel.surveys import Surveys
from torch import Tensor

from tighnari_model import geography
from tighnari_model.config import Runtime
from tighnari_model.data.features import Features
from tighnari_model.data.identity import check_places
from tighnari_model.data.store import Store
from tighnari_model.hardware import Hardware
from tighnari_model.inference import experts
from tighnari_model.inference.members import Context, Members
from tighnari_model.model_folder import ModelFolder
from tighnari_model.nn.model import Network

log = logging.getLogger(__name__)
_SITES_AT_ONCE = 100_000
_CELLS_AT_ONCE = 7 << 20
Chunk = tuple[slice, np.ndarray, np.ndarray]
"""Some sites' rows, their probabilities, and the mask of the species listed."""


class Predictor:
    """Checks that a model, a store and sites belong together, and iterates over their chunks."""

    def __init__(
        self, model: FilePath, store: FilePath, sites: Source | None, *, member: str | None = None,
        set_name: str = "sites", device: str = "auto", own_votes: bool = True,
    ) -> None:  # fmt: skip
        self.model, self.store = ModelFolder.open(model), Store.open(store)
        self.member, self.set_name, self.decoder = member, set_name, self.model.manifest["decoder"]
        if member not in (None, *self.decoder["curves"]):
            raise InputError(
                f"member must be one of {', '.join(self.decoder['curves'])} for this model, not {member!r}"
            )
        if sites is None and (sites := self.store.surveys(set_name)) is None:
            raise InputError(f"{store}: it holds no list of sites; pass --sites")
        for route in self.decoder.get("routes", {}).values() if not own_votes else ():
            route["vote"] = None
        self.vocabulary = pl.Series("species", self.model.vocabulary)
        self.hardware, self.known = Hardware.choose(Runtime(device=device)), geography.Known.of(self.model)
        self.sites = geography.read_sites(sites, self.model, self.known)
        self._check_store()
        check_places(self.store, {set_name: self.sites.table}, self.model)

    def _check_store(self) -> None:
        schema, sources = self.model.schema, self.store.serving(self.set_name)
        if not sources:
            raise InputError(f"{self.store.folder}: it has no source for set {self.set_name}")
        columns = {name for source in sources for name in source.columns}
        if lacking := [name for name in [*schema.numeric, *schema.categories] if name not in columns]:
            raise InputError(f"{self.store.folder}: it lacks the model's columns {listing(lacking)}")
        for name in set(schema.shapes) - {source.name for source in sources}:
            log.warning("Warning: the store has no %s for these sites, so they are predicted without it.", name)

    def __iter__(self) -> Iterator[Chunk]:
        model, config, species = self.model, self.model.config, len(self.vocabulary)
        networks = {
            name: [
                Network.load(model.network(name, fold), config, model.schema).to(self.hardware.device)
                for fold in range(count)
            ]
            for name, count in model.experts.items()
        }
        forest = None
        if "trees" in self.decoder["curves"]:
            from tighnari_model.inference.trees import Forest

            forest = Forest.load(model.path / "trees.safetensors", model.schema)
        for part in slices(len(self.sites), _SITES_AT_ONCE):
            table = self.sites.table[part]
            features = Features(self.store, {self.set_name: table.to_arrow()}, model.schema)
            with tempfile.TemporaryDirectory(prefix="tighnari-") as folder:
                geography.describe(Surveys(table), self.known, model, Path(folder))
                context = Context.read(Path(folder), table.height, model.vocabulary)
            members = Members(networks, forest, features, np.arange(table.height), context, self.hardware, species)
            for chunk in slices(table.height, _CELLS_AT_ONCE * (8 if self.hardware.cuda else 1) // species + 1):
                scores = partial(_shifted, members, chunk.start)
                chances, chosen = experts.apply(self.decoder, config, scores, context.distance_km[chunk], self.member)
                yield (
                    slice(part.start + chunk.start, part.start + chunk.stop),
                    chances.cpu().numpy(),
                    chosen.cpu().numpy(),
                )
                report_progress("Predicting", part.start + chunk.stop, len(self.sites))


def _shifted(members: Members, start: int, name: str, sites: np.ndarray) -> Tensor:
    return members.scores(name, sites + start)
