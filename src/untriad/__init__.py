"""Off-policy reinforcement learning with linear features that does not diverge.

Names that need a numerical library are loaded on first use, so that importing the package is instant.
"""

import importlib
from typing import TYPE_CHECKING

from untriad._base.errors import InputError
from untriad.algorithms import (
    TD,
    Algorithm,
    Classic,
    Control,
    Decay,
    DifferentialQEvaluation,
    DifferentialQLearning,
    GradientQLearning,
    Periodic,
    Polyak,
    QEvaluation,
    QLearning,
    Transition,
    Update,
    update,
)
from untriad.algorithms.baselines import (
    GTD2,
    QRC,
    TDC,
    TDRC,
    DiffGQ1,
    EmphaticTD,
    GreedyGQ,
    ResidualGradient,
    SemiGradientDifferentialQ,
    SemiGradientDifferentialTD,
)

__all__ = [
    "GTD2",
    "QRC",
    "TD",
    "TDC",
    "TDRC",
    "Algorithm",
    "Classic",
    "Control",
    "Decay",
    "DiffGQ1",
    "DifferentialQEvaluation",
    "DifferentialQLearning",
    "EmphaticTD",
    "Estimate",
    "GradientQLearning",
    "GreedyGQ",
    "InputError",
    "Learner",
    "Log",
    "Model",
    "Periodic",
    "Polyak",
    "Problem",
    "QEvaluation",
    "QLearning",
    "ResidualGradient",
    "SemiGradientDifferentialQ",
    "SemiGradientDifferentialTD",
    "Transition",
    "Update",
    "analyze",
    "as_environment",
    "check_algorithm",
    "evaluate",
    "expected_path",
    "learn",
    "load_model",
    "load_problem",
    "random_problem",
    "read_log",
    "reproduce",
    "simulate",
    "sweep",
    "target_flow",
    "train",
    "update",
    "write_log",
]

# No submodule may be named like one of these: once imported, it would shadow the function.
_LAZY = {
    "check_algorithm": "experiments.conformance",
    "Estimate": "offline.result",
    "Learner": "online.learner",
    "Log": "logs",
    "Model": "model",
    "Problem": "problems",
    "expected_path": "experiments.simulation.expected",
    "analyze": "analysis.analyzing",
    "as_environment": "environments",
    "evaluate": "offline.evaluation",
    "learn": "offline.improvement",
    "load_model": "model",
    "load_problem": "problems",
    "random_problem": "problems",
    "read_log": "logs",
    "reproduce": "experiments.reproduction",
    "simulate": "experiments.simulation",
    "sweep": "experiments.sweeps",
    "target_flow": "experiments.simulation.expected",
    "train": "online.training",
    "write_log": "experiments.simulation.recording",
}

if TYPE_CHECKING:
    from untriad.analysis.analyzing import analyze
    from untriad.environments import as_environment
    from untriad.experiments.conformance import check_algorithm
    from untriad.experiments.reproduction import reproduce
    from untriad.experiments.simulation import simulate
    from untriad.experiments.simulation.expected import expected_path, target_flow
    from untriad.experiments.simulation.recording import write_log
    from untriad.experiments.sweeps import sweep
    from untriad.logs import Log, read_log
    from untriad.model import Model, load_model
    from untriad.offline.evaluation import evaluate
    from untriad.offline.improvement import learn
    from untriad.offline.result import Estimate
    from untriad.online.learner import Learner
    from untriad.online.training import train
    from untriad.problems import Problem, load_problem, random_problem
else:  # hidden from type checkers, which would otherwise accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
