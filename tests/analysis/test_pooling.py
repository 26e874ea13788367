import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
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


def completed_tables(n_draws=5, n_rows=60):
    """Tables that differ in a third of their rows, made with no random numbers."""
    i = np.arange(n_rows)
    for draw in range(1, n_draws + 1):
        shift = (i % 3 == 0) * np.sin(draw * i**2)
        x, level = np.sin(1.7 * i) + shift, i // 2 % 3
        y = 0.5 * x + 0.3 * level + np.cos(i**2) + shift
        yield pd.DataFrame(
            {"y": y, "x": x, "g": np.array(list("abc"))[level], "high": 1 * (y > 0.3)}
        )


@pytest.fixture(scope="module")
def lines():
    return [smf.ols("y ~ x + g", table).fit() for table in completed_tables()]


def test_fitted_results_are_pooled_and_tested_as_mice_does(lines):
    """The figures are from R: pool and D1 of mice 3.19.0, and testModels of mitml 0.4.5."""
    logits = [smf.logit("high ~ x + g", table).fit(disp=0) for table in completed_tables()]
    for found, wanted in [
        (
            pt.pool(lines).loc["x"],
            [
                0.901329462,
                0.127506976,
                0.644854464,
                1.15780446,
                6.25282745e-9,
                47.2509125,
                0.108092682,
            ],
        ),
        (
            pt.pool(logits, exponentiate=True).loc["x"][:5],
            [4.68760117, 0.465206754, 1.84342787, 11.9199699, 0.00163743394],
        ),
        (pt.pool_test(lines, "g"), [4.3038197, 2, 43.9858931, 0.0196304874, 0.10215414]),
        (
            pt.pool_test(logits, ["g[T.b]", "g[T.c]"]),
            [0.706770156, 2, 25.2755112, 0.502723858, 0.279921319],
        ),
        (
            pt.pool_test(lines, ["g", "x"], complete_df=np.inf),
            [19.7121865, 3, 763.733725, 2.57516451e-12, 0.0952916029],
        ),
        (
            pt.pool_test(lines[:3], "g", complete_df=np.inf),
            [3.7159993, 2, 111.575544, 0.0273928344, 0.196135659],
        ),
    ]:
        assert_allclose(found, wanted, rtol=1e-7)


def test_identical_fits_give_the_wald_test_and_few_draws_a_cautious_one(lines):
    wald = lines[0].wald_test("g[T.b] = 0, g[T.c] = 0", use_f=False, scalar=True)
    found = pt.pool_test(lines[:1] * 2, "g", complete_df=np.inf)
    assert (2 * found.F, found.p_value) == pytest.approx((wald.statistic, wald.pvalue))
    assert 0 < pt.pool_test(lines[:2], "g").df2 < 56
    assert 0 < pt.pool_test(lines, "g", complete_df=5).df2 < 5


def test_multinomial_and_clustered_fits():
    tables = list(completed_tables(3))
    fits = [smf.mnlogit("code ~ y", t.assign(code=t.g.factorize()[0])).fit(disp=0) for t in tables]
    pooled = pt.pool(fits)
    assert pooled.estimate.iloc[3] == pytest.approx(np.mean([f.params.loc["y", 1] for f in fits]))
    assert pooled.index[3][1] == "y"
    assert pt.pool_test(fits, "y").df1 == 2
    groups = {"groups": np.arange(60) // 10}
    fits = [smf.ols("y ~ x", t).fit(cov_type="cluster", cov_kwds=groups) for t in tables]
    assert (pt.pool(fits).df < 5).all()


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_bad_fits_are_explained(lines):
    table = next(completed_tables())
    short = smf.ols("y ~ x + g", table[table.g != "c"]).fit()
    with pytest.raises(ValueError, match=r"imputation 1 lacks 'g\[T.c\]'"):
        pt.pool([lines[0], short])
    with pytest.raises(ValueError, match="no term 'z'"):
        pt.pool_test(lines, ["x", "z"])
    with pytest.raises(TypeError, match="give pool their variances"):
        pt.pool([1.0, 2.0])
    with pytest.raises(ValueError, match="at least 2 imputations"):
        pt.pool(lines[0])
    twice = smf.ols("y ~ x + I(2 * x)", table).fit()
    with pytest.raises(ValueError, match="singular"):
        pt.pool_test([twice] * 2, ["x", "I(2 * x)"])
