"""The manual is true: its examples run, its links resolve, and its reference is complete."""

import ast
import inspect
import pkgutil
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import typer.main

import untriad as ut
from untriad.cli import app, main
from untriad.experiments.subscribers import OFFERS, months, staff

ROOT = Path(__file__).parents[1]
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS]
FENCE = re.compile(r"^```(\w*)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """The language, marks, text and first line's number of each fenced block."""
    text = page.read_text("utf-8")
    for found in FENCE.finditer(text):
        marks = dict(mark.split("=") for mark in found[2].split())
        yield found[1], marks, found[3], text.count("\n", 0, found.start(3))


def commands(language, text):
    """The words of each `untriad` command, and the lines of output that are shown for it."""
    text = text.replace("\\\n", " ")
    entries = {"sh": text.splitlines(), "console": re.split(r"^\$ ", text, flags=re.MULTILINE)}.get(language, [])
    for entry in entries:
        if entry.startswith("untriad "):
            line, *shown = entry.splitlines()
            yield shlex.split(line, comments=True)[1:], [each for each in shown if each != "..."]


def has_examples(page):
    return any(language == "python" or any(commands(language, text)) for language, _, text, _ in blocks(page))


def run(words, capsys):
    words, output = (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, None)
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        main(words)
    printed = capsys.readouterr()
    assert stop.value.code == 0, f"untriad {shlex.join(words)}\n{printed.out}{printed.err}"
    if output:
        Path(output).write_text(printed.out, "utf-8")
    return [line.rstrip() for line in printed.out.splitlines()]


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def links(page):
    return [link for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in link]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if has_examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")
    for forced in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(forced, raising=False)
    scope = {"__name__": "__main__"}
    for language, marks, text, line in blocks(page):
        assert marks.keys() <= {"file", "needs"}
        if "file" in marks:
            Path(marks["file"]).write_text(text, "utf-8")
        if language == "python":
            code = compile("\n" * line + text, str(page), "exec")  # a traceback then shows the page's own line
            if "needs" not in marks:
                exec(code, scope)
        for words, shown in commands(language, text):
            if "needs" in marks:
                typer.main.get_command(app).commands[words[0]].make_context(words[0], words[1:])
            else:
                printed = run(words, capsys)
                assert [each for each in printed if each in shown] == shown, "\n".join(printed)
    if page.name == "evaluate.md":
        check_the_story(scope["comparison"], scope["estimate"], scope["model"])


def true_value(offers, plan=None):
    """A year's revenue from a customer, to within about 0.5%, if `offers` gives the label or the chances of each."""

    def policy(state):
        chosen = np.asarray(offers(state))
        return chosen if chosen.ndim == 2 else 1.0 * (np.resize(chosen, len(state["plan"]))[:, None] == OFFERS)

    rows = list(months(policy, 40_000, 12, seed=1))
    counted = [np.ones(len(each["plan"]), bool) if plan is None else each["plan"] == plan for each in rows]
    return sum(each["revenue"][own].sum() for each, own in zip(rows, counted, strict=True)) / counted[0].sum()


def check_the_story(comparison, estimate, model):
    """The guide's answers hold the truth, and the figures that it and the README print are still about right."""

    def proposal(state):
        return np.where(state["complaints"] > 0, "call", "none")

    def holds(found, truth):
        return found.interval[0] - 0.005 * abs(truth) <= truth <= found.interval[1] + 0.005 * abs(truth)

    policies = {"proposal": proposal, "no offers": lambda _: "none", "discounts": lambda _: "discount", "logged": staff}
    truths = {name: true_value(each) for name, each in (policies | {"4 rules": model.predict}).items()}
    found = dict(comparison.estimates) | {"4 rules": model.estimate}
    assert [name for name in truths if not holds(found[name], truths[name])] == []
    assert holds(comparison.difference("proposal"), truths["proposal"] - truths["logged"])
    assert holds(model.estimate.improvement, truths["4 rules"] - truths["logged"])
    assert all(holds(each, true_value(proposal, each.label)) for each in estimate.segments)
    assert comparison.to_dict()["winner"] == "proposal"
    assert truths["4 rules"] > truths["proposal"] + 5
    assert model.importance["hours"] + model.importance["complaints"] > 0.8

    found |= {each.label: each for each in estimate.segments}
    text = (ROOT / "docs/evaluate.md").read_text("utf-8") + (ROOT / "README.md").read_text("utf-8")
    for name, each in found.items():
        shown = re.findall(rf"^(?:\| )?{name} [ |]+(?:[\d.]+% +)?([\d.]+) ", text, re.MULTILINE)
        assert shown, name
        assert all(holds(each, float(value)) for value in shown), name
    for name, truth in truths.items():
        assert float(re.search(rf"\| {name} \| \d+ \| (\d+) \|", text)[1]) == pytest.approx(truth, rel=0.015)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_resolve(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_pages_and_files_that_are_named_exist():
    source = ROOT / "src/untriad"
    for path in re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", prose(ROOT / "docs/architecture.md")):
        assert (source / path).exists() or (ROOT / path).exists(), path
    for file in (*source.rglob("*.py"), *(ROOT / "benchmarks").glob("*.py")):
        for page in re.findall(r"docs/[\w-]+\.md", file.read_text("utf-8")):
            assert (ROOT / page).exists(), f"{file} names {page}"


def test_the_readme_lists_every_page():
    manual = prose(ROOT / "README.md").partition("## Manual")[2]
    assert sorted(re.findall(r"\(docs/(.+?\.md)\)", manual)) == [page.name for page in DOCS]


def reference():
    """What the first column of the reference names, with any arguments."""
    cells = re.findall(r"^\| (`.+?) \|", prose(ROOT / "docs/api.md").partition("## Learner")[0], re.MULTILINE)
    return [entry for cell in cells for entry in re.findall(r"`(.+?)`", cell)]


def test_the_reference_has_every_public_name_once():
    assert sorted(entry.partition("(")[0] for entry in reference()) == sorted(ut.__all__)


def test_the_reference_has_the_true_arguments():
    for entry in filter(lambda entry: "(" in entry, reference()):
        written = ast.parse(f"def {entry}: pass").body[0]
        parameters = inspect.signature(getattr(ut, written.name)).parameters.values()
        assert [(each.name, each.kind is each.KEYWORD_ONLY) for each in parameters] == [
            *((each.arg, False) for each in written.args.args),
            *((each.arg, True) for each in written.args.kwonlyargs),
        ], entry


def test_what_an_earlier_manual_showed_still_resolves():
    for line in (ROOT / "tests/data/names-0.1.0.txt").read_text("utf-8").splitlines()[1:]:
        name, called, arguments = line.partition("(")
        found = pkgutil.resolve_name(name)
        if called:
            written = ast.parse(f"def f({arguments}: pass").body[0].args
            positional, parameters = [each.arg for each in written.args], inspect.signature(found).parameters
            assert list(parameters)[: len(positional)] == positional, line
            assert {each.arg for each in written.kwonlyargs} <= parameters.keys(), line
