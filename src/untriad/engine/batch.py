"""A batch of runs of one rule: their state, and the way into the kernel."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from untriad._base.arrays import Floats
from untriad.algorithms import AUTO, Algorithm, Control, Decay, Periodic, Polyak
from untriad.algorithms.schedules import Schedule
from untriad.engine.kernel import kernel_for
from untriad.engine.sources import chain, stream
from untriad.engine.sources.randomness import stream_of
from untriad.engine.state import NEVER, RUN, WINDOWS, Memory
from untriad.engine.stores import dense, sparse

_OPEN_HORIZON = 100.0  # assumed where neither a discount nor a model gives one
_CACHE_LINE = 8  # floats


@dataclass(frozen=True)
class Scales:
    """What is known of the data before the first step. A stream shows its sizes as it goes."""

    mean_size: float = 0.0  # of ρ‖x‖²
    peak_size: float = 0.0
    peak_reward: float = 0.0
    horizon: float | None = None  # steps over which rewards count
    spread: float | None = None  # the mean size over the rate of the slowest direction
    ridge: float | None = None  # the automatic ridge, if analysis has chosen one
    ridge_reason: str = ""
    goal: Floats | None = None  # the [w; r̄] at which analysis says that the run settles


def configure(algorithm: Algorithm, discount: float, initial: Floats, scales: Scales) -> np.ndarray:
    """The record of a run that has not begun."""
    run = np.zeros((), RUN)
    target = algorithm.target
    polyak = target if isinstance(target, Polyak) else None
    inner, outer = (_radius(polyak.inner_radius), _radius(polyak.outer_radius)) if polyak else (math.inf, math.inf)
    period = target.every if isinstance(target, Periodic) else NEVER
    aux_step_size = getattr(algorithm, "aux_step_size", "same")
    fields = {
        "given_step_size": _schedule(algorithm.step_size),
        "given_target_rate": _schedule(polyak.rate if polyak else 0.0),
        "given_aux_step_size": math.nan if aux_step_size == "same" else aux_step_size,
        "rate_ratio": getattr(algorithm, "rate_ratio", math.nan),
        "given_inner_radius": inner,
        "given_outer_radius": outer,
        "inner_radius": 0.0 if math.isnan(inner) else inner,
        "outer_radius": 0.0 if math.isnan(outer) else outer,
        "outer_only": inner == math.inf and outer != math.inf,
        "ridge": (scales.ridge or 0.0) if algorithm.ridge == AUTO else algorithm.ridge,
        "ridge_rises": algorithm.ridge == AUTO,
        "analysed": scales.ridge is not None,
        "guarded": algorithm.ridge == AUTO or (algorithm.gradient and algorithm.step_size == AUTO),
        "caution": 1.0,
        "norm_penalty": algorithm.penalty == "norm",
        "averaged": algorithm.step_size == AUTO,
        "gradient": algorithm.gradient,
        "tied": target is None,
        "period": period,
        "next_copy": period,
        "discount": discount,
        "size": len(initial),
        "peak_initial": np.abs(initial).max(),
        "initial_norm": np.linalg.norm(initial),
        "mean_size": scales.mean_size,
        "peak_size": scales.peak_size,
        "peak_reward": scales.peak_reward,
        "horizon": scales.horizon or (1 / (1 - discount) if discount < 1 else _OPEN_HORIZON),
        "spread": scales.spread or len(initial),
    }
    if isinstance(algorithm, Control):
        fields["temperature"] = algorithm.temperature
        fields["follows_greedily"] = algorithm.epsilon is not None
        fields["follow_share"] = algorithm.softmax_share if algorithm.epsilon is None else 1 - algorithm.epsilon
    for name, value in fields.items():
        run[name] = value
    return run


def _schedule(schedule: Schedule) -> tuple[float, float, float]:
    if isinstance(schedule, Decay):
        return schedule.start, schedule.power, schedule.delay
    return math.nan if schedule == AUTO else float(schedule), 0.0, 1.0


def _radius(radius: float | str | None) -> float:
    return math.inf if radius is None else math.nan if radius == AUTO else float(radius)


class Batch:
    """Runs that share a rule and their initial weights. One thread at a time may use a batch."""

    def __init__(
        self, algorithm: Algorithm, runs: np.ndarray, seeds: Sequence[int], initial: Floats, store: ModuleType
    ) -> None:
        self.algorithm, self.runs, self.initial = algorithm, runs, initial
        runs["random"] = runs["salt"] = np.array([stream_of(seed) for seed in seeds], np.uint64)
        self._sums = np.zeros((len(runs), WINDOWS, len(initial) + 1))
        self._allocate(store)
        if initial.any():
            outer, norm = runs["given_outer_radius"], runs["initial_norm"]
            trims = np.divide(outer, norm, out=np.ones(len(runs)), where=outer < norm)
            runs["square"], runs["overlap"], runs["target_square"] = norm**2, trims * norm**2, (trims * norm) ** 2
            self._write(initial[None], trims[:, None] * initial, np.zeros((1, 1)))

    def __getstate__(self) -> tuple[Any, ...]:
        return self.algorithm, self.runs, self.initial, self.store is sparse, tuple(self.memory)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.algorithm, runs, self.initial, is_sparse, arrays = state
        saved, self.runs = Memory(*arrays), runs.copy()
        self._sums = saved.sums.copy()
        self._allocate(sparse if is_sparse else dense)
        self.runs[...] = runs
        self.memory.vectors[...], self.memory.changed[...], self.memory.listed[...] = saved[:3]

    def _allocate(self, store: ModuleType) -> None:
        count, size = len(self.runs), len(self.initial)
        vectors = _aligned(count * store.length(size)).reshape(count, -1)
        listed = np.zeros((count, size if store is sparse else 1), np.uint8)
        self.memory = Memory(vectors, np.zeros(listed.shape, np.uint32), listed, self._sums, np.zeros((count, 0)))
        self.runs[["a", "b", "c", "e", "n_changed"]] = (1.0, 1.0, 1.0, 1.0, 0)
        self.store = store
        self._changing: tuple[np.ndarray, ...] = self.runs.view(np.uint8), vectors, self._sums
        self._kernel: Callable[..., None] | None = None

    def _write(self, w: Floats, theta: Floats, u: Floats) -> None:
        self.store.lay_out(self.memory.vectors, w, theta, u)
        if self.store is sparse:
            self.memory.listed[:] = differs = theta != w
            for index in np.flatnonzero(differs.any(axis=1)):
                count = self.runs["n_changed"][index] = differs[index].sum()
                self.memory.changed[index, :count] = np.flatnonzero(differs[index])

    def use(self, store: ModuleType) -> None:
        """Move the weights to the store that suits the next rows."""
        if store is not self.store:
            blank = not (self.runs["steps"].any() or self.runs["initial_norm"].any())
            vectors = [] if blank else [self.vectors(index) for index in range(len(self.runs))]
            self._allocate(store)
            if vectors:
                self._write(*np.stack(vectors, axis=1))

    def checkpoint(self) -> list[np.ndarray]:
        """A copy of all that the dense kernel changes."""
        return [array.copy() for array in self._changing]

    def restore(self, checkpoint: list[np.ndarray]) -> None:
        for array, saved in zip(self._changing, checkpoint, strict=True):
            array[...] = saved

    def vectors(self, index: int) -> Floats:
        """The rows w, θ and u of one run."""
        return self.store.gather(self.runs[index], self.memory.vectors[index])

    def advance(
        self, data: chain.Chain | stream.Stream, rows: Any, next_rows: Any, stops: np.ndarray, out: Floats
    ) -> None:
        """See `kernel.advance`."""
        if 2 * data.n_next > self.memory.shares.shape[1]:
            self.memory = self.memory._replace(shares=np.zeros((len(self.runs), 2 * data.n_next + _CACHE_LINE)))
        arguments = self.runs, self.memory, data, rows, next_rows, stops, out
        if self._kernel is None:
            source = chain if isinstance(data, chain.Chain) else stream
            unrolling = tuple(len(each[-1]) for each in (data, rows, next_rows))
            self._kernel = kernel_for(self.algorithm, self.store, source, unrolling, arguments)
        self._kernel(*arguments)


def _aligned(count: int) -> Floats:
    """Zeros that start on a cache line, and share none with another thread's."""
    room = np.zeros(count + 2 * _CACHE_LINE)
    start = -room.ctypes.data // 8 % _CACHE_LINE
    return room[start : start + count]
