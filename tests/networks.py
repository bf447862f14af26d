"""Networks and batches, without a model folder."""

import numpy as np
import torch
from tighnari_model import presets
from tighnari_model.data.batches import Loader
from tighnari_model.data.features import Features
from tighnari_model.data.labels import Sparse, vocabulary_of
from tighnari_model.data.schema import Schema
from tighnari_model.data.store import Store
from tighnari_model.data.tables import read_table
from tighnari_model.hardware import Hardware
from tighnari_model.nn.losses import batch_loss
from tighnari_model.nn.network import Network

ON_CPU = {"runtime": {"device": "cpu", "precision": "float32"}}


def features_of(store, sets, table=presets.resolve("tiny", {}).table):  # noqa: B008
    opened = Store.open(store)
    sets = {
        name: read_table(opened.surveys(name)) if surveys is None else surveys.table.to_arrow()
        for name, surveys in sets.items()
    }
    return Features.of(opened, sets, Schema.infer(opened, sets, table)), sets


def build(store, settings=None, preset="tiny", sets=None):
    """A network for a store's PA surveys, and their loader. Their labels stand in for their neighbours'."""
    config = presets.resolve(preset, presets.merge(ON_CPU, settings or {}))
    features, tables = features_of(store, sets or {"pa": None}, config.table)
    vocabulary = vocabulary_of(list(tables.values()))
    labels = Sparse.stack([Sparse.of(table, vocabulary) for table in tables.values()])
    effort = np.arange(len(features), dtype=np.float32) % 3
    loader = Loader(
        features,
        Hardware.choose(config.runtime),
        len(vocabulary),
        labels=labels,
        neighbors=labels,
        effort=effort,
        resident=True,
    )
    torch.manual_seed(0)
    return Network.for_training(
        config, features, labels, np.arange(len(features)), neighbors=True, effort=effort
    ), loader


def untrained(network, loader, rows):
    """The names of the weights that get no gradient from these rows."""
    batch = network.train().scale(next(loader([np.array(rows)])))
    batch_loss(network(batch), batch.labels, network.config.loss, network.noticed(batch)).backward()
    assert all(weight.grad is None or weight.grad.isfinite().all() for weight in network.parameters())
    return [name for name, weight in network.named_parameters() if weight.grad is None or not weight.grad.any()]
