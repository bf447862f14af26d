"""The whole network: scaling, encoders, fusion and the output layer."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from geolabel.support.errors import InputError
from torch import Tensor, nn

from tighnari_model.config import Config
from tighnari_model.data.batches import Batch
from tighnari_model.data.features import Features
from tighnari_model.data.labels import Sparse
from tighnari_model.data.schema import Schema
from tighnari_model.nn.branch import Branch
from tighnari_model.nn.fusion import fusion_blocks
from tighnari_model.nn.head import Head
from tighnari_model.nn.losses import Detection
from tighnari_model.nn.scaling import TableScaler
from tighnari_model.nn.tabular import TableEncoder
from tighnari_model.tensor_files import load_tensors, save_tensors


@dataclass(frozen=True)
class Sizes:
    """What a network's training surveys decide of its shape."""

    columns: int
    gaps: list[int]
    species: int
    arrays: list[str]
    neighbors: bool
    detection: bool
    averages_logits: bool = False
    """Whether the submodels' logits are averaged, or their probabilities as in format version 1."""


class Encoded(NamedTuple):
    """One input's tokens (batch, tokens, width), and the mask of the surveys that have it."""

    modality: str
    tokens: Tensor
    present: Tensor

    @property
    def token_mask(self) -> Tensor:
        return self.present[:, None].expand(self.tokens.shape[:2])


