"""A trained model: open it, and ask it for probabilities and lists."""

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import geolabel
import numpy as np
import polars as pl
import torch
from geolabel.support.errors import InputError, listing
from geolabel.support.options import FilePath
from geolabel.support.parallel import slices

from tighnari_model import geography
from tighnari_model.config import RuntimeSettings
from tighnari_model.data.features import Encode, Features
from tighnari_model.decoders import decoder_type
from tighnari_model.ensemble import Ensemble
from tighnari_model.hardware import Hardware, side_by_side
from tighnari_model.intensity import Intensity
from tighnari_model.members import members_of
from tighnari_model.members.base import Sites
from tighnari_model.model_folder import ModelFolder, Outlook
from tighnari_model.reference import Reference

_CELLS_AT_ONCE = 7 << 20


@dataclass(frozen=True)
class Answer:
    """For some `rows` of the sites, arrays of shape (row, species). Those that were not asked for are None."""

    rows: slice
    values: np.ndarray
    listed: np.ndarray | None = None
    spread: np.ndarray | None = None


class Model:
    """A model folder, opened to answer for some `species`, or else for all."""

    def __init__(self, path: FilePath, *, device: str = "auto", species: Iterable[object] = ()) -> None:
        self.folder = ModelFolder.open(path)
        self.hardware = Hardware.choose(RuntimeSettings(device=device))
        self.species = self.find_species(species)
        self.vocabulary = pl.Series("species", self.folder.vocabulary.take(self.species))

    def find_species(self, names: Iterable[object]) -> np.ndarray:
        """The positions of some species, or of all. Case and underscores are forgiven."""
        known = [str(name) for name in self.folder.vocabulary.to_pylist()]
        position_of = {_plain(name): at for at, name in enumerate(known)} | {name: at for at, name in enumerate(known)}
        found = []
        for name in map(str, names):
            position = position_of.get(name, position_of.get(_plain(name)))
            if position is None:
                nearest = difflib.get_close_matches(_plain(name), list(map(_plain, known)), n=3, cutoff=0)
                raise InputError(
                    f"{self.folder.path}: it does not know the species {name}; "
                    f"the nearest are {listing([known[position_of[own]] for own in nearest])}"
                )
            found.append(position)
        return np.array(list(dict.fromkeys(found)), np.int64) if found else np.arange(len(known))

    @property
    def value_name(self) -> str:
        """Records say nothing of where a species is absent, so without plots a value is no probability."""
        return "probability of presence" if self.folder.has("pa") else "suitability"

    @cached_property
    def pa(self) -> geolabel.SurveyIndex | None:
        return geography.plots_of(self.folder, None)

    @cached_property
    def encoder(self) -> Encode | None:
        return self.folder.frozen_encoder(self.hardware.device)

    @cached_property
    def reference(self) -> Reference | None:
        return Reference.load(self.folder)

    def applicable(self, features: Features) -> np.ndarray | None:
        """A mask of the sites whose predictors are like those trained on, if the model can tell."""
        return None if self.reference is None else self.reference.applicable(features)

    def scores(self, outlook: Outlook) -> pl.DataFrame | None:
        """Each species' held-out scores and threshold. Format version 1 has none."""
        table = self.folder.scores(outlook)
        return None if table is None else pl.DataFrame(table)[self.species]

    def ensemble(self, outlook: Outlook, only: str | None = None, *, hard_votes: bool = True) -> Ensemble:
        """The members and the decoder of an outlook, loaded: all of them, or `only` one member."""
        fields = self.folder.decoder(outlook)
        decoder = decoder_type(self.folder.config).from_json(fields).for_species(self.species)
        if not hard_votes:
            decoder = decoder.without_hard_votes()
        if only not in (None, *decoder.curves):
            raise InputError(f"member must be one of {', '.join(decoder.curves)} for this answer, not {only!r}")
        members = members_of(self.folder, self.hardware, self.species)
        members = {name: members[name] for name in ([only] if only else decoder.members)}
        for member in members.values():
            member.load()
        ensemble = Ensemble(members, decoder, Intensity.load(self.folder), only=only)
        scores = self.scores(outlook)
        if scores is None:
            return ensemble
        return replace(ensemble, typical=scores["typical"].to_numpy(), thresholds=scores["threshold"].to_numpy())

    def sites(self, places: pl.DataFrame, features: Features, outlook: Outlook) -> Sites:
        if outlook == "environment":
            return Sites(places, features, None, self.folder).unplaced()
        return Sites(places, features, self.pa, self.folder)

    def answers(self, ensemble: Ensemble, sites: Sites, *, lists: bool, spread: bool = False) -> Iterator[Answer]:
        """Answers for the sites, a few rows at a time. `spread` is the standard deviation among the folds' models."""
        folds = [ensemble.of_fold(fold) for fold in range(self.folder.plan.fold_models)] if spread else []

        def answer(part: slice) -> Answer:
            rows = np.arange(part.start, part.stop)
            if lists:
                values, listed = ensemble.values_and_lists(sites, rows)
                found = Answer(part, values.cpu().numpy(), listed.cpu().numpy())
            else:
                found = Answer(part, ensemble.values(sites, rows).cpu().numpy())
            if not spread:
                return found
            by_fold = torch.stack([own.values(sites, rows) for own in folds])
            return replace(found, spread=by_fold.std(dim=0).cpu().numpy())

        cells = _CELLS_AT_ONCE * 8 if self.hardware.cuda else _CELLS_AT_ONCE
        parts = slices(len(sites), cells // len(self.species) + 1) if len(sites) else []
        return side_by_side(answer, parts, None, alone=not self.hardware.cpu)


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
