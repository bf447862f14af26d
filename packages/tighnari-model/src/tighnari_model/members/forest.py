"""Extra trees for many species at once, as plain arrays."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from geolabel.support.compiling import kernel
from geolabel.support.parallel import imap, slices, thread_count
from scipy import sparse

from tighnari_model.members.growing import grow_tree


@kernel
def _descend(x: np.ndarray, roots: np.ndarray, splits: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray) -> None:
    """Fill `leaves` (tree, row). All rows step down together, so that none waits for its own last step."""
    moving = np.empty(len(x), np.uint32)
    for tree in range(len(roots)):
        nodes = leaves[tree]
        for row in range(len(x)):
            nodes[row], moving[row] = roots[tree], row
        count = len(x) if splits[roots[tree], 0] >= 0 else 0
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
    first: np.ndarray, last: np.ndarray, members: np.ndarray, offsets: np.ndarray, species: np.ndarray, out: np.ndarray
) -> None:
    """Add to `out` the mean labels in each row's leaves, whose surveys are `members[first:last]` (row, tree).

    SciPy's two sparse products give the same, and take three times as long.
    """
    shares, met = np.zeros(len(offsets), np.float32), np.empty(len(offsets), np.uint32)
    for row in range(len(first)):
        count, own = 0, out[row]
        for tree in range(first.shape[1]):
            share = np.float32(1 / ((last[row, tree] - first[row, tree]) * first.shape[1]))
            for at in range(np.uint64(first[row, tree]), np.uint64(last[row, tree])):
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

    roots: np.ndarray
    splits: np.ndarray
    thresholds: np.ndarray
    starts: np.ndarray
    members: np.ndarray
    offsets: np.ndarray
    species: np.ndarray

    @classmethod
    def grow(cls, x: np.ndarray, y: sparse.csr_array, trees: int, seed: int) -> Forest:
        columns, offsets, species = np.ascontiguousarray(x.T), y.indptr.astype(np.int64), y.indices.astype(np.int32)
        seeds = np.random.default_rng(seed).integers(2**32, size=trees).tolist()
        grow = partial(grow_tree, columns, offsets, species, y.shape[1], max(len(columns) // 3, 1))
        splits, thresholds, starts, members = zip(*imap(grow, seeds, threads=None, task=None), strict=True)
        roots = np.cumsum([0, *map(len, splits)])[:-1]
        for own, root in zip(splits, roots, strict=True):
            own[:, 1:] += root
        starts = tuple(own + tree * len(x) for tree, own in enumerate(starts))
        return cls(
            roots=roots,
            splits=np.vstack(splits),
            thresholds=np.concatenate(thresholds),
            starts=np.concatenate([*starts, [trees * len(x)]]),
            members=np.concatenate(members),
            offsets=offsets,
            species=species,
        )

    def for_species(self, species: np.ndarray, vocabulary: int) -> Forest:
        """The same trees, with only some species, numbered in turn."""
        ones = np.ones(len(self.species), np.float32)
        labels = sparse.csr_array((ones, self.species, self.offsets), (len(self.offsets) - 1, vocabulary))[:, species]
        return replace(self, offsets=labels.indptr.astype(np.int64), species=labels.indices.astype(np.int32))

    def scores(self, x: np.ndarray, species: int) -> np.ndarray:
        """The mean over the trees of the labels in each row's leaf. (row, species)"""
        out = np.zeros((len(x), species), np.float32)

        def fill(part: slice) -> None:
            leaves = np.empty((len(self.roots), len(x[part])), np.int32)
            _descend(np.ascontiguousarray(x[part]), self.roots, self.splits, self.thresholds, leaves)
            first, last = self.starts[leaves.T], self.starts[leaves.T + 1]
            _average(first, last, self.members, self.offsets, self.species, out[part])

        list(imap(fill, slices(len(x), min(len(x) // thread_count(None) + 1, 1024)), threads=None, task=None))
        return out
