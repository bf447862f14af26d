"""`predict`: species lists and probabilities for any number of sites."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from geolabel.errors import InputError
from geolabel.files import check_output, whole
from geolabel.io import lists
from geolabel.io.columns import listing
from geolabel.io.reading import Reader
from geolabel.labels import Labels, comparable
from geolabel.options import FilePath, Source
from geolabel.parallel import report_progress, slices
from geolabel.surveys import Surveys, provenance
from torch import Tensor

from tighnari_model import geography
from tighnari_model.config import Runtime
from tighnari_model.data.features import Features
from tighnari_model.data.store import PLACE, Store
from tighnari_model.hardware import Hardware
from tighnari_model.inference import experts
from tighnari_model.inference.members import Context, Members
from tighnari_model.model_folder import ModelFolder
from tighnari_model.nn.model import Network

log = logging.getLogger(__name__)
_SITES_AT_ONCE = 100_000
_CELLS_AT_ONCE = 1 << 23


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
    predictor = Predictor(model, store, sites, member=member, set_name=set, device=device, own_votes=votes is None)
    table, vocabulary = predictor.sites.table.select(PLACE), predictor.vocabulary
    voted = None if votes is None else _votes(votes, table)
    parts = []
    with ExitStack() as stack:
        writer = None
        for rows, chances, chosen in predictor:
            parts.append(Labels.from_mask(chosen, vocabulary).column())
            if probabilities is not None:
                columns = [table["survey_id"][rows].to_arrow(), *map(pa.array, np.ascontiguousarray(chances.T))]
                chunk = pa.table(columns, ["survey_id", *vocabulary.cast(pl.String)])
                writer = writer or stack.enter_context(
                    pq.ParquetWriter(
                        stack.enter_context(whole(probabilities)),
                        chunk.schema,
                        use_dictionary=False,
                        write_statistics=False,
                    )
                )
                writer.write_table(chunk)
        species = pl.concat(parts)
        if voted is not None:
            if voted.dtype != species.dtype:
                voted, species = voted.cast(pl.List(pl.String)), species.cast(pl.List(pl.String))
            species = species.list.set_union(voted).list.sort()
        summary = f"{table.height:,} sites, {species.list.len().to_numpy().mean():.1f} species each"
        origin = provenance("predict", {"member": member}, sites=predictor.sites.digest)
        result = Surveys(table.with_columns(species), origin, [summary])
        if output is not None and Path(output).suffix.lower() == ".csv":
            kaggle = pl.DataFrame({"surveyId": table["survey_id"], "predictions": lists.join(species)})
            text = {
                "surveyId": table["survey_id"].dtype == pl.String,
                "predictions": species.dtype == pl.List(pl.String),
            }
            with whole(output) as scratch:
                kaggle.with_columns(lists.defuse(kaggle[name]) for name in text if text[name]).write_csv(scratch)
        elif output is not None:
            result.write(output)
    return result


def _votes(source: Source, sites: pl.DataFrame) -> pl.Series:
    with Reader({}) as reader:
        table = reader.read(source, "predictions").table
    ids, known = comparable(sites["survey_id"], table["survey_id"])
    rows = ids.replace_strict(known, pl.Series(np.arange(len(known))), default=None)
    if rows.is_null().all():
        raise InputError(f"{source}: it has a vote for none of the sites")
    return table["species"].gather(rows).fill_null([])


class Predictor:
    """Iterates over chunks of sites: their rows, their probabilities, and the mask of the species listed."""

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
        geography.check_places(self.store, {set_name: self.sites.table}, self.model)

    def _check_store(self) -> None:
        schema, sources = self.model.schema, self.store.serving(self.set_name)
        if not sources:
            raise InputError(f"{self.store.folder}: it has no source for set {self.set_name}")
        columns = {name for source in sources for name in source.columns}
        if lacking := [name for name in [*schema.numeric, *schema.categories] if name not in columns]:
            raise InputError(f"{self.store.folder}: it lacks the model's columns {listing(lacking)}")
        for name in set(schema.shapes) - {source.name for source in sources}:
            log.warning("Warning: the store has no %s for these sites, so they are predicted without it.", name)

    def __iter__(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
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
                neighbors = "near" in networks and config.near.neighbors
                geography.describe(Surveys(table), self.known, config, Path(folder), neighbors=neighbors)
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
