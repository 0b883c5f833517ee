"""Logs with continuous states whose values have a closed form."""

import numpy as np

DISCOUNT = 0.9


def drift(episodes=400, length=20, seed=0, treating=lambda level: np.full(len(level), 0.5), idle=0, ending=0.0):
    """`level' = 0.8·level + 0.5·action + noise`, and `reward = level − 0.3·action + noise`. Starts have mean 0."""
    rng, steps = np.random.default_rng(seed), []
    episode, level = np.arange(episodes), rng.normal(size=episodes)
    for t in range(length):
        count, chance = len(episode), treating(level)
        action = (rng.random(count) < chance).astype(int)
        after, ends = 0.8 * level + 0.5 * action + rng.normal(0, 0.3, count), rng.random(count) < ending
        steps.append(
            {
                "episode": episode,
                "state": np.column_stack([level, rng.normal(size=(count, idle))]),
                "action": action,
                "reward": level - 0.3 * action + rng.normal(0, 0.3, count),
                "next_state": np.column_stack([after, rng.normal(size=(count, idle))]),
                "terminated": ends,
                "truncated": ~ends & (t == length - 1),
            }
        )
        episode, level = episode[~ends], after[~ends]
    order = np.argsort(np.concatenate([each["episode"] for each in steps]), kind="stable")
    return {name: np.concatenate([each[name] for each in steps])[order] for name in steps[0]}


def worth(chance, discount=DISCOUNT):
    """Of treating with that chance in every state."""
    return chance * (0.5 * discount / (1 - 0.8 * discount) - 0.3) / (1 - discount)


def treat(states):
    return np.ones(len(states), int)


def offers(rows=6000, seed=0, idle=12, treating=0.5):
    """One step. Action 1 pays 1 in the north below a size of 0.4, and in the south above it; otherwise it costs 1."""
    rng = np.random.default_rng(seed)
    region, size, action = rng.choice(["north", "south"], rows), rng.random(rows), (rng.random(rows) < treating) * 1
    pays = (region == "north") == (size < 0.4)
    columns = {"state_region": region, "state_size": size} | {f"state_x{j}": rng.normal(size=rows) for j in range(idle)}
    reward = action * (2 * pays - 1) + rng.normal(0, 0.5, rows)
    return columns | {"action": action, "reward": reward, "terminated": np.ones(rows, bool)}, pays


def holds(measured, truth):
    return measured.interval[0] <= truth <= measured.interval[1]
