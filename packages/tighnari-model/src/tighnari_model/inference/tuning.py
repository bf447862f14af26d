"""Out-of-fold scores, the decoder fitted to them, and how well each member does there."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from geolabel.support.files import whole
from torch import Tensor

from tighnari_model.data.features import Features
from tighnari_model.data.store import PLACE
from tighnari_model.data.surveys import Sparse, split, thin
from tighnari_model.hardware import Hardware
from tighnari_model.inference import decode, experts
from tighnari_model.inference.members import Context, Members
from tighnari_model.inference.trees import Forest
from tighnari_model.model_folder import ModelFolder
from tighnari_model.nn.model import Network

log = logging.getLogger(__name__)
_CELLS = 40_000_000


def finish(model: ModelFolder, features: Features, hardware: Hardware) -> experts.Decoder:
    """Fit the decoder and any trees, and write each validation survey's F1 to validation.parquet."""
    config, species = model.config, len(model.vocabulary)
    labels = Sparse.of(model.lead, model.vocabulary)
    trees = config.decoding.trees if config.decoding.rule == "blend" and features.table.shape[1] else 0
    seed = model.manifest["request"]["seed"] % 2**32
    folds = (min if config.decoding.rule == "blend" else max)(model.experts.values())
    parts: dict[str, list[Tensor]] = {}
    rows, distances = [], []
    for fold in range(folds):
        train, validation = split(model.lead, fold)
        networks = {
            name: [Network.load(model.network(name, fold), config, model.schema).to(hardware.device)]
            for name, count in model.experts.items()
            if fold < count
        }
        forest = Forest.fit(features, labels, train, -(-trees // 2), seed) if trees else None
        context = Context.read(model.fold(fold), len(validation), model.vocabulary)
        members = Members(networks, forest, features, validation, context, hardware, species)
        sites = thin(np.arange(len(validation)), _CELLS // (species * folds))
        for name in members.names:
            parts.setdefault(name, []).append(members.scores(name, sites).cpu())
        rows.append(validation[sites])
        distances.append(context.distance_km[sites])
    if trees:
        Forest.fit(features, labels, np.arange(len(model.lead)), trees, seed).save(model.path / "trees.safetensors")
    scores = {name: torch.cat(parts.pop(name)) for name in list(parts)}
    held_out, distance_km = np.concatenate(rows), np.concatenate(distances)
    truth = torch.from_numpy(labels.dense(held_out, species))
    decoder = experts.tune(config, scores, truth, distance_km)
    if config.decoding.rule == "blend" and "far" in scores:
        decoder["po_only"] = np.setdiff1d(np.arange(species), labels.columns).tolist()

    count = min(map(len, scores.values()))
    table = model.lead.select(PLACE).take(held_out[:count]).replace_schema_metadata()
    table = table.append_column("distance_km", pa.array(distance_km[:count]))
    results = {"commonest": commonest(labels, species).expand(count, -1)}
    for only in [*decoder["curves"], None]:
        _, results[only or "mixture"] = experts.apply(
            decoder, config, lambda name, at: scores[name][at], distance_km[:count], only
        )
    for name, chosen in results.items():
        table = table.append_column(name, pa.array(decode.f1_of(chosen, truth[:count]).numpy()))
    with whole(model.path / "validation.parquet") as scratch:
        pq.write_table(table, scratch)
    means = ", ".join(f"{name} {table[name].to_numpy().mean():.3f}" for name in results)
    log.info("Validation F1 on %s held-out surveys: %s", f"{count:,}", means)
    return decoder


def commonest(labels: Sparse, species: int) -> Tensor:
    """The baseline: one list for every site, of the commonest species. A mask of shape (1, species)."""
    return decode.expected_f1(
        torch.from_numpy(np.bincount(labels.columns, minlength=species) / (len(labels.offsets) - 1))[None]
    )
