"""A log as the feature vectors of a `Design`, for a solver that takes steps."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from untriad._base.arrays import Floats
from untriad.features.actions import ActionLayout, expected
from untriad.offline.dataset import Dataset
from untriad.offline.fits import Fit, candidates
from untriad.offline.shuffling import Steps

if TYPE_CHECKING:
    from untriad.offline.stream import Solution  # it loads the compiler

_ENTRIES = 2**21  # of the next features, in one chunk


class LogDesign:
    """All of `dataset`, with the settings of `pilot`, a fit to some or all of it."""

    def __init__(self, dataset: Dataset, pilot: Fit) -> None:
        self._dataset, self._pilot = dataset, pilot
        self.n_rows, self.n_actions, self.constant = dataset.log.n_rows, dataset.n_actions, dataset.features.size
        self._layout = ActionLayout(self.constant, self.n_actions)
        self.n_features = self.constant + 1 + self._layout.size
        blocks = pilot.stats.penalties(pilot.shrinkage, 0.0)
        self.penalty = np.concatenate([blocks.shared, [0.0], np.tile(blocks.deviation, self.n_actions)]) / self.n_rows
        self.ridge_scales = (np.arange(self.n_features) != self.constant).astype(float)
        # Of the ways to split the pilot's weights between the blocks, the fixed point has the least penalised.
        blocks = pilot.stats.penalties(pilot.shrinkage, pilot.ridge)
        own = pilot.weights[:-1]
        shared = blocks.deviation * own.sum(axis=1) / (blocks.shared + self.n_actions * blocks.deviation)
        self.initial_weights = np.concatenate([shared, pilot.weights[-1, :1], (own - shared[:, None]).T.ravel()])
        self.initial_rate = pilot.value if dataset.task.average else 0.0

    def __iter__(self) -> Iterator[Steps]:
        actions = self.n_actions
        stride = max(_ENTRIES // (2 * actions * self._dataset.entries), 1)
        for batch in self._dataset.batches():
            states = batch.states
            features = sparse.csr_array(states.features)
            policy = None if self._pilot.algorithm.control else self._pilot.bootstrap.choice(states)
            allowed = candidates(self._pilot.stats, states) if policy is None else None
            for start in range(0, len(batch.at), stride):
                rows = slice(start, start + stride)
                to = batch.to[rows]
                if policy is None:
                    following = self._pairs(features[np.repeat(to, actions)], np.tile(np.arange(actions), len(to)))
                else:
                    following = self._mixed(features[to], sparse.csr_array(policy[to]))
                yield Steps(
                    self._pairs(features[batch.at[rows]], batch.actions[rows]),
                    batch.rewards[rows],
                    following,
                    ~batch.going[rows],
                    None if allowed is None else allowed[to],
                )

    def _pairs(self, features: sparse.csr_array, actions: np.ndarray) -> sparse.csr_array:
        count = len(actions)
        return self._mixed(features, sparse.csr_array((np.ones(count), actions, np.arange(count + 1))))

    def _mixed(self, features: sparse.csr_array, policy: sparse.csr_array) -> sparse.csr_array:
        """Each row of features, then a copy in the block of each action, scaled by its probability."""
        own, states = features[:, : self.constant], np.repeat(np.arange(features.shape[0]), np.diff(policy.indptr))
        pairs = self._layout.pairs((own.data, own.indices, own.indptr), states, policy.indices)
        blocks = expected(pairs, policy.data, policy.indptr)
        return sparse.csr_array(sparse.hstack([features, blocks], format="csr"))

    def table(self, solution: "Solution") -> Floats:
        """The weights as `regression` lays them out."""
        shared, own = np.split(solution.weights, [self.constant + 1])
        return shared[:, None] + np.vstack([self._layout.table(own), np.zeros(self.n_actions)])
