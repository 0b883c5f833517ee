"""The loop that every run goes through, whatever its rule, store and source.

`kernel_for` compiles it with those three bound in. The compiler then drops each prediction that the rule
ignores, and each update whose coefficient is a constant 0.
"""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numpy.typing import NDArray

from untriad._base.arrays import Floats
from untriad._base.errors import InputError
from untriad.algorithms import Algorithm, Control, Polyak, Transition
from untriad.algorithms import rule as rule_module
from untriad.engine import policies
from untriad.engine.control import guard, monitor, tuning
from untriad.engine.cpu.binding import bind, callable_by_any_name, rule_fingerprint
from untriad.engine.cpu.lanes import opaque, pointer
from untriad.engine.sources import stream
from untriad.engine.sources.randomness import uniform
from untriad.engine.state import BLOWN_UP, TARGET, WEIGHTS, WINDOWS, Change, Later, Memory, Products, Run, Step

callable_by_any_name(rule_module.update)
_compiled: dict[object, Callable[..., None]] = {}

# Bound for each kernel.
rule: Any = None
store: Any = None
source: Any = None
SOFT = DIFFERENTIAL = GRADIENT = STREAM = FOLLOWS = TIED = RARE = RATIOS = False


def kernel_for(
    algorithm: Algorithm, store: ModuleType, source: ModuleType, unrolling: tuple[int, ...], arguments: tuple[Any, ...]
) -> Callable[..., None]:
    """`advance`, compiled for arguments like these."""
    follows = source is not stream and isinstance(algorithm, Control) and algorithm.follows_target
    paths = paths_of(algorithm)
    flags = algorithm.soft, algorithm.differential, algorithm.gradient, algorithm.state_values
    key = rule_fingerprint(algorithm.rule), flags, store, source, follows, paths, unrolling
    if key not in _compiled:
        kernel = bind(
            advance,
            rule=algorithm.rule,
            store=store,
            source=source,
            SOFT=algorithm.soft,
            DIFFERENTIAL=algorithm.differential,
            GRADIENT=algorithm.gradient,
            STREAM=source is stream,
            FOLLOWS=follows,
            RATIOS=algorithm.state_values,
            TIED=paths == "tied",
            RARE=paths == "rare",
            UNROLLING=unrolling,  # only names the kernel, so that no two processes extend one cache index
        )
        try:
            _compiled[key] = kernel.entry(*arguments)
        except (NumbaError, UnsupportedBytecodeError) as error:
            raise InputError(
                f"The rule of {algorithm.name} cannot be compiled. It must return `update(...)`, and use only numbers, "
                f"`math`, and functions that do the same.\n{error}"
            ) from None
    return _compiled[key]


def paths_of(algorithm: Algorithm) -> str:
    """Which kernel it needs. Only "rare" tests for the norm penalty or the outer projection alone; "tied" has no θ."""
    target = algorithm.target
    outer_only = isinstance(target, Polyak) and target.inner_radius is None and target.outer_radius is not None
    return "rare" if outer_only or algorithm.penalty == "norm" else "tied" if target is None else "plain"


def advance(
    runs: Any, memory: Memory, data: Any, rows: Any, next_rows: Any, stops: NDArray[np.int64], out: Floats
) -> None:
    """Take each run to each count of steps in `stops`, writing its estimate there to `out`, unless that is empty."""
    for index in range(len(runs)):
        run = runs[index]
        at = store.open_store(run, memory, index)
        sums, shares = pointer(memory.sums[index]), pointer(memory.shares[index])
        source.begin(run, data)
        for k in range(len(stops)):
            while run.steps < stops[k] and not run.stopped:
                if run.steps == run.next_tick:
                    _keep_house(run, at, sums)
                _learn(run, at, shares, data, rows, next_rows, min(stops[k], run.next_tick, run.next_copy))
                if run.steps == run.next_copy:
                    store.copy_to_target(run, at)
                    run.target_reward_rate = run.reward_rate
                    run.next_copy += run.period
            if out.size > 0:
                _estimate(run, at, sums, pointer(out[index, k]))


