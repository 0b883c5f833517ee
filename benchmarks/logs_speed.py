"""From a log on disk to an answer: `learn` beside MushroomRL's LSPI, `evaluate` beside d3rlpy's FQE, and at scale.

Times are CPU time, summed over threads. Name `lspi`, `fqe` or `scale` to run only those.
"""

import contextlib
import io
import itertools
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from timing import fastest, report  # isort: skip

import duckdb
import gymnasium
import numpy as np

import untriad as ut
from untriad.features import fit_features
from untriad.solvers.transitions import dense

DISCOUNT, LANES, SIZE = 0.95, 1000, 4
LSPI_ROUNDS = 20  # it has no limit of its own, and may cycle for ever
FQE_STEPS = 1000
FORMATS = {".csv": "CSV", ".parquet": "Parquet"}
SAMPLE = 20_000  # states that `learn` fits its features to


def write_cartpole(path, rows):
    """About `rows` random steps of CartPole, with next states, in episode order."""
    envs = gymnasium.make_vec("CartPole-v1", LANES, vectorization_mode="vector_entry_point")
    rng, (state, _), steps = np.random.default_rng(0), envs.reset(seed=0), []
    episode, resetting, count = np.arange(LANES), np.zeros(LANES, bool), 0
    while count < rows:
        action = rng.integers(2, size=LANES)
        following, reward, ended, *_ = envs.step(action)
        step = {"episode": episode, "step": np.full(LANES, len(steps)), "action": action, "reward": reward}
        step |= {f"state_{i}": state[:, i] for i in range(SIZE)} | {"terminated": ended}
        step |= {f"next_state_{i}": following[:, i] for i in range(SIZE)}
        steps.append({name: column[~resetting] for name, column in step.items()})
        count += (~resetting).sum()
        state, resetting, episode = following.copy(), ended.copy(), episode + LANES * ended
    with duckdb.connect() as database:
        database.register("log", {name: np.concatenate([step[name] for step in steps]) for name in steps[0]})
        table = database.sql("from log order by episode, step").limit(rows)
        (table.write_csv if path.suffix == ".csv" else table.write_parquet)(str(path))
    return path


def write_queue(path, rows):
    ut.write_log("access-control", path, steps=rows)
    return path


def read_arrays(path):
    """The peers read no files, so they get DuckDB too."""
    table = (duckdb.read_csv if path.suffix == ".csv" else duckdb.read_parquet)(str(path)).fetchnumpy()
    states, following = (
        np.column_stack([column for name, column in table.items() if name.startswith(prefix)])
        for prefix in ("state", "next_state")
    )
    return states, table["action"], table["reward"], following, table["terminated"], table["episode"]


def lspi(path, features):
    """It fits the same kind of map, and works out the features in bulk, which is quicker than its own row at a time."""
    from mushroom_rl.algorithms.value import LSPI
    from mushroom_rl.core import MDPInfo
    from mushroom_rl.policy import EpsGreedy
    from mushroom_rl.utils.parameters import Parameter
    from mushroom_rl.utils.spaces import Box, Discrete

    class Tolerance(Parameter):
        rounds = 0

        def __call__(self):
            self.rounds += 1
            return self.get_value() if self.rounds <= LSPI_ROUNDS else np.inf

    states, actions, rewards, following, ended, _ = read_arrays(path)
    states, following = (features.schema.encode(each) for each in (states, following))
    sample = states[np.random.default_rng(0).choice(len(states), SAMPLE, replace=False)]
    fit_features(features.kind, features.schema, sample)  # for its cost: the very same features are then used
    x, next_x = (dense(features.transform(each)) for each in (states, following))
    rows = zip(x, actions[:, None], rewards, next_x, ended, ended, strict=True)
    problem = MDPInfo(Box(-np.inf, np.inf, (features.size,)), Discrete(2), DISCOUNT, np.inf)
    shapes = {"input_shape": (features.size,), "output_shape": (2,), "n_actions": 2}
    LSPI(problem, EpsGreedy(0.0), shapes, Tolerance(1e-2)).fit(list(rows))


def against_lspi(folder, rows=100_000):
    for write, kind in ((write_queue, "tabular"), (write_cartpole, "linear"), (write_cartpole, "rbf")):
        path = write(folder / "lspi.csv", rows)
        learn = partial(ut.learn, path, discount=DISCOUNT, features=kind)
        features = learn().features
        times = fastest(learn, partial(lspi, path, features), rounds=1, clock=time.process_time)
        case = f"`learn`, {rows:,} rows of CSV, {features.size} {kind} features"
        report(case, *np.multiply(times, 1e9 / rows), "MushroomRL LSPI", "ns a row")


def against_fqe(folder, rows=1_000_000):
    """FQE is credited with every transition in its minibatches, and untriad with each row of the file once."""
    import d3rlpy

    path = write_cartpole(folder / "cartpole.parquet", rows)
    states, actions, rewards, _, ended, episodes = (column[:20_000] for column in read_arrays(path))
    cut = np.append(np.diff(episodes) != 0, True) & ~ended
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    settings = d3rlpy.ope.FQEConfig(gamma=DISCOUNT)
    with contextlib.redirect_stdout(io.StringIO()):
        data = d3rlpy.dataset.MDPDataset(states, actions, rewards, ended, cut)
        policy = d3rlpy.algos.DQNConfig().create()
        policy.build_with_dataset(data)

    def fqe():
        with contextlib.redirect_stdout(io.StringIO()):
            d3rlpy.ope.DiscreteFQE(policy, settings).fit(data, FQE_STEPS, FQE_STEPS, **quiet)

    cases = [(write_queue(folder / f"queue.{suffix}", rows), "tabular") for suffix in ("parquet", "csv")]
    cases += [(path, "linear"), (path, "rbf")]
    jobs = [partial(ut.evaluate, file, "uniform", discount=DISCOUNT, features=kind) for file, kind in cases]
    theirs, *times = fastest(fqe, *jobs, rounds=1, clock=time.process_time)
    for (file, kind), ours in zip(cases, times, strict=True):
        each = 1e9 * ours / rows, 1e9 * theirs / (FQE_STEPS * settings.batch_size)
        report(f"`evaluate`, {rows:,} rows of {FORMATS[file.suffix]}, {kind}", *each, "d3rlpy FQE", "ns a transition")


def at_scale(folder):
    """The whole command in a process of its own. Peak memory is inherited, so another process writes the log."""
    for log, rows in itertools.product(WRITERS, (1_000_000, 10_000_000)):
        path = folder / "scale.parquet"
        subprocess.run([sys.executable, __file__, "write", log, path, str(rows)], check=True)
        command = [sys.executable, "-m", "untriad", "evaluate", path, "--policy", "uniform", "--discount", "0.95"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, code, usage = os.wait4(process.pid, 0)
        if code:
            sys.exit(f"evaluate failed on {rows:,} rows.")
        seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
        print(f"| {log} | {rows:,} | {seconds:.1f} s | {peak:,.0f} MB |", flush=True)


WRITERS = {"access-control": write_queue, "CartPole": write_cartpole}
CASES = {"scale": at_scale, "lspi": against_lspi, "fqe": against_fqe}

if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        WRITERS[sys.argv[2]](Path(sys.argv[3]), int(sys.argv[4]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            for name in sys.argv[1:] or CASES:
                CASES[name](Path(scratch))
