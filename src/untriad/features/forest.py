"""Boosted trees over a state's columns and the action. LightGBM grows them, and they predict without it.

A tree's leaves are the bits of a word, and each bin of a column clears those that it rules out. So a row's leaves cost
one pass over its columns, for all trees at once, and each action one more (QuickScorer, Lucchese et al. 2015).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from untriad._base.arrays import Flags, Floats, Indices
from untriad._base.compiling import compiled
from untriad.features.network import Singles

Bins = NDArray[np.uint8]

BINS = 256
LEAVES = 16

_MOST_TREES, _PATIENCE = 120, 10
_ALL = 2**LEAVES - 1


class Forest(NamedTuple):
    columns: NDArray[np.uint16]  # k × BINS × trees: the leaves that each bin leaves open
    actions: NDArray[np.uint16]  # A × trees
    leaves: Singles  # trees × LEAVES

    @staticmethod
    def open(columns: int, actions: int, trees: int) -> "Forest":
        """One that has no split yet, and predicts 0."""
        masks = (np.full(shape, _ALL, np.uint16) for shape in ((columns, BINS, trees), (actions, trees)))
        return Forest(next(masks), next(masks), np.zeros((trees, LEAVES), np.float32))

    @staticmethod
    def sum(forests: Sequence["Forest"]) -> "Forest":
        columns, actions, leaves = zip(*forests, strict=True)
        return Forest(np.concatenate(columns, 2), np.concatenate(actions, 1), np.vstack(leaves))

    def scaled(self, weight: float) -> "Forest":
        return self._replace(leaves=np.float32(weight) * self.leaves)

    def outputs(self, bins: Bins) -> Singles:
        """n×A."""
        return compiled(_outputs)(*self, bins)


def grow_forest(
    bins: Bins,
    ordered: list[int],
    labelled: list[int],
    actions: Indices,
    n_actions: int,
    targets: Floats,
    held_out: Flags,
    *,
    logistic: bool,
) -> Forest:
    """As many trees as help on the rows that are `held_out`. A column may be both `ordered` and `labelled`."""
    import lightgbm

    used = ordered + labelled
    table = np.empty((len(bins), len(used) + 1), np.float32)
    table[:, :-1], table[:, -1] = bins[:, used], actions
    options = {
        "objective": "binary" if logistic else "regression",
        "num_leaves": LEAVES,
        "learning_rate": 0.2,
        "min_data_in_leaf": 30,
        "bin_construct_sample_cnt": 10_000,
        "num_threads": 1,
        "force_col_wise": True,
        "deterministic": True,
        "verbose": -1,
    }
    unordered = list(range(len(ordered), len(used) + 1))
    seen = lightgbm.Dataset(table[~held_out], targets[~held_out], categorical_feature=unordered, params=options)
    unseen = seen.create_valid(table[held_out], targets[held_out])
    stopping = lightgbm.early_stopping(_PATIENCE, verbose=False)
    trees = lightgbm.train(options, seen, _MOST_TREES, [unseen], callbacks=[stopping]).dump_model()["tree_info"]
    forest = Forest.open(bins.shape[1], n_actions, len(trees))
    masks = [*(forest.columns[column] for column in used), forest.actions]
    for index, tree in enumerate(trees):
        _enter(tree["tree_structure"], [each[:, index] for each in masks], forest.leaves[index])
    return forest


def _enter(node: dict[str, Any], masks: list[NDArray[np.uint16]], leaves: Singles) -> int:
    """Write a node of LightGBM's and all below it, and return the bits of its leaves."""
    if "leaf_value" in node:
        leaves[node.get("leaf_index", 0)] = node["leaf_value"]
        return 1 << node.get("leaf_index", 0)
    left, right = (_enter(node[side], masks, leaves) for side in ("left_child", "right_child"))
    mask = masks[node["split_feature"]]
    goes_left = np.zeros(len(mask), bool)
    if node["decision_type"] == "==":
        goes_left[[int(label) for label in str(node["threshold"]).split("||")]] = True
    else:
        goes_left[: int(node["threshold"]) + 1] = True
    mask &= np.where(goes_left, np.uint16(_ALL ^ right), np.uint16(_ALL ^ left))
    return left | right


def _outputs(columns: Any, actions: Any, leaves: Singles, bins: Bins) -> Singles:
    out, still = np.empty((len(bins), len(actions)), np.float32), np.empty(len(leaves), np.uint16)
    for i in range(len(bins)):
        still[:] = _ALL
        for column in range(len(columns)):
            mask = columns[column, bins[i, column]]
            for tree in range(len(leaves)):
                still[tree] &= mask[tree]
        for action in range(len(actions)):
            total = 0.0
            for tree in range(len(leaves)):
                # The last bit keeps even a damaged file within its leaves.
                total += leaves[tree, np.uint64(trailing_zeros(still[tree] & actions[action, tree] | 1 << LEAVES - 1))]
            out[i, action] = total
    return out
