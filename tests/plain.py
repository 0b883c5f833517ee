"""The algorithms' equations in plain NumPy, a step at a time, and random transitions to feed them."""

import numpy as np
from scipy.sparse import csr_array

import untriad as ut


def project(vector, radius):
    norm = np.linalg.norm(vector)
    return vector if radius is None or norm <= radius else vector * (radius / norm)


def scheduled(schedule, step):
    return (
        schedule.start / (1 + step / schedule.delay) ** schedule.power if isinstance(schedule, ut.Decay) else schedule
    )


def softmax(values):
    odds = np.exp(values - values.max())
    return odds / odds.sum()


class Plain:
    """`main` is [r̄; w] and `target` is [θʳ; θ]. Both rates stay 0 in the discounted algorithms."""

    def __init__(self, algorithm, initial, discount):
        self.algorithm, self.discount = algorithm, 1.0 if "differential" in algorithm.name else discount
        self.main, self.u = np.append(0.0, initial), np.zeros(len(initial))
        self.target = project(self.main, getattr(algorithm.target, "outer_radius", None))
        self.steps = self.refreshed = self.projections = 0

    def update(self, x, rewards, next_x, terminated=None, truncated=None, mask=None, rho=None):
        for i in range(len(x)):
            choices = np.atleast_2d(next_x[i] if mask is None else next_x[i][mask[i]])
            ended = len(choices) == 0 or (terminated is not None and terminated[i])
            self.step(x[i], rewards[i], 0 * x[i : i + 1] if ended else choices, 1.0 if rho is None else rho[i])
        return self

    def step(self, x, reward, choices, rho):
        if self.steps == self.refreshed + min(1 + self.refreshed // 16, 1024):
            self.refreshed = self.steps
        algorithm, gamma = self.algorithm, self.discount
        alpha = scheduled(algorithm.step_size, self.refreshed)
        rate, w, theta = self.main[0], self.main[1:], self.target[1:]
        decay = algorithm.ridge * (w if algorithm.penalty == "ridge" else w / (np.linalg.norm(w) or 1))
        best = (choices @ theta).max()
        if algorithm.name == "gradient-q-learning":
            after = softmax(choices @ theta / algorithm.temperature) @ choices
            delta = reward + gamma * after @ w - x @ w
            w = w + alpha * ((x - gamma * after) * (x @ self.u) - decay)
            self.u = self.u + alpha * (delta - x @ self.u) * x
        elif "differential" in algorithm.name:
            w = w + alpha * ((reward - self.target[0] + best - x @ w) * x - decay)
            rate += alpha * (reward + best - x @ theta - rate)
        else:
            w = w + alpha * (rho * (reward + gamma * best - x @ w) * x - decay)
        before, self.main, network = self.main, np.append(rate, w), algorithm.target
        self.steps += 1
        if isinstance(network, ut.Polyak):
            inner = project(before, network.inner_radius)
            mixed = self.target + scheduled(network.rate, self.refreshed) * (inner - self.target)
            self.target = project(mixed, network.outer_radius)
            self.projections += inner is not before or self.target is not mixed
        elif network is None or self.steps % network.every == 0:
            self.target = self.main


def transitions(algorithm, count=300, size=43, seed=0, density=0.2):
    """The arguments of `Learner.update`, with every option that the algorithm takes, and some empty rows."""
    random = np.random.default_rng(seed)

    def rows(*shape):
        kept = (random.random((*shape, size)) < density) & (random.random((*shape, 1)) < 0.95)
        return random.normal(size=(*shape, size)) * kept / np.sqrt(density * size)

    data = {"x": rows(count), "next_x": rows(count, 3) if algorithm.control else rows(count)}
    data["rewards"] = random.normal(1, size=count)
    data["terminated"], data["truncated"] = random.random((2, count)) < 0.1
    if algorithm.control:
        data["mask"] = random.random((count, 3)) < 0.6
    if algorithm.state_values:
        data["rho"] = random.choice([0, 0.5, 2], count)
    return data


def as_sparse(data, kind=csr_array):
    return data | {name: kind(data[name].reshape(-1, data["x"].shape[-1])) for name in ("x", "next_x")}


def part(data, index):
    return {name: values[index] for name, values in data.items()}


def learned(learner):
    """[r̄; w; θ]."""
    return np.concatenate([[learner.reward_rate or 0.0], learner.weights, learner.target_weights])
