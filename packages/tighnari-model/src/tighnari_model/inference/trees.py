"""Extra trees, fitted by scikit-learn and kept as plain arrays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from geolabel.aggregation.kernels import prefetch
from geolabel.labels import offsets_of
from geolabel.support.compiling import kernel
from geolabel.support.errors import naming
from geolabel.support.files import whole
from geolabel.support.parallel import imap, slices, thread_count
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from tighnari_model.data.features import Features
from tighnari_model.data.schema import Schema
from tighnari_model.data.surveys import Sparse
from tighnari_model.nn.scaling import TableScaler

_COMPONENTS = 32
_LEAF = 5


@kernel
def _descend(x: np.ndarray, roots: np.ndarray, splits: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray) -> None:
    """Fill `leaves` (tree, row). All rows step down together, so that none waits for its own last step."""
    moving = np.empty(len(x), np.uint32)
    for tree in range(len(roots)):
        nodes, count = leaves[tree], len(x) * (splits[roots[tree], 0] >= 0)
        for row in range(len(x)):
            nodes[row], moving[row] = roots[tree], row
        while count:
            before, count = count, 0
            for at in range(before):
                row = moving[at]
                node = np.uint32(nodes[row])
                side = np.uint32(1 + (x[row, np.uint32(splits[node, 0])] > thresholds[node]))
                nodes[row], moving[np.uint32(count)] = splits[node, side], row
                count += splits[np.uint32(nodes[row]), 0] >= 0


@kernel
def _average(
    leaves: np.ndarray, starts: np.ndarray, members: np.ndarray, offsets: np.ndarray, species: np.ndarray,
    out: np.ndarray,
) -> None:  # fmt: skip
    """Add to `out` the mean over each row's `leaves` (row, tree) of their surveys' mean labels."""
    shares, met = np.zeros(len(offsets), np.float32), np.empty(len(offsets), np.uint32)
    for row in range(len(leaves)):
        count, own = 0, out[row]
        for tree in range(leaves.shape[1]):
            prefetch(starts, leaves[min(row + 2, len(leaves) - 1), tree])
            prefetch(members, starts[leaves[min(row + 1, len(leaves) - 1), tree]])
            first, last = starts[leaves[row, tree]], starts[leaves[row, tree] + 1]
            share = np.float32(1 / ((last - first) * leaves.shape[1]))
            for at in range(np.uint64(first), np.uint64(last)):
                survey = met[np.uint32(count)] = np.uint32(members[at])
                count += shares[survey] == 0
                shares[survey] += share
        for survey in met[:count]:
            share, shares[survey] = shares[survey], 0
            for at in range(np.uint64(offsets[survey]), np.uint64(offsets[survey + 1])):
                own[np.uint32(species[at])] += share


@dataclass
class Forest:
    """`splits` holds each node's column (negative at a leaf) and children. A leaf's training surveys are
    `members[starts[node]:starts[node + 1]]`, and a survey's labels `species[offsets[survey]:offsets[survey + 1]]`."""

    scaler: TableScaler
    roots: np.ndarray
    splits: np.ndarray
    thresholds: np.ndarray
    starts: np.ndarray
    members: np.ndarray
    offsets: np.ndarray
    species: np.ndarray

    @classmethod
    def fit(cls, features: Features, labels: Sparse, rows: np.ndarray, trees: int, seed: int) -> "Forest":
        """Grow trees on the labels' leading components, which splits as well as on every species, and faster."""
        from scipy import sparse
        from sklearn.ensemble import ExtraTreesRegressor
        from sklearn.utils.extmath import randomized_svd

        scaler = TableScaler(features.schema, features.table.shape[1], TableScaler.find_gaps(features, rows))
        scaler.fit(features, rows)
        x = scaler(torch.from_numpy(features.table[rows])).numpy()
        y = sparse.csr_array((labels.values, labels.columns, labels.offsets))[rows]
        seen = y[:, np.unique(y.indices)]
        few = seen.shape[1] <= 2 * _COMPONENTS
        targets = seen.toarray() if few else seen @ randomized_svd(seen, _COMPONENTS, random_state=seed)[2].T
        model = ExtraTreesRegressor(trees, min_samples_leaf=_LEAF, max_features=1 / 3, n_jobs=-1, random_state=seed)
        grown = [tree.tree_ for tree in model.fit(x, targets[:, 0] if targets.shape[1] == 1 else targets).estimators_]
        roots = offsets_of(np.array([tree.node_count for tree in grown]))
        splits = [
            np.c_[t.feature, t.children_left + at, t.children_right + at] for t, at in zip(grown, roots, strict=False)
        ]
        leaves = (model.apply(x) + roots[:-1]).T
        return cls(
            scaler,
            roots=roots[:-1],
            splits=np.vstack(splits).astype(np.int32),
            thresholds=np.concatenate([tree.threshold for tree in grown]),
            starts=offsets_of(np.bincount(leaves.ravel(), minlength=roots[-1])),
            members=leaves.argsort(axis=1, kind="stable").astype(np.int32).ravel(),
            offsets=y.indptr.astype(np.int64),
            species=y.indices.astype(np.int32),
        )

    def scores(self, table: np.ndarray, species: int) -> np.ndarray:
        """(survey, species) for rows of `Features.table`."""
        x, out = self.scaler(torch.from_numpy(table)).numpy(), np.zeros((len(table), species), np.float32)

        def fill(part: slice) -> None:
            leaves = np.empty((len(self.roots), len(x[part])), np.int32)
            _descend(np.ascontiguousarray(x[part]), self.roots, self.splits, self.thresholds, leaves)
            _average(leaves.T.copy(), self.starts, self.members, self.offsets, self.species, out[part])

        list(imap(fill, slices(len(x), min(len(x) // thread_count(None) + 1, 1024)), threads=None, task=None))
        return out

    def save(self, path: Path) -> None:
        arrays = {name: values for name, values in vars(self).items() if name != "scaler"}
        arrays |= {f"scaler/{name}": tensor.numpy() for name, tensor in self.scaler.state_dict().items()}
        with whole(path) as scratch:
            scratch.write_bytes(save({name: np.ascontiguousarray(values) for name, values in arrays.items()}))

    @classmethod
    def load(cls, path: Path, schema: Schema) -> "Forest":
        with naming(path, OSError, SafetensorError):
            arrays = load_file(path)
        scaler = TableScaler(
            schema, len(arrays["scaler/knots"]) + len(schema.categories), arrays["scaler/gaps"].tolist()
        )
        scaler.load_state_dict({name: torch.tensor(arrays.pop(f"scaler/{name}")) for name in scaler.state_dict()})
        return cls(scaler, **arrays)
