import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ppca_tfp as pt
from tests.contract.cases import IN_TIME, complete_table, fit, models


def survey(rng, n=600):
    group = rng.integers(3, size=n)
    x = rng.normal(2 * group)
    return pd.DataFrame(
        {
            "x": x.astype("float32"),
            "y": rng.normal(x),
            "visits": pd.array(rng.poisson(1, n), "UInt8"),
            "rare": rng.random(n) < 0.03,
            "group": pd.array(np.array(["a", "b", "c"])[group], "string"),
            "size": pd.Categorical.from_codes((x > 2) * 1, ["small", "large"], ordered=True),
        }
    )


@models("sample", without=["Imputer", *IN_TIME])
def test_a_frame_is_sampled_as_a_frame_with_columns_held(name, tmp_path):
    frame = pd.DataFrame(10 * complete_table(), columns=[7, 3, "c", "d", "e"])
    frame = frame.astype({3: "int16", "c": "float32"}).assign(e=frame["e"] > frame["e"].median())
    model = fit(name, frame)
    model.save(tmp_path / "model")
    for rows in model.sample(0), pt.load(tmp_path / "model").sample(9):
        pd.testing.assert_series_equal(rows.dtypes, frame.dtypes)
    # Completing the model's own draws of one column must give back its joint distribution.
    free = model.sample(4000, 0)
    rows = model.sample(4000, 1, given={7: free[7], "e": None})
    assert rows[7].equals(free[7]) and rows.dtypes.equals(frame.dtypes)
    assert_allclose(rows.corr(), free.corr(), atol=0.08)


def test_given_columns_condition_the_density():
    model = pt.PPCA(2).fit(complete_table())
    C = model.loadings_ @ model.loadings_.T + model.noise_variance_ * np.eye(5)
    held, free = [0, 4], [1, 2, 3]
    gain = C[np.ix_(free, held)] @ np.linalg.inv(C[np.ix_(held, held)])
    rows = model.sample(40_000, 0, given={0: 3, -1: -1})
    assert (rows[:, held] == [3, -1]).all()
    mean = model.mean_[free] + gain @ ([3, -1] - model.mean_[held])
    assert_allclose(rows[:, free].mean(axis=0), mean, atol=0.03)
    covariance = C[np.ix_(free, free)] - gain @ C[np.ix_(held, free)]
    assert_allclose(np.cov(rows[:, free].T), covariance, atol=0.03 * covariance.max())


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_levels_keep_their_types_and_can_be_given(rng, backend):
    table = survey(rng).convert_dtypes(dtype_backend=backend)
    model = pt.PPCA(2, random_state=0).fit(table)
    free = model.sample(10_000)
    rows = model.sample(3000, given={"group": "c"})
    for drawn in free, rows, model.sample(0):
        pd.testing.assert_series_equal(drawn.dtypes, table.dtypes)
    assert (rows.group == "c").all()
    assert rows.y.mean() == pytest.approx(free.y[free.group == "c"].mean(), abs=0.15)
    assert model.sample(2, given={"visits": 2.5}).visits.tolist() == [2.5, 2.5]
    with pytest.raises(
        ValueError, match="given holds 'z' for column 'group', whose levels are 'a'"
    ):
        model.sample(3, given={"group": "z"})


def test_a_gaussian_model_keeps_a_rare_boolean_and_an_integer_in_range(rng):
    table = survey(rng).iloc[:, :4].astype({"rare": object})
    table.loc[0, "rare"] = None
    rows = pt.FactorAnalysis(1).fit(table).sample(20_000, 0)
    assert rows.rare.dtype == bool and rows.visits.max() < 10
    assert rows.rare.mean() == pytest.approx(table.rare.mean(), rel=0.2)


def test_covariates_can_be_given(rng):
    table = survey(rng)[["x", "y", "visits", "group", "rare"]]
    model = pt.PPCA(1, covariates=["group", "rare"]).fit(table)
    assert model.sample(3).dtypes.equals(table.dtypes[:3])
    rows = model.sample(4000, 0, given={"group": "c", "visits": 2})
    assert rows.x.mean() == pytest.approx(4, abs=0.2) and (rows.visits == 2).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"z": 1}, "given names column 'z'"),
        ({"a": [1, 2]}, "one for each of the 3 rows"),
        ({"a": "tall"}, "column 'a' holds 'tall'"),
        ({"a": np.inf}, "infinity"),
        ([1], "given maps columns"),
    ],
)
def test_a_bad_given_is_named(given, message):
    model = pt.PPCA(1).fit(pd.DataFrame(complete_table(), columns=list("abcde")))
    with pytest.raises((ValueError, TypeError), match=message):
        model.sample(3, given=given)
