import numpy as np
import pytest

from untriad._base.errors import InputError
from untriad.plots.canvas import new_figure, save
from untriad.plots.curves import learning_curves, median_and_band


def test_median_and_band_count_blown_up_runs():
    runs = np.repeat(np.arange(11.0)[:, None], 3, axis=1)
    runs[:2, 1] = np.inf
    runs[:6, 2] = np.nan
    assert median_and_band(runs).T.tolist() == [[1, 5, 9], [3, 7, np.inf], [7, np.inf, np.inf]]


def test_a_curve_that_blows_up_ends_in_a_cross_on_a_log_scale():
    ax = new_figure().subplots()
    assert learning_curves([0, 5, 10, 15], {"td": [[1, 1e40, np.inf, np.inf]]}, ax=ax) is ax.figure
    cross, median = ax.lines
    bottom, top = ax.get_ylim()
    assert median.get_ydata().tolist() == [1, 1e40, top, np.inf]
    assert cross.get_xydata().tolist() == [[10, top]]
    assert (ax.get_yscale(), ax.get_xlim()) == ("log", (0, 15))
    assert bottom < 1 < 1e40 < top


def test_a_view_bounds_the_scale_but_not_the_curve():
    (ax,) = learning_curves([0, 1], {"td": [[1, 1e40]]}, view=(0, 1e3)).axes
    assert 1e3 < ax.get_ylim()[1] < 1e4
    assert ax.lines[0].get_ydata().tolist() == [1, 1e40]


def test_returns_of_either_sign_are_drawn_on_a_linear_scale():
    (ax,) = learning_curves([0, 1, 2], {"return": [[-200, 1, 500]]}).axes
    assert ax.get_yscale() == "linear"
    assert ax.get_ylim()[0] < -200 < 500 < ax.get_ylim()[1]


@pytest.mark.parametrize(
    "values", [[0, 0, 0], [3, 3, 3], [1, 1e-320, 0], [1, 1e149, 1e308], [np.nan] * 3, [0, 1, 1e3], [1, 1, np.inf]]
)
def test_extreme_curves_show_in_a_notebook_without_a_warning(values):
    assert learning_curves([0, 1, 2], {"run": [values] * 2})._repr_png_().startswith(b"\x89PNG")


def test_names_stay_text(tmp_path):
    name = r"_cost in $\nonsense{$"
    figure = learning_curves([0, 1], {name: [[1, 2]]}, ylabel=name, title=name)
    save(figure, tmp_path / "curve.svg")
    assert (tmp_path / "curve.svg").read_text(encoding="utf-8").count(name) == 3


@pytest.mark.parametrize("curves", [{}, {"short": [[1, 2]]}])
def test_curves_must_match_the_steps(curves):
    with pytest.raises(InputError, match="runs×3"):
        learning_curves([0, 1, 2], curves)
