import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppca_tfp as pt


def test_rubins_rules_on_a_worked_example():
    # Ū = 2, B = 1, T = 2 + 4/3, and the gaps' share of T is 0.4.
    (row,) = pt.pool([1.0, 2.0, 3.0], [1.0, 2.0, 3.0]).itertuples()
    assert (row.estimate, row.std_error**2, row.df) == pytest.approx((2, 10 / 3, 12.5))
    assert (row.low, row.high) == pytest.approx(stats.t.interval(0.95, 12.5, 2, np.sqrt(10 / 3)))
    assert row.missing_information == pytest.approx((2 / 3 + 2 / 15.5) / (1 + 2 / 3))
    corrected = pt.pool([1.0, 2.0, 3.0], [1.0, 2.0, 3.0], complete_df=9)
    observed_df = 10 / 12 * 9 * 0.6
    assert corrected.df[0] == pytest.approx(12.5 * observed_df / (12.5 + observed_df))


def test_infinite_degrees_of_freedom_are_the_limit_of_many():
    analyses = [1.0, 1.2, 0.9, 1.1], [0.04] * 4
    pooled = pt.pool(*analyses, complete_df=np.inf)
    assert_allclose(pooled, pt.pool(*analyses, complete_df=1e12))
    assert_allclose(pooled, pt.pool(*analyses))


def test_identical_analyses_give_the_normal_interval():
    (row,) = pt.pool([3.0] * 4, [4.0] * 4, level=0.9).itertuples()
    assert (row.low, row.high) == pytest.approx(stats.norm.interval(0.9, 3, 2))
    assert row.p_value == pytest.approx(2 * stats.norm.sf(1.5))
    assert row.missing_information == 0


def test_exact_analyses_leave_only_the_spread_between_them():
    (row,) = pt.pool([1.0, 2, 3], [0, 0, 0], complete_df=10).itertuples()
    assert (row.low, row.high) == pytest.approx(stats.t.interval(0.95, 2, 2, np.sqrt(4 / 3)))


def test_parameters_are_matched_by_name_and_covariances_are_accepted(rng):
    estimates = pd.DataFrame(rng.normal(size=(5, 2)), columns=["a", "b"])
    variances = pd.DataFrame(rng.random((5, 2)), columns=["a", "b"])
    wanted = pt.pool(estimates, variances)
    assert wanted.index.tolist() == ["a", "b"]
    series = [row for _, row in estimates.iterrows()]
    matrices = [np.diag(row) + 0.01 * (1 - np.eye(2)) for row in variances.to_numpy()]
    named = [pd.DataFrame(matrix[::-1, ::-1], ["b", "a"], ["b", "a"]) for matrix in matrices]
    for spreads in variances[["b", "a"]], matrices, named:
        assert_allclose(pt.pool(series, spreads), wanted)


@pytest.mark.parametrize(
    ("estimates", "variances", "message"),
    [
        ([1.0], [1.0], "at least 2"),
        ([1.0, 2.0], [1.0, 2.0, 3.0], "shape"),
        ([1.0, np.nan], [1.0, 1.0], "imputation 1.*estimate is missing"),
        ([1.0, 2.0], [-1.0, 1.0], "imputation 0.*negative"),
        ({"a": [1.0, 2.0]}, {"b": [1.0, 2.0]}, "'a', 'b'"),
    ],
)
def test_bad_input_is_explained(estimates, variances, message):
    with pytest.raises(ValueError, match=message):
        pt.pool(estimates, variances)