def _learn(run: Run, at: Any, shares: Any, data: Any, rows: Any, next_rows: Any, until: int) -> None:
    early = not (STREAM or FOLLOWS)
    coming = source.draw(run, data, -1) if early else Step(0, 0, 0.0, 0.0, 0.0, False, False)
    while run.steps < until:
        step = coming
        if not early:
            step = source.draw(run, data, _act(run, at, shares, data, next_rows) if FOLLOWS else -1)
        elif run.steps + 1 < until:  # a step early, so that drawing overlaps with learning
            coming = source.draw(run, data, -1)
        later = Later(next_rows, step.next_row, STREAM)
        here, there = store.both(run, at, rows, step.row, later)
        choice, there, check = _look_ahead(run, at, shares, data, next_rows, step, there)
        if STREAM:
            # Any NaN or infinity in the input shows here, which spares a pass over it.
            if not (abs(check + here.value + step.reward) + step.rho < math.inf and step.rho >= 0.0):
                run.stopped = True
                return
            _observe(run, max(here.square, there.square) if GRADIENT else here.square, step)
            if run.raised_at > 0:
                guard.record(run, step, here.value, there.target_value)
        update = rule(
            Transition(
                here.value,
                here.value if TIED else here.target_value,
                there.value,
                there.target_value,
                here.aux_value,
                step.reward,
                step.discount,
                step.rho if RATIOS else 1.0,
                run.reward_rate,
                run.target_reward_rate,
                run.memory,
                run.second_memory,
                step.ends,
                run.rate_step_size,
            )
        )
        keep, pull = (1.0, 0.0) if TIED else _average_target(run)
        shrink, tied = run.shrink, TIED or (RARE and run.tied)
        if RARE and run.norm_penalty:
            shrink = 1.0 - run.step_size * run.ridge / math.sqrt(run.square) if run.square > 0.0 else 1.0
        _move(
            run, at, Change(keep, pull, shrink, run.step_size * update.x, tied, not TIED), rows, step.row, here, later
        )
        if update.next_x != 0.0:
            for action in range(source.count_next(data)) if SOFT else range(choice, choice + 1):
                gain = run.step_size * update.next_x * (shares[action] if SOFT else 1.0)
                before = store.products(run, at, next_rows, step.next_row + action)
                _move(
                    run,
                    at,
                    Change(1.0, 0.0, 1.0, gain, tied, False),
                    next_rows,
                    step.next_row + action,
                    before,
                    Later(rows, 0, False),
                )
        if update.aux != 0.0 or update.aux_decay != 0.0:
            aux_step_size = run.step_size if math.isnan(run.given_aux_step_size) else run.given_aux_step_size
            shrink = 1.0 - aux_step_size * update.aux_decay if update.aux_decay != 0.0 else 1.0
            store.move_aux(run, at, shrink, aux_step_size * update.aux, rows, step.row)
            run.has_aux = True
        if DIFFERENTIAL:
            run.target_reward_rate = keep * run.target_reward_rate + pull * run.reward_rate
            run.reward_rate += run.rate_step_size * update.reward_rate
            if tied:
                run.target_reward_rate = run.reward_rate
        run.memory, run.second_memory = update.memory, update.second_memory
        run.energy += here.value * here.value
        run.steps += 1
        if not _stacked(run.square, run.reward_rate, run.reward_rate) < BLOWN_UP:
            run.stopped = True
            return


def _act(run: Run, at: Any, shares: Any, data: Any, rows: Any) -> int:
    """The action of the part of the behavior that follows θ, or -1 when the fixed part acts."""
    if uniform(run) >= run.follow_share:
        return -1
    here = Step(0, run.state * source.count_next(data), 0.0, 0.0, 0.0, False, False)
    choice, best, _ = _greedy(run, at, shares, data, rows, here, store.products(run, at, rows, here.next_row))
    if run.follows_greedily:
        return choice
    policies.soften(shares, source.count_next(data), best.target_value, run.temperature)
    return policies.pick(shares, source.count_next(data), uniform(run))


def _greedy(
    run: Run, at: Any, values: Any, data: Any, rows: Any, step: Step, first: Products
) -> tuple[int, Products, float]:
    """The best next action under θ; its two values, with the largest ‖x‖² of any; and the sum of all target values.

    For a softmax, it leaves each action's target value in `values`, and after them its value.
    """
    choice, top_key = 0, np.uint64(0)
    top, chosen, largest, check = -math.inf, 0.0, 0.0, 0.0
    action = 0
    while action < source.count_next(data):
        value, target_value, _, square = store.products(run, at, rows, step.next_row + action) if action else first
        target_value = value if TIED else target_value
        check += target_value
        if step.masked and not source.allowed(data, step.next_row + action):
            target_value = -math.inf
        if SOFT or FOLLOWS:
            values[action] = target_value
        if SOFT:
            values[source.count_next(data) + action] = value
        key = policies.tie_key(run, action)
        if (target_value > top) | ((target_value == top) & (key > top_key)):
            choice, chosen, top_key = action, value, key
        top = top if top > target_value else target_value
        largest = square if square > largest else largest
        action = action + 1 if len(data.next_rows) else opaque(action + 1)
    return choice, Products(chosen, top, 0.0, largest), check


