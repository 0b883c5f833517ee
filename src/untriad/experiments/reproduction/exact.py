"""Figures that need no runs: what a ridge does on Kolter's example and on Baird's, and one projection against two."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import NullFormatter
from scipy.optimize import brentq

from untriad.algorithms import TD, Algorithm, Polyak, QLearning
from untriad.analysis import System, WeightedTransitions, from_problem, stability
from untriad.analysis.linear import moments
from untriad.experiments.reproduction.result import Reproduction, Rows, finish, titled
from untriad.experiments.simulation.expected import target_flow
from untriad.plots.canvas import new_figure
from untriad.problems import kolter, load_problem, true_values

_KOLTER_RIDGES = (0.0, 0.01, 0.02, 0.03)
_SHARES = [step / 250 for step in range(1, 250)]
_QUOTED = (0.5, 0.7, 0.9)
_BAIRD_RIDGES = np.geomspace(1e-4, 10, 201)
OUTER, INNER = 10.0, 9.0
DURATION = 25.0


def kolter_errors(progress: Callable[[float], None]) -> Reproduction:
    algorithm, curves = TD(), Rows()
    for done, share in enumerate(_SHARES, start=1):
        problem = kolter(share)
        transitions, truth = from_problem(problem, algorithm), true_values(problem, algorithm).v
        for ridge in _KOLTER_RIDGES:
            found = stability(transitions, algorithm, ridge)
            point = found.fixed_point
            error = np.inf if point is None else float(np.linalg.norm(transitions.features @ point.weights - truth))
            curves.append({"p": share, "ridge": ridge, "error": error, "stable": found.stable})
        progress(done / len(_SHARES))

    figure = new_figure(8, 4.8)
    ax = figure.subplots()
    ax.set_prop_cycle(color=colormaps["viridis"](np.linspace(0, 0.85, len(_KOLTER_RIDGES))))
    for ridge in _KOLTER_RIDGES:
        errors, stable = np.array([(row["error"], row["stable"]) for row in curves if row["ridge"] == ridge]).T
        (line,) = ax.semilogy(_SHARES, np.where(stable, errors, np.nan), label=f"η = {ridge:g}")
        ax.semilogy(_SHARES, np.where(stable, np.nan, errors), ":", color=line.get_color())
    ax.axhline(float(np.linalg.norm(truth)), color="grey", linewidth=0.8, zorder=0, label="guessing 0")
    finish(ax, "", "p, the share of samples in the first state", "error ‖Xw − truth‖ at the fixed point")
    title = "Kolter's example: a ridge moves the pole, at a price"
    note = "Exact fixed points of TD. Where a curve is dotted, the fixed point is unstable and no run reaches it."
    return Reproduction(title, titled(figure, title, note), [row for row in curves if row["p"] in _QUOTED], curves)


def baird_stability(progress: Callable[[float], None]) -> Reproduction:
    figure = new_figure(11, 4.6)
    summary, curves = Rows(), Rows()
    cases = (("baird-prediction", TD), ("baird-control", QLearning))
    for done, ((name, kind), ax) in enumerate(zip(cases, figure.subplots(1, 2), strict=True), start=1):
        for network, target, style in (("none", None, "--"), ("polyak", Polyak(), "-")):
            algorithm = kind(target=target)
            margin = partial(_margin, from_problem(load_problem(name), algorithm), algorithm)
            margins = np.array([margin(ridge) for ridge in _BAIRD_RIDGES])
            setting = {"problem": name, "target": network}
            points = zip(_BAIRD_RIDGES.tolist(), margins.tolist(), strict=True)
            curves += [setting | {"ridge": ridge, "margin": value} for ridge, value in points]
            edges = [0.0] * int(margins[0] < 0)
            edges += [brentq(margin, *_BAIRD_RIDGES[at : at + 2]) for at in np.flatnonzero(np.diff(margins < 0))]
            ranges = list(zip(edges[::2], edges[1::2], strict=True))
            summary += [setting | {"unstable_from": low, "unstable_to": high} for low, high in ranges]
            words = ", ".join(f"{low:.3g} to {high:.3g}" for low, high in ranges)
            label = f"{'slow' if target else 'no'} target: unstable from {words}"
            ax.semilogx(_BAIRD_RIDGES, margins, style, label=label)
        ax.set_yscale("symlog", linthresh=0.001)
        ax.yaxis.set_minor_formatter(NullFormatter())
        ax.set_ylim(-1, 100)
        ax.axhspan(-1, 0, color="grey", alpha=0.15, linewidth=0)
        finish(ax, name, "ridge η", "margin (below 0: diverges)")
        progress(done / len(cases))
    title = "Baird's counterexample: a middling ridge makes a target network diverge"
    note = "The margin is the least real part of the eigenvalues of A + ηI, or with a target of (C + ηI)⁻¹(A + ηI)."
    return Reproduction(title, titled(figure, title, note), summary, curves)


def _margin(transitions: WeightedTransitions, algorithm: Algorithm, ridge: float) -> float:
    """In control, under the policy that is greedy at the initial weights."""
    policy = transitions.policy_at(transitions.start(algorithm), algorithm)
    return System(moments(transitions, policy), algorithm).equilibrium(ridge).margin


def one_against_two(progress: Callable[[float], None]) -> Reproduction:
    figure = new_figure(11, 4.4)
    left, right = figure.subplots(1, 2)
    summary, curves = [], []
    for count, inner, label, style in ((1, None, "outer projection alone", "-"), (2, INNER, "both projections", "--")):
        flow = target_flow("w-to-2w", TD(ridge=0.0, target=Polyak(0.01, inner, OUTER)), duration=DURATION)
        targets, reflections = flow.target_weights[:, 0].tolist(), np.abs(flow.reflections[:, 0]).tolist()
        left.plot(flow.times, targets, style, label=label)
        right.plot(flow.times, reflections, style, label=label)
        summary.append({"projections": count, "final_target": targets[-1], "largest_reflection": max(reflections)})
        curves += [
            {"projections": count, "time": time, "target": target, "reflection": reflection}
            for time, target, reflection in zip(flow.times.tolist(), targets, reflections, strict=True)
        ]
        progress(count / 2)
    for name, radius in (("outer", OUTER), ("inner", INNER)):
        left.axhline(radius, color="grey", linewidth=0.8, zorder=0)
        left.text(0.01, radius, f"{name} radius", transform=left.get_yaxis_transform(), va="top", fontsize="small")
    finish(left, "The target", "time (steps × target rate)", "θ")
    finish(right, "What the outer ball pushes back", "time (steps × target rate)", "reflection term |ζ|")
    title = "One projection against two, on w-to-2w"
    note = "The target's ODE, with no ridge. Both paths stay bounded, and neither finds the true weight, 0."
    return Reproduction(title, titled(figure, title, note), summary, curves)
