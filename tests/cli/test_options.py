import pytest
import typer

import untriad as ut
from untriad.cli.options import AlgorithmName, AlgorithmOptions, Seed, flatten


def parse(line):
    """What any command that takes the shared options receives."""
    received = []

    def command(algorithm: AlgorithmName, options: AlgorithmOptions, seed: Seed = 0):
        received.extend([options.algorithm(algorithm), seed])

    app = typer.Typer()
    app.command()(flatten(command))
    app(line.split(), standalone_mode=False)
    return received


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-a td", ut.TD()),
        ("-a td --step-size auto --ridge AUTO", ut.TD()),
        ("-a td --step-size 1e-2 --ridge 0 --no-target", ut.TD(step_size=0.01, ridge=0, target=None)),
        ("-a td --penalty norm --target-period 1e3", ut.TD(penalty="norm", target=ut.Periodic(1000))),
        ("-a td --target-rate .5 --inner-radius none --outer-radius 3", ut.TD(target=ut.Polyak(0.5, None, 3))),
        ("-a q-learning --temperature 2 --softmax-share 0.1", ut.QLearning(temperature=2, softmax_share=0.1)),
        ("--algorithm q-learning --epsilon 0", ut.QLearning(epsilon=0)),
        ("-a tdrc --beta 0.5 --aux-step-size 0.1", ut.TDRC(beta=0.5, aux_step_size=0.1)),
        ("-a semi-gradient-differential-td --set rate-ratio=2", ut.SemiGradientDifferentialTD(rate_ratio=2)),
    ],
)
def test_options_spell_the_algorithm(line, expected):
    assert parse(line) == [expected, 0]


@pytest.mark.parametrize(("text", "value"), [("1e6", 10**6), ("1_000_000", 10**6), (str(2**60 + 1), 2**60 + 1)])
def test_counts_are_exact_however_written(text, value):
    assert parse(f"-a td --seed {text}")[1] == value


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--steps 1.5", "--steps"),
        ("--steps 1e999", "--steps"),
        ("--seeds 0", "--seeds"),
        ("--seed -1", "--seed"),
        ("--ridge none", "--ridge"),
        ("--step-size 0,1", "--step-size"),
        ("--step-size nan", "step_size"),
        ("--penalty lasso", "lasso"),
        ("--no-target --target-rate 0.1", "no_target"),
        ("--inner-radius 2 --outer-radius 1", "inner_radius"),
        ("--epsilon 0.1", "epsilon"),
        ("--plot curve.doc", "curve.doc"),
        ("--algorithm qlearning", "Did you mean 'q-learning'?"),
    ],
)
def test_a_bad_option_is_named(cli, options, named):
    outcome = cli(f"simulate baird-prediction -a td --json {options}")
    assert (outcome.code, outcome.out) == (2, "")
    assert named in outcome.err


def test_a_class_of_your_own_is_named_by_its_file(tmp_path):
    file = tmp_path / "rules.py"
    file.write_text(
        "from dataclasses import dataclass\nimport untriad as ut\n"
        "@dataclass(frozen=True, kw_only=True)\nclass Mine(ut.TD):\n    clip: float\n"
    )
    assert parse(f"-a {file}:Mine --set clip=0.5")[0].settings.clip == 0.5
    mistakes = {"Mine": "needs a value for clip", "Mine --set clip": "NAME=VALUE", "Mien": "Choose from: Mine"}
    for rest, cause in mistakes.items():
        with pytest.raises(ut.InputError, match=cause):
            parse(f"-a {file}:{rest}")
