"""Extra trees, fitted by scikit-learn and kept as plain arrays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from geolabel.errors import naming
from geolabel.files import whole
from geolabel.kernels import kernel
from geolabel.parallel import imap, slices
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from scipy import sparse

from tighnari_model.data.features import Features, Schema
from tighnari_model.data.surveys import Sparse
from tighnari_model.nn.scaling import TableScaler

_COMPONENTS = 32
_LEAF = 5


@kernel
def _descend(x: np.ndarray, roots: np.ndarray, splits: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray) -> None:
    for tree in range(len(roots)):
        for row in range(len(x)):
            node = roots[tree]
            while splits[node, 0] >= 0:
                node = splits[node, 1 + (x[row, splits[node, 0]] > thresholds[node])]
            leaves[row, tree] = node


@dataclass
class Forest:
    """`splits` holds each node's column (negative at a leaf) and children. `members` (node, survey) holds each
    training survey's share of its leaves, so a prediction is a weighted mean of the surveys' `labels`."""

    scaler: TableScaler
    roots: np.ndarray
    splits: np.ndarray
    thresholds: np.ndarray
    members: sparse.csr_array
    labels: sparse.csr_array

    @classmethod
    def fit(cls, features: Features, labels: Sparse, rows: np.ndarray, species: int, trees: int, seed: int) -> "Forest":
        """Grow trees on the labels' leading components, which splits as well as on every species, and faster."""
        from sklearn.ensemble import ExtraTreesRegressor
        from sklearn.utils.extmath import randomized_svd

        scaler = TableScaler(features.schema, features.table.shape[1], TableScaler.find_gaps(features, rows))
        scaler.fit(features, rows)
        x = scaler(torch.from_numpy(features.table[rows])).numpy()
        y = _matrix(labels, species)[rows]
        seen = y[:, np.unique(y.indices)]
        targets = (
            seen.toarray()
            if seen.shape[1] <= 2 * _COMPONENTS
            else seen @ randomized_svd(seen, _COMPONENTS, random_state=seed)[2].T
        )
        model = ExtraTreesRegressor(trees, min_samples_leaf=_LEAF, max_features=1 / 3, n_jobs=-1, random_state=seed)
        grown = [tree.tree_ for tree in model.fit(x, targets[:, 0] if targets.shape[1] == 1 else targets).estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in grown)])
        splits = [
            np.c_[t.feature, t.children_left + at, t.children_right + at] for t, at in zip(grown, roots, strict=False)
        ]
        thresholds = np.concatenate([tree.threshold for tree in grown])
        leaves = (model.apply(x) + roots[:-1]).astype(np.int32)
        return cls(scaler, roots[:-1], np.vstack(splits).astype(np.int32), thresholds, _members(leaves, roots[-1]), y)

    def scores(self, table: np.ndarray) -> np.ndarray:
        """(survey, species) for rows of `Features.table`."""
        x = self.scaler(torch.from_numpy(table)).numpy()

        def one(part: slice) -> np.ndarray:
            leaves = np.empty((len(x[part]), len(self.roots)), np.int32)
            _descend(x[part], self.roots, self.splits, self.thresholds, leaves)
            return (_indicator(leaves, len(self.splits)) @ self.members @ self.labels).toarray() / len(self.roots)

        return np.vstack(list(imap(one, slices(len(x), 512), threads=None, task=None)))

    def save(self, path: Path) -> None:
        arrays = {"roots": self.roots, "splits": self.splits, "thresholds": self.thresholds}
        arrays |= {f"scaler/{name}": tensor.numpy() for name, tensor in self.scaler.state_dict().items()}
        for name, matrix in {"members": self.members, "labels": self.labels}.items():
            arrays |= {
                f"{name}/{part}": np.asarray(getattr(matrix, part)) for part in ("data", "indices", "indptr", "shape")
            }
        with whole(path) as scratch:
            save_file({name: np.ascontiguousarray(values) for name, values in arrays.items()}, scratch)

    @classmethod
    def load(cls, path: Path, schema: Schema) -> "Forest":
        with naming(path, OSError, SafetensorError):
            arrays = load_file(path)
        scaler = TableScaler(
            schema, len(arrays["scaler/knots"]) + len(schema.categories), arrays["scaler/gaps"].tolist()
        )
        scaler.load_state_dict({name: torch.tensor(arrays[f"scaler/{name}"]) for name in scaler.state_dict()})
        members, labels = (
            sparse.csr_array(
                tuple(arrays[f"{name}/{part}"] for part in ("data", "indices", "indptr")),
                tuple(arrays[f"{name}/shape"]),
            )
            for name in ("members", "labels")
        )
        return cls(scaler, arrays["roots"], arrays["splits"], arrays["thresholds"], members, labels)


def _matrix(labels: Sparse, species: int) -> sparse.csr_array:
    return sparse.csr_array((labels.values, labels.columns, labels.offsets), (len(labels.offsets) - 1, species))


def _indicator(leaves: np.ndarray, nodes: int) -> sparse.csr_array:
    offsets = np.arange(len(leaves) + 1, dtype=np.int32) * leaves.shape[1]
    return sparse.csr_array((np.ones(leaves.size, np.float32), leaves.ravel(), offsets), (len(leaves), nodes))


def _members(leaves: np.ndarray, nodes: int) -> sparse.csr_array:
    members = _indicator(leaves, nodes).T.tocsr()
    sizes = np.diff(members.indptr)
    members.data /= np.repeat(sizes, sizes)
    return members
