import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import ppca_tfp as pt
from tests.contract.cases import (
    answers,
    assert_finite,
    assert_same_answers,
    complete_table,
    fit,
    make,
    models,
    table_with_gaps,
)
from tests.scale.test_memory_maps import BY_BLOCKS

STREAMING = pytest.mark.parametrize("name", [name for name in BY_BLOCKS if name != "GTM"])


def per_cell(model, X):
    return model.score_samples(X).sum() / np.isfinite(X).sum()


@STREAMING
@pytest.mark.parametrize("scale", [False, True])
def test_a_stream_of_batches_comes_close_to_one_fit(name, scale, tmp_path):
    data = pt.hide_at_random(complete_table(6000), 0.2, random_state=0)
    whole = per_cell(fit(name, data, scale=scale), data)
    model = make(name, scale=scale).partial_fit(data[:60])
    first = per_cell(model, data)
    for number, batch in enumerate(np.array_split(data[60:], 40)):
        model.partial_fit(batch)
        if number == 20:
            model.save(tmp_path / "model")
            model = pt.load(tmp_path / "model")
    # The first batch settles the units, which a fit to the whole table need not share.
    assert per_cell(model, data) > whole - (0.03 if scale else 0.003)
    assert scale or first < whole - 0.01


@STREAMING
def test_later_batches_may_be_tiny_empty_or_lack_a_column(name):
    data = table_with_gaps()
    model = fit(name, data)
    before = per_cell(model, data)
    for batch in data[:1], data[:0], np.full((2, 5), np.nan), data[:9] * [np.nan, 1, 1, 1, 1]:
        model.partial_fit(batch)
    assert_finite(model, data)
    assert per_cell(model, data) == pytest.approx(before, abs=0.03)


@pytest.mark.parametrize("name", BY_BLOCKS)
def test_a_saved_fit_carries_on_with_warm_start(name, tmp_path):
    data = pt.hide_at_random(complete_table(400), 0.35, random_state=0)
    with pytest.warns(ConvergenceWarning):
        fit(name, data, max_iter=2, tol=0).save(tmp_path / "model")
    model = pt.load(tmp_path / "model")
    stopped_at = model.history_
    model.set_params(warm_start=True, max_iter=None, tol=None, random_state=7).fit(data)
    assert model.converged_
    assert model.history_[0] >= stopped_at[-1] - 1e-3 * abs(stopped_at[-1])
    lead = model.history_[-1] - fit(name, data).history_[-1]
    # PCA's least squares has many optima when rows have so few cells, and may find a better one.
    assert -0.02 < lead < (np.inf if name == "PCA" else 0.02)
    finished = model.history_
    assert_allclose(model.fit(data).history_[0], finished[-1], atol=1e-3)


@models(taking="warm_start")
def test_warm_start_refuses_other_columns_or_sizes(name):
    frame = pd.DataFrame(table_with_gaps(), columns=list("abcde"))
    model = fit(name, frame, warm_start=True)
    with pytest.raises(ValueError, match="another order"):
        model.fit(frame[list("bacde")])
    with pytest.raises(ValueError, match="expecting 5"):
        model.fit(frame.to_numpy()[:, :4])
    for size in {"n_components", "n_clusters"} & model.get_params().keys():
        with pytest.raises(ValueError, match="warm_start needs"):
            model.set_params(**{size: 3}).fit(frame)


def test_a_column_that_starts_constant_gets_its_unit_later():
    data = complete_table(3000) * [1, 1, 1, 1, 1e4]
    data[:50, 4] = 0
    model = fit("PPCA", data[:50], scale=True)
    for batch in np.array_split(data[50:], 20):
        model.partial_fit(batch)
    assert per_cell(model, data[50:]) > per_cell(fit("PPCA", data, scale=True), data[50:]) - 0.03


@models("partial_fit")
def test_a_batch_of_observed_cells_teaches_what_its_dense_form_does(name):
    first, batch = np.split(table_with_gaps(), 2)
    known = ~np.isnan(batch)
    cells = pt.observed(*np.nonzero(known), batch[known], shape=batch.shape)
    got, wanted = (answers(fit(name, first).partial_fit(rows), first) for rows in (cells, batch))
    assert_same_answers(got, wanted, 1e-8)
