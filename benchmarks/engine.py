"""`Learner.update` and `simulate` beside their peers, through the public functions, in float64."""

import tracemalloc

from timing import fastest, one_core, report  # isort: skip

import jax_peer
import numpy as np
from scipy import sparse

import untriad as ut

STEP, RATE, RIDGE, RADIUS = 0.01, 0.001, 0.001, 1000.0
SETTINGS = {"step_size": STEP, "ridge": RIDGE, "target": ut.Polyak(RATE, RADIUS, 1.001 * RADIUS)}
PEER_SETTINGS = {"alpha": STEP, "beta": RATE, "ridge": RIDGE, "radius": RADIUS}


def learn(x, rewards, next_x):
    learner = ut.Learner(ut.QEvaluation(**SETTINGS), x.shape[1], 0.9)
    learner.update(x, rewards, next_x)
    return learner.weights


def dense_stream(size, count):
    rng = np.random.default_rng(0)
    (x, next_x), rewards = rng.normal(scale=size**-0.5, size=(2, count, size)), rng.normal(size=count)
    peer = jax_peer.stream(x, rewards, next_x, discount=0.9, **PEER_SETTINGS)
    np.testing.assert_allclose(learn(x, rewards, next_x), peer(), atol=1e-9)
    times = fastest(lambda: learn(x, rewards, next_x), peer)
    report(f"`Learner.update`, dense, {size:,} features", *np.multiply(times, 1e9 / count), "JAX scan")


def sparse_stream(size=2**20, active=16, count=500_000, plain_count=200):
    rng = np.random.default_rng(0)
    starts, values = np.arange(count + 1) * active, np.full(count * active, active**-0.5)
    x, next_x = (sparse.csr_array((values, rng.integers(size, size=len(values)), starts), (count, size)) for _ in "xy")
    rewards = rng.normal(size=count)

    def plain():
        w, theta, scratch = np.zeros((3, size))
        for row in range(plain_count):
            here, there = (matrix.indices[row * active : (row + 1) * active] for matrix in (x, next_x))
            error = rewards[row] + values[0] * (0.9 * theta[there].sum() - w[here].sum())
            theta *= 1 - RATE
            theta += np.multiply(w, RATE * RADIUS / max(np.linalg.norm(w), RADIUS), out=scratch)
            theta *= 1.001 * RADIUS / max(np.linalg.norm(theta), 1.001 * RADIUS)
            w *= 1 - STEP * RIDGE
            np.add.at(w, here, STEP * error * values[0])

    ours, theirs = fastest(lambda: learn(x, rewards, next_x), plain, rounds=3)
    case = "`Learner.update`, sparse, 16 of 2²⁰ features"
    report(case, ours * 1e9 / count, theirs * 1e9 / plain_count, "NumPy, O(d) in place")


def simulation(case, problem, steps=200_000, seeds=30):
    algorithm, shape = ut.QLearning(**SETTINGS), (problem.n_states, problem.n_actions, -1)
    tables = {
        "transitions": problem.transitions.toarray().reshape(shape),
        "features": sparse.csr_array(problem.feature_matrix(algorithm)).toarray().reshape(shape),
        "initial_weights": problem.initial(algorithm),
    } | {key: getattr(problem, key) for key in ("rewards", "behavior", "discount")}
    peers = [jax_peer.simulate(tables, steps=steps, seeds=seeds, batched=way, **PEER_SETTINGS) for way in (False, True)]
    ours, *theirs = fastest(
        lambda: ut.simulate(problem, algorithm, steps=steps, seeds=seeds, threads=1), *peers, rounds=3
    )
    report(f"`simulate`, {case}", ours * 1e9 / steps / seeds, min(theirs) * 1e9 / steps / seeds, "JAX scan, best way")


def cores(problem, steps=2_000_000, seeds=30):
    algorithm = ut.QLearning(**SETTINGS)
    times = fastest(*(lambda n=n: ut.simulate(problem, algorithm, steps=steps, seeds=seeds, threads=n) for n in (2, 1)))
    report("`simulate`, two cores", *np.multiply(times, 1e9 / steps / seeds), "one core")


def memory(problem):
    peaks = []
    for steps in (10**6, 10**8):
        tracemalloc.start()
        ut.simulate(problem, ut.QLearning(**SETTINGS), steps=steps)
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e3)
        tracemalloc.stop()
    report("`simulate`, memory of 10⁸ steps", peaks[1], peaks[0], "10⁶ steps", unit="kB")


def main():
    baird = ut.load_problem("baird-control")
    with one_core():
        for size, count in ((8, 1_000_000), (64, 200_000), (1024, 20_000)):
            dense_stream(size, count)
        sparse_stream()
        simulation("baird-control", baird)
        simulation("dense, 50 states, 4 actions, 32 features", ut.random_problem(50, 4, 32, seed=0))
    cores(baird)
    memory(baird)


if __name__ == "__main__":
    main()
