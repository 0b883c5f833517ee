"""What a log says about a policy."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from untriad._base.status import Status
from untriad._base.strict_json import strict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

POORLY_COVERED = 0.01  # the `uncovered` above which the first caution says so


@dataclass(frozen=True)
class ActionShare:
    """How often one action is taken, as shares of all decisions."""

    action: Any  # the user's label
    logged: float
    policy: float
    uncovered: float  # the part of `policy` that the log does not support


@dataclass(frozen=True, eq=False)
class Estimate:
    """A policy's value: its return from the log's start states, or its reward rate.

    The interval covers sampling error and the bias of shrinkage. It does not cover poor features.
    Numbers that could not be estimated, as after a run that diverged, are NaN.
    """

    value: float
    interval: tuple[float, float]  # 95%
    logged_value: float  # that of the policy which made the log
    uncovered: float  # the share of the policy's decisions that fall on actions which the log does not support
    ridge: float  # what stability demanded
    ridge_reason: str
    shrinkage: float  # of each action toward its state's value, in observations
    status: Status
    solver: str  # batch or stream
    cautions: tuple[str, ...]  # plain sentences, gravest first
    policy: str  # its name
    held_out: bool  # the policy was learned, and valued on data that it was not learned from
    discount: float | None  # None for average reward
    algorithm: str
    features: str  # their kind
    n_features: int  # of a state
    n_rows: int
    n_episodes: int
    log_summary: tuple[str, ...]  # how the log was understood
    actions: tuple[ActionShare, ...]
    replicates: NDArray[np.float64] = field(repr=False)  # the value under resampling of the log; may be empty

    def to_dict(self) -> dict[str, Any]:
        """Everything but the replicates, as strict JSON holds it: None for a number that is not finite."""
        shown = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        return strict(shown | {"actions": [vars(each) for each in self.actions]})

    def __str__(self) -> str:
        from untriad.offline.report import describe

        return describe(self)

    def plot(self, path: Any = None) -> "Figure":
        """The value beside the logged policy's, and the coverage of each action. It is saved if `path` is given."""
        from untriad.plots.estimate import plot_estimate

        return plot_estimate(self, path)
