"""Plain arithmetic on small tables, for expected values."""

import numpy as np

import untriad as ut


def empirical(log):
    """The chances of going on to each state, the mean rewards and the start states of a log of numbered states."""
    rows, decode = next(log.chunks(log.n_rows)), log.schema.columns[0].decode
    states, following = (decode(each[:, 0]).astype(int) for each in (rows.states, rows.next_states))
    count = max(states.max(), following.max()) + 1
    visits, rewards = np.zeros((2, count, len(log.actions)))
    steps = np.zeros((*visits.shape, count))
    np.add.at(visits, (states, rows.actions), 1)
    np.add.at(rewards, (states, rows.actions), rows.rewards)
    np.add.at(steps, (states, rows.actions, following), ~rows.terminated)
    starts = np.bincount(states[rows.first], minlength=count) / log.n_episodes
    return steps / visits[:, :, None], rewards / visits, starts


def within(steps, rewards, starts, policy, horizon, discount):
    """The return of so many steps. A problem may stand for `steps` and `rewards`."""
    if isinstance(steps, ut.Problem):
        steps, rewards = steps.transitions.toarray().reshape(*policy.shape, -1), steps.rewards
    values = np.zeros(len(starts))
    for _ in range(horizon):
        values = (policy * (rewards + discount * steps @ values)).sum(axis=1)
    return starts @ values


def one_hot(count):
    return lambda states: np.eye(count)[states[:, 0].astype(int)]
