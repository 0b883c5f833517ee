"""Files that version 0.1.0 wrote must keep opening. On a failure mend the reader, and never make the files again."""

import json
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pytest

import untriad as ut
from untriad.experiments.sweeps.result import Sweep

STORED = Path(__file__).parent / "data" / "format-1"
PREDICTIONS = json.loads((STORED / "predictions.json").read_text())
ERRORS = [3.930670200416473, 2.524746458194563, 1.310528401663954e23, 2.979023115265517e22]


@pytest.mark.parametrize("name", ["tabular", "linear", "tiles", "hashed-tiles", "rbf", "fourier", "checkpoint"])
def test_a_stored_model_predicts_as_it_did(name):
    model, expected = ut.load_model(STORED / f"{name}.npz"), PREDICTIONS[name]
    assert list(model.predict(expected["states"])) == expected["actions"]
    np.testing.assert_allclose(model.q_values(expected["states"]), expected["q_values"], rtol=1e-9, atol=1e-12)


def test_a_stored_checkpoint_is_continued(tmp_path):
    checkpoint = shutil.copy(STORED / "checkpoint.npz", tmp_path)
    model = ut.train("FrozenLake-v1", steps=4000, checkpoint=checkpoint)
    assert (model.info["resumed_from"], model.info["steps"]) == (1629, 4000)
    before = ut.load_model(STORED / "checkpoint.npz").extras["curve"]
    np.testing.assert_array_equal(model.extras["curve"][: len(before)], before)


def test_a_stored_sweep_is_summarised_and_drawn():
    sweep = Sweep(STORED / "sweep", runs=4, resumed=4)
    assert [(row["runs"], row["diverged"]) for row in sweep.settings] == [(2, 0), (2, 2)]
    (best,) = sweep.best
    assert best["setting"] == "step_size=0.01, ridge=0, target_rate=0.01"
    assert best["error"] == pytest.approx(np.mean(ERRORS[:2]))
    curve = sweep.plot_curves().axes[0].lines[0]
    assert curve.get_xdata().tolist() == [0, 5000, 10_000, 15_000, 20_000]
    assert curve.get_ydata()[-1] == pytest.approx(best["error"])


def test_a_new_sweep_has_the_columns_of_the_stored_one(tmp_path):
    ut.sweep(STORED / "sweep.toml", tmp_path)
    assert json.loads((tmp_path / "sweep.json").read_text())["format"] == 1
    with duckdb.connect() as connection:
        for name in ("results.parquet", "curves/*.parquet"):
            old, new = (connection.read_parquet(str(folder / name)) for folder in (STORED / "sweep", tmp_path))
            assert {*zip(old.columns, map(str, old.types), strict=True)} <= {
                *zip(new.columns, map(str, new.types), strict=True)
            }
        rows = connection.read_parquet(str(STORED / "sweep/results.parquet")).select("seed, status, error").fetchall()
    assert rows == list(zip([0, 1, 0, 1], ["unsettled"] * 2 + ["diverged"] * 2, ERRORS, strict=True))