def _look_ahead(
    run: Run, at: Any, shares: Any, data: Any, rows: Any, step: Step, first: Products
) -> tuple[int, Products, float]:
    """As `_greedy`, for x̄' under the algorithm's own policy."""
    choice, best, check = _greedy(run, at, shares, data, rows, step, first)
    if not SOFT:
        return choice, best, check
    target_value = policies.soften(shares, source.count_next(data), best.target_value, run.temperature)
    value = 0.0
    for action in range(source.count_next(data)):
        value += shares[action] * shares[source.count_next(data) + action]
    return choice, Products(value, target_value, 0.0, best.square), check


def _observe(run: Run, square: float, step: Step) -> None:
    """Learn the scale of a stream, before the step that needs it."""
    size = square * max(step.rho, 1.0)
    run.size_sum += size
    if size > run.peak_size or abs(step.reward) > run.peak_reward:
        run.peak_size, run.peak_reward = max(run.peak_size, size), max(run.peak_reward, abs(step.reward))
        run.mean_size = run.size_sum / (run.steps + 1)
        tuning.tune(run)


def _stacked(product: float, left: float, right: float) -> float:
    """An inner product of two of w and θ, with their reward rates stacked on where they have any."""
    return product + left * right if DIFFERENTIAL else product


def _average_target(run: Run) -> tuple[float, float]:
    """The numbers for which the new θ is keep·θ + pull·w, after both projections."""
    keep, pull = run.keep, run.target_rate
    square = _stacked(run.square, run.reward_rate, run.reward_rate)
    if square > run.inner_square:
        pull *= run.inner_radius / math.sqrt(square)
    # With the inner projection, the new θ mixes two points of the outer ball, so the outer one has nothing to do.
    if RARE and run.outer_only:
        own = _stacked(run.target_square, run.target_reward_rate, run.target_reward_rate)
        overlap = _stacked(run.overlap, run.target_reward_rate, run.reward_rate)
        mixed = keep * keep * own + 2.0 * keep * pull * overlap + pull * pull * square
        if mixed > run.outer_radius * run.outer_radius:
            trim = run.outer_radius / math.sqrt(mixed)
            keep, pull = keep * trim, pull * trim
    return keep, pull


def _move(run: Run, at: Any, change: Change, rows: Any, row: int, before: Products, later: Later) -> None:
    """Make the change. The new norms follow from the row's products before it."""
    store.move(run, at, change, rows, row, later)
    keep, pull, shrink, gain, _, _ = change
    square = run.square
    run.square = shrink * (shrink * square + gain * before.value) + gain * (
        shrink * before.value + gain * before.square
    )
    if RARE and run.outer_only:
        run.target_square = keep * keep * run.target_square + 2.0 * keep * pull * run.overlap + pull * pull * square
        run.overlap = shrink * (keep * run.overlap + pull * square)
        run.overlap += gain * (keep * before.target_value + pull * before.value)


def _keep_house(run: Run, at: Any, sums: Any) -> None:
    if STREAM and run.steps > 0:
        run.mean_size = run.size_sum / run.steps
    monitor.tick(run)
    factor = guard.watch(run) if run.guarded else 0.0
    if factor > 0.0:
        store.scale(run, at, factor)
        run.reward_rate, run.target_reward_rate = factor * run.reward_rate, factor * run.target_reward_rate
    # Snapshots cost O(d), so they come no more often than every d/2 steps.
    if factor > 0.0 or 2 * (run.steps - run.last_snapshot) >= run.size:
        store.tidy(run, at)
        start, fresh = run.window * (run.size + 1), run.window_snapshots[run.window] == 0.0
        square = target_square = overlap = 0.0
        for j in range(run.size):
            w, theta = store.read(run, at, WEIGHTS, j), store.read(run, at, TARGET, j)
            sums[start + j] = w if fresh else sums[start + j] + w
            square, target_square, overlap = square + w * w, target_square + theta * theta, overlap + w * theta
        sums[start + run.size] = run.reward_rate + (0.0 if fresh else sums[start + run.size])
        # The running norms gather rounding errors.
        run.square, run.target_square, run.overlap = square, target_square, overlap
        run.window_snapshots[run.window] += 1.0
        run.last_snapshot = run.steps
    tuning.tune(run)


def _estimate(run: Run, at: Any, sums: Any, out: Any) -> None:
    """[w; r̄] as it is reported: the last iterate, or under automatic steps its average with the snapshots."""
    for j in range(run.size):
        out[j] = store.read(run, at, WEIGHTS, j)
    out[run.size] = run.reward_rate
    if run.averaged and not run.stopped:
        count = 1.0
        for window in range(WINDOWS):
            if run.window_snapshots[window] > 0.0:
                count += run.window_snapshots[window]
                for j in range(run.size + 1):
                    out[j] += sums[window * (run.size + 1) + j]
        for j in range(run.size + 1):
            out[j] /= count
