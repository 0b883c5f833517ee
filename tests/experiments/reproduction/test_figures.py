import pytest

import untriad as ut
from untriad.experiments import reproduction
from untriad.plots.canvas import new_figure


def test_all_figures_are_made_by_default_under_one_progress_count(monkeypatch, tmp_path):
    def draw(progress):
        progress(0.5)
        progress(1.0)
        return reproduction.Reproduction("title", new_figure(1, 1), [{"error": 0.25}], [{"step": 0}])

    monkeypatch.setattr(reproduction, "FIGURES", {"a": draw, "b": draw})
    calls = []
    assert list(ut.reproduce(out=tmp_path, progress=lambda *call: calls.append(call))) == ["a", "b"]
    assert calls == [(0.5, 2), (1, 2), (1.5, 2), (2, 2)]
    assert (tmp_path / "b.csv").read_text() == "error\n0.25\n"


def test_an_unknown_figure_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ut.InputError, match="Did you mean 'baird'"):
        ut.reproduce("biard", out=tmp_path / "figures")
    assert not any(tmp_path.iterdir())


def test_a_file_in_place_of_the_folder_is_refused_and_kept(tmp_path):
    notes = tmp_path / "notes"
    notes.write_text("mine")
    with pytest.raises(ut.InputError, match="notes as a folder"):
        ut.reproduce(out=notes)
    assert notes.read_text() == "mine"
