"""`ablate`: the paper's four comparisons, on any store."""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import get_args, get_type_hints

import geolabel
import numpy as np
import polars as pl
from geolabel.labels import Labels
from geolabel.nearby.partition import is_near
from geolabel.support.errors import InputError
from geolabel.support.files import whole
from geolabel.support.options import FilePath, Source
from geolabel.surveys import Surveys
from geolabel.validation.scores import Scores, f1_per_survey, mean_by_side

from tighnari_model import geography, presets
from tighnari_model.config import Fusion
from tighnari_model.data.store import IMAGE, Store
from tighnari_model.data.surveys import Sparse, split
from tighnari_model.folders import claim
from tighnari_model.inference.predictor import Predictor
from tighnari_model.training.session import train

log = logging.getLogger(__name__)
COMPARISONS = ("images", "cubes", "fusion", "data")
BACKBONES = ("resnet18.a1_in1k", "swin_tiny_patch4_window7_224.ms_in1k")
# One network each, and nothing beside it that could hide a difference.
_BARE = {
    "near": {"models": 1},
    "far": {"models": 1},
    "table": {"summaries": False},
    "decoding": {"trees": 0, "soft_vote_k": 0},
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

    Where there is PO, the first three comparisons train on it alone, as the paper does. The same call resumes.

    Args:
        store: The features, from `prepare`.
        pa: Presence-absence surveys. By default, those that a GeoLifeCLEF store holds.
        po: Presence-only records. By default, those that a GeoLifeCLEF store holds.
        comparison: Any of images, cubes, fusion and data. By default, all that the data allow.
        backbone: The timm names to compare.
        preset: The preset that the variants change.
        config: Settings that override the preset.
        seeds: How many seeds.
        output: The folder for the models, ablation.csv, and runs.csv with every seed's figures.
    """
    opened, settings, folder = Store.open(store), presets.read_settings(config), Path(output)
    places = presets.resolve(preset, settings).geography
    pa, po = opened.surveys("pa") if pa is None else pa, opened.surveys("po") if po is None else po
    if pa is None or seeds < 1:
        raise InputError("ablate needs at least one seed, and PA surveys to score on: pass --pa")
    variants = _variants(opened, po is not None, comparison, backbone or BACKBONES)
    surveys = geolabel.folds(
        geography.read(pa), folds=places.folds, block_km=places.block_km, buffer_km=places.buffer_km
    )
    training, held_out = (Surveys(surveys.table[rows]) for rows in split(surveys.table.to_arrow(), 0))
    records = None if po is None else geography.read(po)
    near = is_near(geolabel.partition(held_out, pa=training, radius_km=places.radius_km).table)
    rows = []
    with claim(folder, "ablation", keep="models/*/model.json"):
        for (name, variant), changes in variants.items():
            for seed in range(seeds):
                log.info("%s: %s, seed %d", name, variant, seed)
                model = folder / "models" / re.sub(r"\W+", "-", f"{name} {variant} {seed}")
                layers = presets.merge(_BARE, settings, changes)
                train(store=store, pa=training, po=records, preset=preset, config=layers, seed=seed, output=model)
                rows.append(
                    {"comparison": name, "variant": variant, "seed": seed, **_score(model, store, held_out, near)}
                )
        runs, figures = pl.DataFrame(rows), pl.exclude("comparison", "variant", "seed").cast(pl.Float64)
        table = runs.group_by("comparison", "variant", maintain_order=True).agg(
            figures.mean(), figures.std().name.suffix("_sd")
        )
        for file, frame in {"runs.csv": runs, "ablation.csv": table}.items():
            with whole(folder / file) as scratch:
                frame.write_csv(scratch)
    return table


def _variants(
    store: Store, has_po: bool, asked: Iterable[str] | None, backbones: Sequence[str]
) -> dict[tuple[str, str], presets.Settings]:
    arrays = {source.name for source in store.sources if source.kind == "array"}
    needs = {
        "images": ("images", IMAGE in arrays),
        "cubes": ("cubes", bool(arrays - {IMAGE})),
        "fusion": ("images or cubes", bool(arrays)),
        "data": ("PO records", has_po),
    }
    options: dict[str, dict[str, presets.Settings]] = {
        "images": {name: {"image": {"backbone": name}} for name in backbones},
        "cubes": {name: {"cubes": {"backbone": name}} for name in ("swin", "resnet18")},
        "fusion": {kind: {"fusion": {"kind": kind}} for kind in reversed(get_args(get_type_hints(Fusion)["kind"]))},
        "data": dict(_DATA),
    }
    chosen = ([asked] if isinstance(asked, str) else list(asked or ())) or [
        name for name in COMPARISONS if needs[name][1]
    ]
    for name in chosen or ["fusion"]:
        if name not in COMPARISONS:
            raise InputError(f"comparison must be one of {', '.join(COMPARISONS)}, not {name!r}")
        if not needs[name][1]:
            raise InputError(f"the {name} comparison needs {needs[name][0]}")
    base = {"training": {"scheme": "po" if has_po else "pa"}, "cubes": {"backbone": "swin"}}
    return {
        (name, variant): presets.merge(base, changes) for name in chosen for variant, changes in options[name].items()
    }


def _score(model: Path, store: FilePath, truth: Surveys, near: np.ndarray) -> Scores:
    predictor = Predictor(model, store, Surveys(truth.table.drop("species")), set_name="pa")
    species, scores, loss = len(predictor.vocabulary), [], 0.0
    labels = Sparse.of(truth.table.to_arrow(), predictor.model.vocabulary)
    for rows, probabilities, chosen in predictor:
        listed = Labels.from_mask(chosen, predictor.vocabulary).column()
        scores.append(f1_per_survey(listed, truth.table["species"][rows]))
        # Species that only the held-out surveys have are numbered -1, and so fall in the spare column.
        present = labels.dense(np.arange(rows.start, rows.stop), species + 1)[:, :species] > 0
        loss -= np.log(np.where(present, probabilities, 1 - probabilities).clip(1e-7)).sum(dtype=float)
    return mean_by_side(np.concatenate(scores), near) | {"bce": loss / (len(near) * species)}
