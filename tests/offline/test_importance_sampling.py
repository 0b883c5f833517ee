import numpy as np
import pytest

from untriad.offline.importance_sampling import importance_sampling
from untriad.offline.task import Task

TASK = Task(0.9, False, (0.0, 10.0), 0.3, 1.0, None)


def flat(lengths, ratios, rewards):
    held = np.arange(ratios.shape[1]) < lengths[:, None]
    steps = np.nonzero(held)[1]
    return steps == 0, steps == np.repeat(lengths, lengths) - 1, ratios[held], rewards[held]


@pytest.mark.parametrize("seed", range(3))
def test_it_equals_the_textbook_sum(seed):
    rng = np.random.default_rng(seed)
    lengths, ratios, rewards = rng.integers(1, 5, 2000), rng.choice([0.5, 1.5], (2000, 4)), rng.random((2000, 4))
    held = np.arange(4) < lengths[:, None]
    weights = np.where(held, ratios, 1).cumprod(axis=1)
    expected = (weights * rewards * held).sum(axis=0) / weights.sum(axis=0) @ 0.9 ** np.arange(4)
    assert importance_sampling(TASK, *flat(lengths, ratios, rewards)).value == pytest.approx(expected)


def test_its_interval_holds_the_truth_as_often_as_it_says():
    rng, held = np.random.default_rng(0), 0
    for _ in range(300):
        taken = rng.random((1000, 2)) < 0.5  # the policy always acts, and earns 1 a step
        found = importance_sampling(TASK, *flat(np.full(1000, 2), 2.0 * taken, taken + rng.normal(size=(1000, 2))))
        held += found.interval[0] <= 1.9 <= found.interval[1]
    assert 275 <= held <= 295


def test_it_says_nothing_where_few_episodes_count_or_they_are_cut_off():
    rng = np.random.default_rng(0)
    first, ends, ratios, rewards = flat(np.full(1000, 10), rng.choice([0.0, 2.0], (1000, 10)), np.ones((1000, 10)))
    assert importance_sampling(TASK, first, ends, ratios, rewards) is None
    assert importance_sampling(TASK, first, np.zeros(10_000, bool), np.ones(10_000), rewards) is None
