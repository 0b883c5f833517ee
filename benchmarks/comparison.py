"""Run comparison.toml, and draw docs/images/comparison.png: python benchmarks/comparison.py FOLDER"""

import sys
from pathlib import Path

import untriad as ut
from untriad.algorithms import PAPER
from untriad.plots.canvas import new_figure, save

HERE = Path(__file__).parent
FLOOR = 1e-6


def draw(ax, problem, rows, untuned):
    for place, row in enumerate(rows):
        colour = "C0" if row["algorithm"] in PAPER else "C1"
        if row["diverged"]:
            ax.text(0.5, place, "diverges", color=colour, transform=ax.get_yaxis_transform(), ha="center", va="center")
            continue
        ax.plot(max(row["error"], FLOOR), place, "o", color=colour)
        if not (default := untuned[problem, row["algorithm"]])["diverged"]:
            ax.plot(max(default["error"], FLOOR), place, "|", color=colour, markersize=14)
    ax.set_yticks(range(len(rows)), [row["algorithm"].replace("differential", "diff.") for row in rows])
    ax.set(xscale="log", title=problem, ylim=(len(rows) - 0.5, -0.5))
    low, high = ax.get_xlim()
    ax.set_xlim(low / 3, high * 3)
    ax.minorticks_off()


def main(folder):
    result = ut.sweep(HERE / "comparison.toml", folder)
    untuned = {(row["problem"], row["algorithm"]): row for row in result.settings if row["setting"] == "defaults"}
    problems = dict.fromkeys(row["problem"] for row in result.best)
    figure = new_figure(13, 10)
    figure.suptitle("Final error, best first. Blue: the paper's algorithms. Dot: best step size. Bar: automatic steps.")
    for index, problem in enumerate(problems):
        rows = [row for row in result.best if row["problem"] == problem]
        draw(figure.add_subplot(4, 3, index + 1), problem, rows, untuned)
        cells = [f"`{row['algorithm']}` " + ("diverges" if row["diverged"] else f"{row['error']:.2g}") for row in rows]
        print(f"| `{problem}` | {', '.join(cells)} |")
    figure.supxlabel(f"mean ‖Xw − truth‖ of 10 runs after 200,000 steps (drawn at {FLOOR:g} where less)")
    save(figure, HERE.parent / "docs/images/comparison.png")


if __name__ == "__main__":
    main(sys.argv[1])
