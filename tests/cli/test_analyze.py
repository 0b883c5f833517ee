import pytest


def test_json(cli):
    report = cli("analyze baird-prediction --algorithm td --ridge 0.1 --json").json()
    assert (report["verdict"], report["ridge"], report["reward_rate"], report["error"]) == ("unstable", 0.1, None, 0)
    assert report["weights"] == [0] * 8
    assert report["unstable_ridges"] == [pytest.approx([0.022178, 0.239250], abs=1e-6)]


def test_no_fixed_point_is_null(cli):
    report = cli("analyze w-to-2w-control -a q-learning --ridge 0 --json").json()
    assert (report["weights"], report["error"], report["diverges"]) == (None, None, True)


def test_summary_and_plot(cli, tmp_path):
    outcome = cli("analyze w-to-2w -a td --plot", tmp_path / "ridge.png")
    assert outcome.code == 0
    assert outcome.out.startswith("td on w-to-2w, with a Polyak target network: ")
    assert "Unstable ridges: 0 to 0.47." in outcome.out
    assert (tmp_path / "ridge.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("analyze bared -a td", "bared"),
        ("analyze boyan -a td --penalty norm --ridge 0.1", "norm penalty"),
        ("analyze access-control -a td", "no discount"),
        ("analyze boyan -a td --plot ridge.txt", "ridge.txt"),
    ],
)
def test_bad_input(cli, line, words):
    outcome = cli(line)
    assert (outcome.code, outcome.out) == (2, "")
    assert words in outcome.err
