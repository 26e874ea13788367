"""The Imputer on partly known cells."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import ppca_tfp as pt
from ppca_tfp.data.readings import Readings
from ppca_tfp.imputer.fitting import examine
from ppca_tfp.imputer.regression import regress
from ppca_tfp.imputer.tails import Beyond, Tails


def quick(data):
    return pt.Imputer(effort=0.05, random_state=0).fit(data)


def correlated(rng, n_rows, n_columns, noise=0.5):
    return rng.normal(rng.normal(size=(n_rows, 1)), noise, (n_rows, n_columns))


def coverage(ends, truth, cells):
    low, high = map(np.asarray, ends)
    return ((low <= truth) & (truth <= high))[cells].mean()


@pytest.mark.parametrize(("floor", "has_losses"), [(-np.inf, False), (-2.5, True)])
@pytest.mark.parametrize("family", [stats.norm, stats.logistic])
def test_the_regression_finds_the_maximum_of_its_likelihood(rng, family, floor, has_losses):
    u, r = rng.normal(size=600), rng.uniform(0.5, 2, 600)
    y = rng.logistic(0.3 + 0.8 * u, 0.4 * r).clip(-2.4)
    gaps = (y < -0.5) | (rng.random(600) < 0.15 * has_losses)

    def loss(at):
        law = family(at[0] + at[1] * u, np.exp(at[2]) * r)
        lost = stats.logistic.cdf(at[3]) * has_losses
        seen = (1 - lost) * np.where(gaps, law.cdf(-0.5) - law.cdf(floor), law.pdf(y))
        return at**2 @ [0.01, 0.01, 0.1, 0.1] / 2 - np.log(seen / law.sf(floor) + lost * gaps).sum()

    best = optimize.minimize(loss, np.zeros(4))
    cells = np.array([np.where(gaps, floor, y), np.where(gaps, -0.5, y), u, r])
    found = regress(cells, floor, family is stats.logistic, np.nan if has_losses else 0.0)
    assert_allclose(found, [*best.x, -best.fun], atol=0.02)


@pytest.mark.parametrize(
    ("low", "high", "lost"),
    [(-np.inf, 1, 0), (3, np.inf, 0), (1, 2, 0), (-np.inf, 1, 0.2), (4, np.inf, 0.1)],
)
def test_the_tails_agree_with_a_sum_over_a_grid(low, high, lost):
    fields = np.array([[0.3, 0.7], [2, 0], [50, 0.5], [0, 1.5], [0.02, 0.5], [0.01, 0.15], [0, 1]])
    x, density = np.linspace(0.2, 60, 300_001), 0
    for weight, centre, width, level, slope, spread, is_logistic in fields.T:
        law = stats.logistic if is_logistic else stats.norm
        y = np.arcsinh((x - centre) / width)
        own = law.pdf(y, level + 0.4 * slope, 1.5 * spread) / np.hypot(x - centre, width)
        own *= np.where((low < x) & (x < high), 1, lost)
        density += weight * own / own.sum()
    ones = np.ones((2, 1))
    cell = map(np.array, ([0], [[0.4], [2.25]], [[low], [high]], [lost], [0.2]))
    beyond, mean = (
        Beyond(Tails(*fields[..., None], -np.inf * ones, np.inf * ones), *cell),
        density @ x,
    )
    assert_allclose(beyond.moments()[:, 0], [mean, density @ (x - mean) ** 2], rtol=0.02)
    assert beyond.chance == pytest.approx(density @ ((low < x) & (x < high)), abs=1e-3)
    for level in 0.05, 0.5, 0.95:
        assert beyond.quantile(level) == pytest.approx(x[density.cumsum() < level][-1], abs=3e-3)


@pytest.fixture(scope="module")
def assay():
    """Skewed amounts below limits, a saturating sensor, a column with ordinary gaps, and text."""
    rng = np.random.default_rng(0)
    truth = correlated(rng, 500, 6)
    truth[:, :4] = np.exp(truth[:, :4])
    frame = pd.DataFrame(truth, columns=list("abcdef"))
    below = {"a": 0.3, "b": 0.4, "c": 0.5, "d": 0.8}
    gaps = (frame < pd.Series(below).reindex(frame.columns)).assign(
        e=frame["e"] > 1, f=rng.random(500) < 0.4
    )
    table = pt.measured(frame.mask(gaps).assign(site="north"), below=below, above={"e": 1})
    model = pt.Imputer(exclude="site", effort=0.05, random_state=0).fit(table)
    return table, truth, gaps.to_numpy(), model


def test_answers_keep_to_the_limits_and_hold_the_truth(assay, tmp_path):
    table, truth, gaps, model = assay
    model.save(tmp_path / "model")
    filled, ends = pt.load(tmp_path / "model").impute(table), model.impute_interval(table)
    pd.testing.assert_frame_equal(filled, model.impute(table))
    draws = model.sample_imputations(table, 6)
    for answer in filled, *ends, *draws:
        assert (answer["site"] == "north").all()
        cells = answer.iloc[:, :6].to_numpy()
        assert_array_equal(cells[~gaps], truth[~gaps])
        assert ((cells[:, :4] > 0) & (cells[:, :4] <= [0.3, 0.4, 0.5, 0.8]))[gaps[:, :4]].all()
        assert (cells[gaps[:, 4], 4] >= 1).all()
    errors, std = filled.iloc[:, :6].to_numpy() - truth, model.impute_std(table).iloc[:, :6]
    assert np.std(errors[gaps] / std.to_numpy()[gaps]) == pytest.approx(1, abs=0.15)
    assert coverage([end.iloc[:, :6] for end in ends], truth, gaps) == pytest.approx(0.9, abs=0.04)
    assert errors[gaps[:, 3], 3].std() < 0.85 * truth[gaps[:, 3], 3].std()
    # Both the draws and synthetic rows have the underlying values' spread and correlations.
    for rows in (
        np.vstack([draw.iloc[:, :6] for draw in draws]),
        np.array(model.sample(4000).iloc[:, :6]),
    ):
        logs, true = (np.hstack([np.log(t[:, :4]), t[:, 4:]]) for t in (rows, truth))
        assert_allclose(np.quantile(logs, 0.1, 0), np.quantile(true, 0.1, 0), atol=0.3)
        assert_allclose(np.corrcoef(logs.T), np.corrcoef(true.T), atol=0.15)


def test_the_report_promises_nothing_for_gaps_beyond_limits(assay):
    _, _, gaps, model = assay
    assert_allclose(model.report_["limit"], [0.3, 0.4, 0.5, 0.8, 1, np.nan])
    assert_allclose(model.report_["beyond"], [1, 1, 1, 1, 1, 0])
    assert_allclose(model.report_["missing"], gaps.mean(axis=0))
    assert model.report_["coverage"].isna().tolist() == [True] * 5 + [False]


def test_a_model_of_a_plain_table_can_be_told_the_limits_of_new_rows(rng):
    truth = correlated(rng, 800, 4)
    data = np.where(truth < -0.5, np.nan, truth)[400:]
    model, table = quick(truth[:400]), pt.measured(data, below=-0.5)
    assert model.impute(table)[np.isnan(data)].max() < -0.5
    held = coverage(model.impute_interval(table), truth[400:], np.isnan(data))
    assert held == pytest.approx(0.9, abs=0.05)


def test_with_errors_the_fit_is_of_the_underlying_values(rng):
    truth, errors = correlated(rng, 600, 4, 0.3), rng.choice([0.1, 2], (600, 4))
    data = pt.hide_at_random(rng.normal(truth, errors), 0.25, random_state=0)
    table, gaps = pt.measured(data, errors=errors), np.isnan(data)
    model = quick(table)
    assert_allclose(model.sample(4000).std(axis=0), truth.std(axis=0), rtol=0.12)
    filled = model.impute(table)
    assert_array_equal(filled[~gaps], data[~gaps])
    assert np.std((filled - truth)[gaps]) < 0.8 * np.std((quick(data).impute(data) - truth)[gaps])
    assert coverage(model.impute_interval(table), truth, gaps) == pytest.approx(0.9, abs=0.05)
    scores = (model.sample_imputations(table, 3) - filled)[:, gaps] / model.impute_std(table)[gaps]
    assert scores.std() == pytest.approx(1, abs=0.1)


def test_values_that_are_positive_only_above_the_limit_are_not_kept_positive(rng):
    truth = correlated(rng, 300, 3)
    data = np.where(truth < [0.01, -9, -9], np.nan, truth)
    table, gaps = pt.measured(data, below=0.01), np.isnan(data)
    assert quick(table).impute(table)[gaps].mean() == pytest.approx(truth[gaps].mean(), rel=0.35)


@pytest.mark.parametrize(
    "rows",
    [
        [[1.0], [np.nan], [3.0]],
        [[1.0, np.nan], [np.nan, 2.0]],
        [[0.5, 2, 7], [np.nan, 2, 7], [0.5, np.nan, 7]],
    ],
)
def test_the_smallest_tables_get_answers_within_their_limits(rows):
    table, gaps = pt.measured(rows, below=0.5), np.isnan(rows)
    model = quick(table)
    for answer in (
        model.impute(table),
        *model.impute_interval(table),
        *model.sample_imputations(table),
    ):
        assert ((answer[gaps] > 0) & (answer[gaps] <= 0.5)).all()
    assert np.isfinite(model.impute_std(table)).all()


def test_a_dask_table_is_answered_lazily(assay):
    dask_array = pytest.importorskip("dask.array")
    data = assay[0].table.iloc[:150, :3].to_numpy()
    lazy, held = (pt.measured(X, below=0.5) for X in (dask_array.from_array(data, (50, 3)), data))
    model = quick(lazy)
    assert_allclose(model.impute(lazy).compute(), model.impute(held))


def found_limits(data):
    return examine(Readings(data))[-1]


def test_limits_are_found_unaided_and_used_for_new_rows(rng, tmp_path):
    truth = correlated(rng, 3400, 6)
    truth[:, :2] = np.exp(truth[:, :2])
    is_beyond = (truth < [0.4, 0.5, -0.7, -9, -9, -9]) | (truth > [99, 99, 9, 0.8, 9, 9])
    is_lost = rng.random(truth.shape) < [0, 0, 0.2, 0, 0.2, 0]
    data, gaps = np.where(is_beyond | is_lost, np.nan, truth), (is_beyond | is_lost)[400:]
    quick(data[:400]).save(tmp_path / "model")
    model, data, truth = pt.load(tmp_path / "model"), data[400:], truth[400:]
    assert_allclose(model.report_["limit"], [0.4, 0.5, -0.7, 0.8, np.nan, np.nan], atol=0.04)
    beyond = is_beyond[:400].sum(axis=0) / (is_beyond | is_lost)[:400].sum(axis=0).clip(1)
    assert_allclose(model.report_["beyond"], beyond, atol=0.12)
    assert coverage(model.impute_interval(data), truth, gaps) == pytest.approx(0.9, abs=0.05)
    filled, draws = model.impute(data), model.sample_imputations(data, 4)
    # The third column has gaps of both sorts, which the rest of the row tells apart.
    assert np.sqrt(np.mean((filled - truth)[gaps[:, 2], 2] ** 2)) < 0.65
    assert np.mean(draws[..., 2] < -0.7) == pytest.approx(is_beyond[:, 2].mean(), abs=0.04)
    assert 0 < draws[:, gaps[:, 0], 0].min() < np.quantile(draws[:, gaps[:, 0], 0], 0.97) < 0.44


@pytest.mark.parametrize("shape", [lambda x: x, np.exp, stats.norm.cdf, lambda x: x.clip(0)])
def test_no_limit_is_found_in_gaps_that_follow_another_column(rng, shape):
    """The gaps lie in rows with low values, and some of these columns end abruptly by nature."""
    truth = correlated(rng, 400, 5)
    data = np.where(rng.logistic(size=(400, 5)) > 1.5 + 2 * truth[:, :1], np.nan, shape(truth))
    data[:, 0] = truth[:, 0]
    assert not found_limits(data).is_found.any()


def test_one_column_with_a_limit_is_found_among_many_with_gross_errors(rng):
    truth = correlated(rng, 400, 12)
    data = pt.hide_at_random(truth + 12 * (rng.random(truth.shape) < 0.01), 0.1, random_state=0)
    data[:, 0] = np.where(truth[:, 0] < -0.7, np.nan, truth[:, 0])
    data[np.flatnonzero(truth[:, 0] > 0)[:5], 0] = -12
    limits = found_limits(data)
    assert limits.is_found.tolist() == [True] + [False] * 11
    assert limits.below[0] == pytest.approx(-0.7, abs=0.05)
    assert limits.lost[0] < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_a_weakly_predicted_column_with_a_limit_loses_cells_as_the_others_do(seed):
    truth = correlated(np.random.default_rng(seed), 200, 5, 0.8)
    data = pt.hide_at_random(truth, 0.15, random_state=seed)
    data[truth[:, 0] < -0.3, 0] = np.nan
    assert found_limits(data).lost == pytest.approx([0.15, 0, 0, 0, 0], abs=0.07)


def test_draws_of_whole_numbers_lie_strictly_beyond_their_limits(rng):
    amounts = np.exp(correlated(rng, 200, 4)) * [2, 10, 10, 10]
    below, above = np.array([1, 5, np.inf, np.inf]), np.array([-np.inf, -np.inf, 20, -np.inf])
    gaps = (amounts < [1, 5, 0, 0]) | (amounts > [np.inf, np.inf, 20, np.inf])
    table = pt.measured(np.where(gaps, np.nan, amounts.round()), below=below, above=above)
    imputer = quick(table)
    draws = np.array(imputer.sample_imputations(table, 5))
    assert ((above < draws) & (draws < below))[:, gaps].all()
    assert not (draws[..., 1:] % 1).any()
    assert draws[:, gaps[:, 0], 0].mean() == pytest.approx(amounts[gaps[:, 0], 0].mean(), abs=0.15)
    assert imputer.report_["beyond"].tolist() == [1, 1, 1, 0]


def test_a_limit_that_hides_most_of_a_skewed_column_leaves_its_tail_room():
    rng = np.random.default_rng(0)
    truth = np.exp(rng.normal(size=(300, 1)) + 0.5 * rng.normal(size=(300, 3)))
    gaps = (truth > np.quantile(truth[:, 0], 0.4)) & (np.arange(3) == 0)
    told = pt.measured(np.where(gaps, np.nan, truth), above=np.quantile(truth[:, 0], 0.4))
    low, high = pt.Imputer(effort=0.1, random_state=0).fit(told).impute_interval(told)
    assert ((low <= truth) & (truth <= high))[gaps].mean() > 0.8
