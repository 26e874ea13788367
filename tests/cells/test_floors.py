"""Censored amounts stay above 0, though a Gaussian fitted to them would not."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ppca_tfp as pt
from tests.cells.test_measured import SIZES, build

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RNG = np.random.default_rng(0)
LOGS = 0.7 * RNG.normal(size=(300, 1)) + 0.5 * RNG.normal(size=(300, 5))
TRUTH = np.exp(LOGS)
LIMITS = np.quantile(TRUTH, 0.3, axis=0)
GAPS = TRUTH < LIMITS
AMOUNTS = np.where(GAPS, np.nan, TRUTH)
FRAME = pd.DataFrame(AMOUNTS, columns=list("abcde"))
BY_NAME = dict(zip(FRAME, LIMITS, strict=True))
CELLS = pt.measured(AMOUNTS, below=LIMITS)


def answers(model, cells):
    """Return the fills, the ends of the intervals and two draws, (5, N, 5)."""
    tables = [model.impute(cells), *model.impute_interval(cells)]
    tables += list(model.sample_imputations(cells, 2, random_state=0))
    return np.array([pd.DataFrame(table).iloc[:, :5].to_numpy(float) for table in tables])


def fitted_answers(cells):
    return answers(pt.PPCA(1, random_state=0).fit(cells), cells)


def check_floored(make, table, below):
    cells, told = pt.measured(table, below), pt.measured(table, below, dict.fromkeys(below, 0))
    found = answers(make().fit(cells), cells)
    assert (found[:, GAPS] >= 0).all()
    assert (found <= LIMITS + 1e-9)[:, GAPS].all()
    assert_allclose(found, answers(make().fit(told), told))
    assert np.sqrt(np.mean((found[0] - TRUTH)[GAPS] ** 2)) < 0.2


@pytest.mark.parametrize("name", SIZES)
def test_censored_amounts_lie_between_0_and_their_limits(name):
    check_floored(lambda: build(name), FRAME, BY_NAME)


@pytest.mark.parametrize(
    ("model", "arguments", "extra"),
    [
        (pt.PPCA, {"covariates": "x"}, LOGS[:, 0] + RNG.normal(size=300)),
        (pt.PPCA, {"covariates": "x"}, np.where(LOGS[:, 0] > 0, "high", "low")),
        (pt.PPCA, {}, pd.Categorical(np.where(LOGS[:, 0] > 0, "high", "low"))),
        (pt.PPCA, {"likelihood": "student_t"}, LOGS[:, 0]),
        (pt.DynamicPPCA, {"time": "x"}, pd.date_range("2020", periods=300)),
    ],
    ids=["covariate", "batch", "category", "student_t", "dates"],
)
def test_other_columns_leave_the_floors_in_place(model, arguments, extra):
    check_floored(lambda: model(1, random_state=0, **arguments), FRAME.assign(x=extra), BY_NAME)


def test_a_tail_is_stopped_even_if_the_limit_is_two_deviations_from_0():
    cells = pt.measured(AMOUNTS + 1.5, below=LIMITS + 1.5)
    low, _ = pt.PPCA(1).fit(cells).impute_interval(cells, 0.9999)
    assert low.min() >= 0


def test_the_floors_are_remembered_until_the_next_fit(tmp_path):
    model = pt.PPCA(1, random_state=0).fit(X=CELLS)
    model.save(tmp_path / "model")
    unseen = pt.measured(np.full((1, 5), np.nan), below=LIMITS)
    for each in model, pt.load(tmp_path / "model"):
        assert answers(each, unseen).min() >= 0
        assert_array_equal(each.impute(X=CELLS), model.impute(CELLS))
    with pytest.raises(ValueError, match="has 4 features"):
        model.impute(pt.measured(AMOUNTS[:, :4], below=LIMITS[:4]))
    assert model.fit(pt.measured(AMOUNTS, LIMITS, -np.inf)).impute(unseen).min() < 0


def test_a_column_first_censored_in_new_rows_has_a_floor():
    table = np.column_stack([TRUTH[:, 0], AMOUNTS[:, 1:]])
    model = pt.PPCA(1).fit(pt.measured(table, below=np.where(np.isnan(table), LIMITS, np.nan)))
    assert answers(model, CELLS).min() >= 0


def test_a_stated_lower_limit_prevails():
    least = fitted_answers(pt.measured(FRAME, LIMITS, {"a": -np.inf, "b": -0.1})).min(axis=(0, 1))
    assert least[0] < -0.1 <= least[1] < 0 <= least[2:].min()
    assert pt.PPCA(1).fit(CELLS).impute(pt.measured(AMOUNTS, LIMITS, -np.inf)).min() < 0


@pytest.mark.parametrize(
    ("values", "limits"),
    [
        (np.log(AMOUNTS * [2, 1, 1, 1, 1]), np.log(LIMITS * [2, 1, 1, 1, 1])),
        (np.where(np.arange(300)[:, None] == 0, -0.2, AMOUNTS), LIMITS),
        (AMOUNTS + 1e6, LIMITS + 1e6),
    ],
    ids=["logarithms", "negative values", "far from 0"],
)
def test_other_tables_have_no_floors(values, limits):
    found, free = (fitted_answers(pt.measured(values, limits, above)) for above in (None, -np.inf))
    assert_array_equal(found, free)


def test_logarithms_from_a_file_have_no_floors_and_remove_none(tmp_path):
    scales = np.array([2, 1, 1, 1, 1])
    text = (
        (FRAME * scales)
        .astype(object)
        .mask(GAPS, np.char.add("<", (LIMITS * scales + 0 * TRUTH).astype(str)))
    )
    text.to_csv(tmp_path / "table.csv", index=False)
    least = fitted_answers(pt.read_table(tmp_path / "table.csv", log="a,b")).min(axis=(0, 1))
    assert least[:2].max() < 0 <= least[2:].min()


@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize("form", ["memory map", "Dask array", "Dask frame"])
def test_tables_out_of_memory_have_the_same_floors(form, is_free, tmp_path):
    def stored(cells, name):
        if form == "memory map":
            np.save(tmp_path / name, cells)
            return np.load(tmp_path / f"{name}.npy", mmap_mode="r")
        if form == "Dask array":
            return da.from_array(cells, (100, 5))
        return dd.from_pandas(pd.DataFrame(cells, columns=FRAME.columns), 3)

    above = np.where(GAPS & [is_free, False, False, False, False], -np.inf, np.nan)
    cells = pt.measured(stored(AMOUNTS, "x"), LIMITS, stored(above, "above") if is_free else None)
    filled = np.asarray(pt.PPCA(1, random_state=0).fit(cells).impute(cells))
    assert (filled.min(axis=0) < 0).tolist() == [is_free, False, False, False, False]
    assert_allclose(filled, fitted_answers(pt.measured(AMOUNTS, LIMITS, above))[0], atol=0.02)


def test_the_dimension_is_chosen_with_the_floors():
    found = pt.select_n_components(CELLS, random_state=0)
    assert found.scores[1] == pytest.approx(-pt.PPCA(1).fit(CELLS).bic(CELLS) / 2, abs=1)
