"""What a run consists of: one record of scalars, and a few arrays."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from untriad._base.arrays import Floats

Pointer = Any
Run = Any  # one record of type RUN

WEIGHTS, TARGET, AUX = 0, 1, 2  # the vectors w, θ and u
WINDOWS = 5  # stretches of recent steps whose iterates and predictions are summed
NEVER = 2**62
TINY = 1e-140  # smaller weights are set to 0, since subnormal numbers are slow
BLOWN_UP = 1e200  # ‖w‖² at which a run stops


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


RUN = np.dtype(
    [
        # As the user set them. NaN asks for an automatic value; a schedule is start, power and delay.
        *_fields((float, 3), "given_step_size given_target_rate"),
        *_fields(
            float,
            "given_aux_step_size rate_ratio given_inner_radius given_outer_radius discount temperature follow_share",
        ),
        *_fields(np.int64, "size period"),
        *_fields(bool, "norm_penalty tied follows_greedily outer_only averaged gradient"),
        # In force now.
        *_fields(
            float, "keep shrink inner_square step_size rate_step_size target_rate ridge inner_radius outer_radius"
        ),
        # What the automatic values rest on. The size of a step's features is ρ‖x‖².
        *_fields(float, "mean_size peak_size size_sum peak_reward peak_initial initial_norm horizon spread"),
        # The learned scalars, with ‖w‖², ‖θ‖² and θᵀw. The last two are kept only if `outer_only`.
        *_fields(float, "reward_rate target_reward_rate square target_square overlap"),
        *_fields(float, "memory second_memory"),
        # The sparse form: w = a·U, θ = b·V + c·U, u = e·H.
        # b and c are read as a pair. Were they neighbours, that one load would stall on their two stores.
        *_fields(float, "b a e c"),
        *_fields(np.int64, "n_changed steps next_tick next_copy last_snapshot state"),
        *_fields(np.uint64, "random salt"),
        *_fields(bool, "stopped has_aux growing"),
        # The guard. `misfit` sums squared Bellman errors, and `baseline` those that zeros would have.
        # `paid` sums rewards and `ended` sums 1 − γ, so their ratio is the level of the behavior's own values.
        *_fields(bool, "guarded ridge_rises analysed"),
        *_fields(float, "caution misfit baseline latest_energy paid ended predicted predicted_square"),
        *_fields(np.int64, "raised_at judged_at"),
        # The record of progress. `energy` is the sum of (xᵀw)² in the current window.
        *_fields(float, "energy sweeps"),
        *_fields(np.int64, "window window_start last_tick"),
        *_fields((float, WINDOWS), "window_energy window_steps window_snapshots"),
    ],
    align=True,
)


def unrolled(count: int, most: int) -> tuple[int, ...]:
    """A loop's length as a tuple that long, or an empty one above `most`.

    A tuple's length is part of its type, so the kernel is compiled for that very length. Short loops then
    vanish, which halves the time of a step on a small problem.
    """
    return (0,) * count if count <= most else ()


class Memory(NamedTuple):
    """The arrays of a batch of runs, one row for each run."""

    vectors: Floats  # w, θ and u, laid out as the store likes
    changed: NDArray[np.uint32]  # sparse store: the indices at which V is not 0
    listed: NDArray[np.uint8]  # sparse store: whether an index is in `changed`
    sums: Floats  # for each window, the sum of its snapshots of [w; r̄]
    shares: Floats  # scratch: two numbers for each action


class Products(NamedTuple):
    """Of one row x. The compiler drops the work for those that are not used."""

    value: float  # xᵀw
    target_value: float  # xᵀθ
    aux_value: float  # xᵀu
    square: float  # xᵀx


class Later(NamedTuple):
    """The first next row of a step."""

    rows: Any
    row: int
    in_order: bool  # steps read their rows one after another, so a store may fetch ahead


class Change(NamedTuple):
    """`θ ← keep·θ + pull·w`, then `w ← shrink·w + gain·x`."""

    keep: float
    pull: float
    shrink: float
    gain: float
    tied: bool  # there is no target network: θ is w
    blends: bool  # False where it is known, when compiling, that keep is 1 and pull is 0


class Step(NamedTuple):
    """One transition, as a source hands it to the kernel."""

    row: int
    next_row: int  # the first of the next state's rows, one for each action
    reward: float
    discount: float
    rho: float
    ends: bool
    masked: bool  # some of the next rows may not be chosen
