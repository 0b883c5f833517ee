"""One projection against two, on a problem whose target would grow for ever."""

from collections.abc import Callable

import numpy as np

from untriad.algorithms import TD, Polyak
from untriad.experiments.reproduction.result import Reproduction, finish, titled
from untriad.experiments.simulation.expected import target_flow
from untriad.plots.canvas import new_figure

OUTER, INNER = 10.0, 9.0
DURATION = 25.0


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
