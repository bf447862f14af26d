"""`ablate`: the paper's four comparisons, and one of aggregations, on any store."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import geolabel
import numpy as np
import polars as pl
from geolabel import Surveys
from geolabel.support.errors import InputError
from geolabel.support.options import FilePath, Source, Strategy

from tighnari_model import geography, presets
from tighnari_model.checks.settings import without_idle
from tighnari_model.commands.train import carry_out
from tighnari_model.config import GeographySettings
from tighnari_model.data.labels import Sparse
from tighnari_model.data.store import Store, modality_of
from tighnari_model.folders import claim
from tighnari_model.hardware import process_group
from tighnari_model.ingest.predictors import Predictors
from tighnari_model.ingest.surveys import read_surveys
from tighnari_model.model import Model
from tighnari_model.query import Query
from tighnari_model.request import Request

log = logging.getLogger(__name__)
_NEEDS = {
    "images": "images",
    "cubes": "cubes",
    "fusion": "images or cubes",
    "data": "PO records",
    "aggregation": "raw PO records",
}
_FUSIONS = ("concatenation", "hierarchical", "parallel", "serial")
_STRATEGIES: dict[str, Strategy] = {"raw": "strict", "strict": "strict", "balanced": "balanced", "loose": "loose"}
BACKBONES = ("resnet18.a1_in1k", "swin_tiny_patch4_window7_224.ms_in1k")
# One network each, and nothing beside it that could hide a difference.
_BARE = {
    "near": {"models": 1, "refit_epochs": 0},
    "far": {"models": 1},
    "image": {"frozen": False},
    "table": {"summaries": False},
    "geography": {"like_sites": False},
    "decoding": {"trees": 0, "smooth": False, "kriging": [], "soft_vote_k": 0},
}
_DATA: dict[str, presets.Settings] = {
    "PA only": {"training": {"scheme": "pa"}},
    "PA and PO in one model": {"training": {"scheme": "joint"}},
    "mixture of experts": {"training": {"scheme": "experts"}},
    # The teacher's cut-offs are probabilities, which asymmetric loss does not give.
    "teacher (Chen et al.)": {"training": {"scheme": "teacher"}, "loss": {"gamma_negative": 0, "margin": 0}},
}


def ablate(
    *,
    store: FilePath,
    pa: Source | None = None,
    po: Source | None = None,
    comparison: Iterable[str] | None = None,
    backbone: Sequence[str] | None = None,
    preset: str = "default",
    config: FilePath | presets.Settings | None = None,
    seeds: int = 3,
    output: FilePath = "ablation",
) -> pl.DataFrame:
    """Train each variant with each seed, score it on held-out PA blocks, and return the means and deviations.

    Where there is PO, every comparison but that of data trains on it alone, as in the paper. The same call resumes.

    Args:
        store: The features, from `prepare`.
        pa: Presence-absence surveys. By default, those that a GeoLifeCLEF store holds.
        po: Presence-only records. By default, those that a GeoLifeCLEF store holds.
        comparison: Any of images, cubes, fusion, data and aggregation. By default, those of the paper's four (all but
            the last) that the data allow.
        backbone: The timm names to compare.
        preset: The preset that the variants change.
        config: Settings that override the preset.
        seeds: How many seeds.
        output: The folder for the models, which have no evidence, ablation.csv, and runs.csv with every seed's figures.
    """
    opened, settings, folder = Store.open(store), presets.read_settings(config), Path(output)
    resolved, predictors = presets.resolve(preset, settings), Predictors(opened, [], None, [])
    places = resolved.geography
    pa = opened.surveys("pa") if pa is None else pa
    po = opened.surveys("po") if po is None else po
    if pa is None or seeds < 1:
        raise InputError("ablate needs at least one seed, and PA surveys to score on: pass --pa")
    records = None if po is None else read_surveys(po)
    variants = _variants(opened, records, comparison, backbone or BACKBONES)
    training, held_out = geography.hold_out(read_surveys(pa), places)
    near = geography.are_near(held_out.table, training, places.radius_km)
    runs = []
    with claim(folder, "ablation", keep="models/*/model.json"), process_group(resolved.runtime) as hardware:
        for (name, variant), changes in variants.items():
            asked = presets.merge(_BARE, settings, changes)
            effective = without_idle(presets.resolve(preset, asked), asked)
            own = _aggregated(records, variant, places) if records and name == "aggregation" else records
            surveys = {"pa": training} if own is None else {"pa": training, "po": own}
            for seed in range(seeds):
                log.info("%s: %s, seed %d", name, variant, seed)
                model = folder / "models" / re.sub(r"\W+", "-", f"{name} {variant} {seed}")
                request = Request(surveys, predictors, None, None, preset, effective, seed, None)
                carry_out(request, model, hardware, evidence=False)
                scores = _score(Model(model), predictors, held_out, near)
                runs.append({"comparison": name, "variant": variant, "seed": seed, **scores})
        figures = pl.exclude("comparison", "variant", "seed").cast(pl.Float64)
        by_variant = pl.DataFrame(runs).group_by("comparison", "variant", maintain_order=True)
        table = by_variant.agg(figures.mean(), figures.std().name.suffix("_sd"))
        geolabel.write_table(pl.DataFrame(runs), folder / "runs.csv")
        geolabel.write_table(table, folder / "ablation.csv")
    return table


def _variants(
    store: Store, records: Surveys | None, asked: Iterable[str] | None, backbones: Sequence[str]
) -> dict[tuple[str, str], presets.Settings]:
    """The settings of each variant of the comparisons asked for, or of all that the data allow."""
    modalities = {modality_of(source.name) for source in store.sources if source.kind == "array"}
    has_po = records is not None
    possible = {
        "images": "image" in modalities,
        "cubes": "series" in modalities,
        "fusion": bool(modalities),
        "data": has_po,
        "aggregation": records is not None and "n_merged" not in records.table.columns,
    }
    chosen = [asked] if isinstance(asked, str) else list(asked or ())
    chosen = chosen or [name for name in _NEEDS if possible[name] and name != "aggregation"] or ["fusion"]
    for name in chosen:
        if name not in _NEEDS:
            raise InputError(f"comparison must be one of {', '.join(_NEEDS)}, not {name!r}")
        if not possible[name]:
            raise InputError(f"the {name} comparison needs {_NEEDS[name]}")
    variants: dict[str, dict[str, presets.Settings]] = {
        "images": {name: {"image": {"backbone": name}} for name in backbones},
        "cubes": {name: {"cubes": {"backbone": name}} for name in ("swin", "resnet18")},
        "fusion": {kind: {"fusion": {"kind": kind}} for kind in _FUSIONS},
        "data": _DATA,
        "aggregation": {name: {} for name in _STRATEGIES},
    }
    base = {"training": {"scheme": "po" if has_po else "pa"}, "cubes": {"backbone": "swin"}}
    return {
        (name, variant): presets.merge(base, changes) for name in chosen for variant, changes in variants[name].items()
    }


def _aggregated(records: Surveys, variant: str, places: GeographySettings) -> Surveys:
    """Even raw records merge if they lie on one point."""
    if variant == "raw":
        places = replace(places, patch_size_m=1)
    return geography.aggregate(records, _STRATEGIES[variant], places)


def _score(model: Model, predictors: Predictors, truth: Surveys, near: np.ndarray) -> dict[str, float | None]:
    """F1 by side, and the cross-entropy for each survey and species."""
    species, scores, loss = len(model.vocabulary), [], 0.0
    labels = Sparse.of(truth.table.to_arrow(), model.folder.vocabulary)
    query = Query.read(
        model, predictors, Surveys(truth.table.drop("species")), set_name="pa", trust=model.folder.schema.columns
    )
    sites = model.sites(query.places, query.features(slice(None)), "surveyed")
    for answer in model.answers(model.ensemble("surveyed"), sites, lists=True):
        assert answer.listed is not None
        listed = geolabel.Labels.from_mask(answer.listed, model.vocabulary).column()
        scores.append(geolabel.f1_per_survey(listed, truth.table["species"][answer.rows]))
        # Species that only the held-out surveys have are numbered -1, and so fall in the spare column.
        present = labels.dense(np.arange(answer.rows.start, answer.rows.stop), species + 1)[:, :species] > 0
        loss -= np.log(np.where(present, answer.values, 1 - answer.values).clip(1e-7)).sum(dtype=float)
    return geolabel.mean_by_side(np.concatenate(scores), near) | {"bce": loss / (len(near) * species)}
