import duckdb
import pytest

import untriad as ut


def test_the_log_is_seeded_and_its_propensities_are_true(tmp_path):
    paths = [tmp_path / name for name in ("a.csv", "b.csv", "c.csv")]
    for path, seed in zip(paths, (0, 0, 1), strict=True):
        ut.example_log(path, customers=1000, seed=seed)
    assert paths[0].read_bytes() == paths[1].read_bytes() != paths[2].read_bytes()
    # Weighted by the inverse of its propensity, each offer stands for all the rows.
    log = duckdb.read_csv(str(paths[0]))
    weights = log.aggregate("sum(1 / propensity)", "offer").fetchall()
    assert [each for (each,) in weights] == pytest.approx([len(log)] * 3, rel=0.06)


@pytest.mark.parametrize(("name", "customers", "cause"), [("log.txt", 10, "must end in"), ("log.csv", 0, "customers")])
def test_bad_input_writes_nothing(tmp_path, name, customers, cause):
    with pytest.raises(ut.InputError, match=cause):
        ut.example_log(tmp_path / name, customers=customers)
    assert not list(tmp_path.iterdir())
