"""The whole network: scaling, encoders, fusion and the output layer."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from geolabel.support.errors import InputError, naming
from geolabel.support.files import whole
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from tighnari_model.config import Config
from tighnari_model.data.batches import Batch
from tighnari_model.data.features import Features
from tighnari_model.data.schema import Schema
from tighnari_model.data.store import IMAGE
from tighnari_model.data.surveys import Sparse
from tighnari_model.hardware import tiles
from tighnari_model.nn.fusion import fusion_blocks
from tighnari_model.nn.head import Head
from tighnari_model.nn.image import augment, image_encoder
from tighnari_model.nn.losses import Detection
from tighnari_model.nn.scaling import ChannelScaler, TableScaler
from tighnari_model.nn.tabular import TableEncoder
from tighnari_model.nn.temporal import cube_encoder


@dataclass(frozen=True)
class Sizes:
    """What a network's training surveys decide of its shape."""

    columns: int
    gaps: list[int]
    species: int
    arrays: list[str]
    neighbors: bool
    detection: bool


class Network(nn.Module):
    """Batch -> logits (batch, members, species), for the `species` of the vocabulary that it was trained on.

    TabM's members enter fusion as tokens. With `member_losses`, each then meets the other modalities' means
    and gives its own logits, as TabM intends; otherwise the members are averaged first, and there is one set.
    """

    species: Tensor

    def __init__(self, config: Config, schema: Schema, sizes: Sizes, *, download: bool = False) -> None:
        super().__init__()
        self.config, self.sizes = config, sizes
        self.register_buffer("species", torch.zeros(sizes.species, dtype=torch.long))
        shapes = [schema.shapes[name] for name in sizes.arrays]
        self.scalers = nn.ModuleList(ChannelScaler(shape[0]) for shape in shapes)
        encoders = [
            image_encoder(shape, config.image, download=download)
            if name == IMAGE
            else cube_encoder(shape, config.cubes)
            for name, shape in zip(sizes.arrays, shapes, strict=True)
        ]
        self.encoders = nn.ModuleList(encoders)
        widths = {_modality(name): encoder.width for name, encoder in zip(sizes.arrays, encoders, strict=True)}
        self.table_scaler = TableScaler(schema, sizes.columns, sizes.gaps)
        self.table = TableEncoder(self.table_scaler.width, config.table) if self.table_scaler.width else None
        self.neighbors = nn.Linear(sizes.species, config.table.width) if sizes.neighbors else None
        if self.table is not None or self.neighbors is not None:
            widths["table"] = config.table.width
        if not widths:
            raise InputError("the settings leave the network no input")
        self.order = [name for name in config.fusion.order if name in widths]
        self.fusion, fused = fusion_blocks([widths[name] for name in self.order], config.fusion)
        widths = dict(zip(self.order, fused, strict=True))
        # A sum of projections is one linear layer over the concatenation.
        hidden = widths["table"] if self.table is not None else config.table.width
        pooled = [_modality(name) for name in sizes.arrays] + ["table"] * sizes.neighbors
        self.joins = nn.ModuleList(_join(widths[name], hidden, config.table.dropout) for name in pooled)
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
        arrays = [name for name, array in features.arrays.items() if array.present[rows].any()]
        arrays = [name for name in arrays if (config.image if name == IMAGE else config.cubes).backbone != "none"]
        gaps = TableScaler.find_gaps(features, rows)
        detection = config.loss.missed_positives and effort is not None and bool(effort[rows].any())
        sizes = Sizes(features.table.shape[1], gaps, len(species), arrays, neighbors, detection)
        network = cls(config, features.schema, sizes, download=download)
        network.species.copy_(torch.from_numpy(species))
        network.table_scaler.fit(features, rows)
        for name, scaler in zip(arrays, network.scalers, strict=True):
            scaler.fit(features.arrays[name], rows)  # type: ignore[operator]
        surveys = float(len(rows))
        if network.detection is not None and effort is not None:
            surveys = network.detection.fit(
                torch.tensor(np.diff(labels.offsets)[rows]).float(), torch.tensor(effort[rows])
            )
        network.head.fit(labels, rows, species, surveys)
        return network

    def scale(self, batch: Batch) -> Batch:
        """A raw batch as this network takes it: scaled, cut to its species and, in training, augmented."""
        scaled = Batch(self.table_scaler(batch.table), {}, batch.present, batch.active, effort=batch.effort)
        for name, scaler in zip(self.sizes.arrays, self.scalers, strict=True):
            values = scaler(batch.arrays[name])
            scaled.arrays[name] = (
                augment(values) if name == IMAGE and self.training and self.config.image.augment else values
            )
        if self.training and self.config.table.noise:
            scaled.table = scaled.table + self.config.table.noise * torch.randn_like(scaled.table)
        columns = self.species.expand(len(batch.table), -1)
        if self.neighbors is not None and batch.neighbors is not None:
            scaled.neighbors = batch.neighbors.gather(1, columns)
        if batch.labels is not None:
            scaled.labels = batch.labels.gather(1, columns)
        return scaled

    def forward(self, batch: Batch) -> Tensor:
        """The logits of presence for a scaled batch."""
        everyone = torch.ones(len(batch.table), dtype=torch.bool, device=batch.table.device)
        parts = []  # modality, tokens, and the surveys that have them
        for name, encoder in zip(self.sizes.arrays, self.encoders, strict=True):
            values, active = batch.arrays[name], batch.active[name]
            if len(active) == len(values):
                tokens = encoder(values)
            else:
                some = encoder(values[active])
                tokens = some.new_zeros(len(values), *some.shape[1:]).index_copy(0, active, some)
            parts.append((_modality(name), tokens, batch.present[name]))
        if self.neighbors is not None:
            parts.append(("table", self.neighbors(batch.neighbors)[:, None], everyone))
        if self.table is not None:
            parts.append(("table", self.table(batch.table), everyone))
        fused = self._fuse(parts) if len(self.fusion) else [tokens for _, tokens, _ in parts]
        pooled = [
            join(own.mean(dim=1)) * has[:, None] for join, own, (*_, has) in zip(self.joins, fused, parts, strict=False)
        ]
        if self.table is not None:
            pooled.append(fused[-1] if self.config.table.member_losses else fused[-1].mean(dim=1))
        hidden = [part if part.ndim == 3 else part[:, None] for part in pooled]
        return self.head(sum(hidden[1:], hidden[0]))

    def noticed(self, batch: Batch) -> Tensor | None:
        """The logits that a species which is present was recorded, if the network learns them. (batch, species)"""
        return None if self.detection is None or batch.effort is None else self.detection(batch.effort)

    def _fuse(self, parts: list[tuple[str, Tensor, Tensor]]) -> list[Tensor]:
        groups = [[at for at, part in enumerate(parts) if part[0] == name] for name in self.order]
        tokens = [torch.cat([parts[at][1] for at in group], dim=1) for group in groups]
        masks = [
            torch.cat([parts[at][2][:, None].expand(parts[at][1].shape[:2]) for at in group], dim=1) for group in groups
        ]
        for block in self.fusion:
            tokens = block(tokens, masks)
        fused: dict[int, Tensor] = {}
        for group, joined in zip(groups, tokens, strict=True):
            fused.update(zip(group, joined.split([parts[at][1].shape[1] for at in group], dim=1), strict=True))
        return [fused[at] for at in range(len(parts))]

    def scores(self, batch: Batch) -> Tensor:
        """The members' mean output for a raw batch, from 0 to 1. (batch, species)"""
        logits = self(self.scale(batch))
        return torch.cat([logits[rows].float().sigmoid().mean(dim=1) for rows in tiles(logits)])

    def save(self, path: Path) -> None:
        with whole(path) as scratch:
            weights = {name: tensor.contiguous() for name, tensor in self.state_dict().items()}
            # `save_file` would make a file that only its owner can read.
            scratch.write_bytes(save(weights, {"sizes": json.dumps(asdict(self.sizes))}))

    @classmethod
    def load(cls, path: Path, config: Config, schema: Schema) -> "Network":
        """A saved network, ready to predict. Nothing is downloaded."""
        with naming(path, OSError, SafetensorError), safe_open(path, "pt") as file:
            network = cls(config, schema, Sizes(**json.loads(file.metadata()["sizes"])))
            network.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        return network.eval()


def _modality(array: str) -> str:
    return "image" if array == IMAGE else "series"


def _join(width: int, hidden: int, dropout: float) -> nn.Module:
    """From a modality's mean token to the output layer. It starts quiet, as TabM's activations are small."""
    norm = nn.LayerNorm(width)
    nn.init.constant_(norm.weight, 0.1)
    return nn.Sequential(norm, nn.Dropout(dropout), nn.Linear(width, hidden))
