from html.parser import HTMLParser

import numpy as np
import pytest
from made_up_estimates import comparison, estimate

import untriad as ut
from untriad.offline.result import ActionShare, Measured, Segment

HOSTILE = [
    "</svg></title></style><script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "<!-- &lt; ]]> {0} %s",
    "a.b c",
]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def named(text):
    """A comparison with `text` in every place where a user's own can stand."""
    found = estimate(
        12,
        by=text,
        segments=(Segment(text, 1.0, 12, (11, 13), 10, Measured(2, (1, 3)), 0.0),),
        actions=(ActionShare(text, 1.0, 1.0, 0.5),),
        cautions=(text,),
        log_summary=(text,),
    )
    return comparison(**{text: found, f"{text}2": found})


@pytest.mark.parametrize("text", HOSTILE)
def test_text_stays_text(text, tmp_path):
    named("tame").report(tmp_path / "tame.html")
    named(text).report(tmp_path / "hostile.html")
    tame, hostile = Page(tmp_path / "tame.html"), Page(tmp_path / "hostile.html")
    assert hostile.tags == tame.tags
    assert hostile.texts == [each.replace("tame", text) for each in tame.texts]


def test_a_model_shows_its_rules_and_columns_as_text(tmp_path):
    column, label, good, bad = HOSTILE
    states, actions = np.random.default_rng(0).integers(2, size=(2, 400))
    table = {
        column: np.array([label, "other"])[states],
        "action": np.array([good, bad])[actions],
        "reward": (states == actions) * 1.0,
    }
    model = ut.learn(ut.read_log(table, state=[column], one_step=True), discount=1, rules=2)
    model.report(tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert not {"script", "img"} & {tag for tag, _ in page.tags}
    assert {column, good, bad, model.rules[0].condition, "unrestricted", "100.0%"} <= {*page.texts}


def test_control_characters_are_spelled_out(tmp_path):
    named("\x00\u202e\udc80").report(tmp_path / "page.html")
    assert "\\x00\\u202e\\udc80" in Page(tmp_path / "page.html").texts


def test_the_page_needs_nothing_else(tmp_path):
    named("tame").report(tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert not {"script", "img", "iframe", "object", "a"} & {tag for tag, _ in page.tags}
    assert [each[key] for _, each in page.tags for key in ("src", "href") if key in each] == ["data:,"]
    assert not any(word in text for text in page.texts for word in ("url(", "@import"))


def test_the_plot_is_to_scale(tmp_path):
    estimate(14, 1).report(tmp_path / "page.html")
    shapes = [each for _, each in Page(tmp_path / "page.html").tags]
    line = next(each for each in shapes if each.get("class") == "interval")
    point, logged = (float(each["cx"][:-1]) for each in shapes if "cx" in each)
    low, high = float(line["x1"][:-1]), float(line["x2"][:-1])
    assert 0 < logged < high < 100
    assert [(each - logged) / (point - logged) for each in (low, high)] == pytest.approx([3 / 4, 5 / 4], abs=1e-3)


def test_without_a_paired_interval_no_gain_is_claimed(tmp_path):
    estimate(14, 1).report(tmp_path / "page.html")
    verdict = '"plan" earns an estimated 14.0 (95% interval 13.0 to 15.0), and the logged policy earned 10.0.'
    assert verdict in Page(tmp_path / "page.html").texts


def test_only_a_report_is_replaced(tmp_path):
    page, other, folder = tmp_path / "new" / "page.html", tmp_path / "log.html", tmp_path / "folder.html"
    estimate(14).report(page)
    estimate(15).report(page)
    assert "15.0" in Page(page).texts
    other.write_text("state,action,reward")
    folder.mkdir()
    for path in (other, folder, tmp_path / "page.csv", other / "page.html", tmp_path / f"{'x' * 300}.html", None):
        with pytest.raises(ut.InputError, match=r"not a report|end in \.html|Cannot write"):
            estimate(14).report(path)
    assert other.read_text() == "state,action,reward"
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["folder.html", "log.html", "new", "page.html"]