class Network(nn.Module):
    """Batch -> logits (batch, submodels, species), for the `species` of the vocabulary that it was trained on.

    TabM's submodels enter fusion as tokens. With `member_losses`, each then meets the other modalities' means
    and gives its own logits, as TabM intends. Otherwise they are averaged first, and there is one set of logits.
    """

    species: Tensor
    outputs: Tensor
    """After `narrow`, where each output stands among the species wanted."""

    def __init__(self, config: Config, schema: Schema, sizes: Sizes, *, download: bool = False) -> None:
        super().__init__()
        arrays = [name for name in sizes.arrays if Branch.is_wanted(name, config)]
        self.branches = [Branch.build(name, schema.shapes[name], config, download=download) for name in arrays]
        self.config, self.sizes = config, replace(sizes, arrays=arrays)
        self.register_buffer("species", torch.zeros(sizes.species, dtype=torch.long))
        self.scalers = nn.ModuleList(branch.scaler for branch in self.branches)
        self.encoders = nn.ModuleList(branch.encoder for branch in self.branches)
        self.table_scaler = TableScaler(schema, sizes.columns, sizes.gaps)
        columns = self.table_scaler.width
        flags = 0 if schema.embeds_flags else columns - len(self.table_scaler.numbers)
        self.table = TableEncoder(columns, flags, config.table) if columns else None
        self.neighbors = nn.Linear(sizes.species, config.table.width) if sizes.neighbors else None

        widths = {branch.modality: branch.encoder.width for branch in self.branches}
        if self.table is not None or self.neighbors is not None:
            widths["table"] = config.table.width
        if not widths:
            raise InputError("the settings leave the network no input")
        self.order = [name for name in config.fusion.order if name in widths]
        self.fusion, fused_widths = fusion_blocks([widths[name] for name in self.order], config.fusion)
        widths = dict(zip(self.order, fused_widths, strict=True))

        # Every input but the table is projected to the table's width, and the projections are summed.
        hidden = widths["table"] if self.table is not None else config.table.width
        projected = [branch.modality for branch in self.branches]
        if self.neighbors is not None:
            projected.append("table")
        self.joins = nn.ModuleList(_join(widths[name], hidden, config.table.dropout) for name in projected)
        self.head = Head(hidden, sizes.species, config.loss)
        self.detection = Detection(sizes.species) if sizes.detection else None

    @classmethod
    def for_training(
        cls,
        config: Config,
        features: Features,
        labels: Sparse,
        rows: np.ndarray,
        *,
        neighbors: bool,
        effort: np.ndarray | None,
        download: bool = True,
    ) -> "Network":
        """A new network whose shape, scaling and priors depend on the training `rows` alone."""
        species = np.unique(labels.entries(rows)[1])
        if not len(species):
            raise InputError("a fold's training surveys hold no species")
        gaps = TableScaler.find_gaps(features, rows)
        if config.table.hide_position and features.schema.directions:  # hidden is not the same as at the centre
            gaps.append(features.schema.position.start)
        sizes = Sizes(
            columns=features.table.shape[1],
            gaps=gaps,
            species=len(species),
            arrays=[name for name, array in features.arrays.items() if array.present[rows].any()],
            neighbors=neighbors,
            detection=config.loss.missed_positives and effort is not None and bool(effort[rows].any()),
            averages_logits=True,
        )
        network = cls(config, features.schema, sizes, download=download)
        network.species.copy_(torch.from_numpy(species))
        network.table_scaler.fit(features, rows)
        for branch in network.branches:
            branch.scaler.fit(features.arrays[branch.name], rows)
        full_surveys = float(len(rows))
        if network.detection is not None and effort is not None:
            list_lengths = torch.tensor(np.diff(labels.offsets)[rows]).float()
            full_surveys = network.detection.fit(list_lengths, torch.tensor(effort[rows]))
        network.head.fit(labels, rows, species, full_surveys)
        return network

    def scale(self, raw: Batch, scaled_table: Tensor | None = None) -> Batch:
        """A raw batch as this network takes it: scaled, cut to its species and, in training, augmented."""
        table = self.table_scaler(raw.table) if scaled_table is None else scaled_table
        batch = Batch(table, {}, raw.present, raw.owners, raw.slots, effort=raw.effort)
        columns = self.species.expand(len(table), -1)
        if self.neighbors is not None and raw.neighbors is not None:
            batch.neighbors = raw.neighbors.gather(1, columns)
        if raw.labels is not None:
            batch.labels = raw.labels.gather(1, columns)
        if self.training and self.config.table.hide_position:
            self._hide_position(batch, self.config.table.hide_position)
        for branch in self.branches:
            batch.arrays[branch.name] = branch.scale(raw.arrays[branch.name], training=self.training)
        if self.training and self.config.table.noise:
            batch.table = batch.table.add(torch.randn_like(table), alpha=self.config.table.noise)
        return batch

    def _hide_position(self, batch: Batch, share: float) -> None:
        """Take position and neighbours from a `share` of the surveys, so that the network can do without them."""
        hidden = torch.rand(len(batch.table), 1, device=batch.table.device) < share
        batch.table = self.table_scaler.without_position(batch.table, hidden)
        if batch.neighbors is not None:
            batch.neighbors = batch.neighbors * ~hidden

    def forward(self, batch: Batch) -> Tensor:
        """The logits of presence for a scaled batch."""
        return self.head(self._hidden(batch))

    def _hidden(self, batch: Batch) -> Tensor:
        inputs = self._encode(batch)
        if len(self.fusion):
            inputs = self._fuse(inputs)
        terms = [
            (join(own.tokens.mean(dim=1)) * own.present[:, None])[:, None]
            for join, own in zip(self.joins, inputs, strict=False)
        ]
        if self.table is not None:
            submodels = inputs[-1].tokens
            terms.append(submodels if self.config.table.member_losses else submodels.mean(dim=1, keepdim=True))
        return sum(terms[1:], start=terms[0])

    def _encode(self, batch: Batch) -> list[Encoded]:
        """The arrays, then the neighbours' labels, and last the table."""
        inputs = []
        for branch in self.branches:
            tokens = branch.encoder(batch.arrays[branch.name]).index_select(0, batch.slots[branch.name])
            inputs.append(Encoded(branch.modality, tokens, batch.present[branch.name]))
        everyone = torch.ones(len(batch.table), dtype=torch.bool, device=batch.table.device)
        if self.neighbors is not None:
            inputs.append(Encoded("table", self.neighbors(batch.neighbors)[:, None], everyone))
        if self.table is not None:
            inputs.append(Encoded("table", self.table(batch.table), everyone))
        return inputs

    def _fuse(self, inputs: list[Encoded]) -> list[Encoded]:
        """Join the tokens of each modality, let the modalities attend to each other, and part them again."""
        groups = [[at for at, own in enumerate(inputs) if own.modality == name] for name in self.order]
        tokens = [torch.cat([inputs[at].tokens for at in group], dim=1) for group in groups]
        masks = [torch.cat([inputs[at].token_mask for at in group], dim=1) for group in groups]
        for block in self.fusion:
            tokens = block(tokens, masks)
        fused = list(inputs)
        for group, joined in zip(groups, tokens, strict=True):
            lengths = [inputs[at].tokens.shape[1] for at in group]
            for at, own in zip(group, joined.split(lengths, dim=1), strict=True):
                fused[at] = Encoded(inputs[at].modality, own, inputs[at].present)
        return fused

    def noticed(self, batch: Batch) -> Tensor | None:
        """The logits that a species which is present was recorded, if the network learns them. (batch, species)"""
        return None if self.detection is None or batch.effort is None else self.detection(batch.effort)

    def scores(self, raw: Batch) -> Tensor:
        """The submodels' mean output for a raw batch, from 0 to 1. (batch, species)"""
        hidden = self._hidden(self.scale(raw))
        if self.sizes.averages_logits:  # it is as accurate, and the output layer runs once
            return self.head(hidden.mean(dim=1)).float().sigmoid_()
        return self.head(hidden).float().sigmoid_().mean(dim=1)

    def narrow(self, wanted: Tensor) -> None:
        """For prediction alone: give only the logits of the `wanted` species that this network knows."""
        at = torch.searchsorted(self.species, wanted).clamp(max=len(self.species) - 1)
        known = self.species[at] == wanted
        self.head.narrow(at[known])
        self.register_buffer("outputs", known.nonzero()[:, 0])

    def save(self, path: Path) -> None:
        save_tensors(path, self.state_dict(), {"sizes": json.dumps(asdict(self.sizes))})

    @classmethod
    def load(cls, path: Path, config: Config, schema: Schema) -> "Network":
        """A saved network, ready to predict. Nothing is downloaded."""
        weights, notes = load_tensors(path)
        network = cls(config, schema, Sizes(**json.loads(notes["sizes"])))
        network.load_state_dict(weights)
        return network.eval()


def _join(width: int, hidden: int, dropout: float) -> nn.Module:
    """From a modality's mean token to the output layer. It starts quiet, as TabM's activations are small."""
    norm = nn.LayerNorm(width)
    nn.init.constant_(norm.weight, 0.1)
    return nn.Sequential(norm, nn.Dropout(dropout), nn.Linear(width, hidden))
