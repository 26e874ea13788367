"""Kinds of input on which similar libraries have failed their users."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import ppca_tfp as pt
from tests.contract.cases import (
    IN_TIME,
    answers,
    assert_finite,
    assert_same_answers,
    complete_table,
    fit,
    fitted,
    make,
    models,
    table_with_gaps,
)

# On a degenerate table a model may warn, so long as its answers are finite.
may_warn = pytest.mark.filterwarnings("ignore::UserWarning")


@models()
def test_an_empty_row_is_accepted_in_fit(name):
    data = table_with_gaps()
    data[4] = np.nan
    assert_finite(fit(name, data), data)


@models("score_samples", "impute", "sample", without=IN_TIME)
def test_an_empty_row_gets_the_prior(name):
    model, empty = fitted(name), np.full((1, 5), np.nan)
    assert model.score_samples(empty) == pytest.approx(0, abs=1e-12)
    mean = model.sample(50_000, random_state=0).mean(axis=0)
    assert_allclose(model.impute(empty)[0], mean, atol=0.06)


@models("posterior")
def test_the_posterior_of_an_empty_row_is_the_prior(name):
    model = fitted(name)
    (mean,), (covariance,) = model.posterior(np.full((1, 5), np.nan))
    prior = np.zeros(len(mean)), np.eye(len(mean))
    if hasattr(model, "nodes_"):
        prior = model.nodes_.mean(axis=0), np.cov(model.nodes_.T, bias=True)
    elif name == "GaussianMixture":  # Its latent variable is the cluster, as a one-hot vector.
        prior = model.weights_, np.diag(model.weights_) - np.outer(model.weights_, model.weights_)
    assert_allclose(mean, prior[0], atol=1e-12)
    assert_allclose(covariance, prior[1], atol=1e-12)


@models()
def test_an_empty_column_is_named(name):
    frame = pd.DataFrame(table_with_gaps(), columns=list("abcde")).assign(depth=np.nan)
    with pytest.raises(ValueError, match="'depth'"):
        fit(name, frame)


@models()
@may_warn
@pytest.mark.parametrize("scale", [False, True])
def test_constant_and_barely_observed_columns(name, scale):
    data = np.column_stack([table_with_gaps(), np.full(120, 0.1), np.full(120, np.nan)])
    data[::3, 5], data[7, 6] = np.nan, 2.5
    model = fit(name, data, **({"scale": scale} if "scale" in make(name).get_params() else {}))
    assert_finite(model, data)
    if hasattr(model, "impute"):
        assert_allclose(model.impute(data)[:, 5], 0.1, rtol=1e-9)


@models()
@may_warn
@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("kind", ["twin columns", "triplet rows", "exact rank 2"])
def test_degenerate_tables_give_finite_answers(name, kind, gaps):
    data = complete_table(60)
    if kind == "twin columns":
        data[:, 1] = data[:, 0]
    elif kind == "triplet rows":
        data[1:3] = data[0]
    else:
        data = pt.make_low_rank(60, 5, 2, noise_variance=0, random_state=0).data
    data = pt.hide_at_random(data, gaps, random_state=0)
    assert_finite(fit(name, data), data)


@models()
@may_warn
def test_five_wide_rows_with_default_arguments(name, rng):
    data = rng.normal(size=(5, 100))
    assert_finite(getattr(pt, name)().fit(data, [0, 1, 0, 1, 0]), data)


@models("score_samples", taking="n_components")
@may_warn
def test_as_many_components_as_a_small_table_allows(name, rng):
    data = pt.hide_at_random(rng.normal(size=(12, 12)), 0.2, random_state=0)
    assert_finite(fit(name, data, n_components=11), data)


@models()
@pytest.mark.parametrize("n_rows", [0, 1])
def test_too_few_rows_are_refused(name, n_rows):
    with pytest.raises(ValueError, match="at least"):
        fit(name, complete_table()[:n_rows])


@models(taking="n_components")
def test_too_many_components_are_refused_with_the_range(name):
    with pytest.raises(ValueError, match=r"n_components.* from \d+ to \d+"):
        fit(name, table_with_gaps(), n_components=500)


@models(taking="n_clusters")
def test_too_many_clusters_are_refused_with_the_range(name):
    with pytest.raises(ValueError, match=r"n_clusters.* from \d+ to \d+"):
        fit(name, table_with_gaps(), n_clusters=500)


@models("impute", without=["Autoencoder"])
@pytest.mark.parametrize(("factor", "offset"), [(1e-8, 0), (1e8, 0), (1, 1e9)])
def test_a_change_of_units_changes_nothing_else(name, factor, offset):
    data = table_with_gaps()
    reference = fitted(name).impute(data)
    moved = data * factor + offset
    assert_allclose(
        (fit(name, moved).impute(moved) - offset) / factor, reference, atol=1e-5 * reference.std()
    )


@models(taking="scale", without=["Autoencoder"])
def test_scale_removes_the_units_of_each_column(name):
    data, units = table_with_gaps(), np.array([4096, 1, 1 / 64, 1, 1 / 1024])
    plain = answers(fit(name, data, scale=True), data)
    scaled = answers(fit(name, data * units, scale=True), data * units)
    for call in scaled.keys() & {"impute", "impute_std"}:
        scaled[call] /= units
    if "score_samples" in scaled:
        scaled["score_samples"] += ~np.isnan(data) @ np.log(units)
    assert_same_answers(scaled, plain, 1e-5)


@models()
@may_warn
def test_every_numeric_type_gives_the_float64_result(name):
    whole = np.round(4 * complete_table(60))
    whole[:, 4] = whole[:, 4] > 8
    gappy = pt.hide_at_random(whole, 0.1, random_state=0)
    # The Imputer takes booleans for categories, and fills them with True or False.
    flag = "Int8" if name == "Imputer" else "boolean"
    nullable = pd.DataFrame(gappy).astype({0: "Int64", 1: "Float32", 2: object, 4: flag})
    masked = np.ma.masked_equal(np.nan_to_num(gappy, nan=-999).astype(int), -999)
    wanted = answers(fit(name, gappy), gappy)
    for table in gappy.astype(np.float32), np.asfortranarray(gappy), nullable, masked:
        assert_same_answers(answers(fit(name, table), gappy), wanted, 1e-7)


@models()
@pytest.mark.parametrize("cell", [np.inf, "n/a"])
def test_a_bad_cell_is_named(name, cell):
    frame = pd.DataFrame(complete_table(), columns=list("abcde"), index=range(100, 220))
    model = fitted(name)
    frame = frame.astype({"c": object}) if isinstance(cell, str) else frame
    frame.loc[107, "c"] = cell
    for call in lambda: fit(name, frame), lambda: answers(model, frame):
        with pytest.raises(ValueError, match="row 107, column 'c'"):
            call()


@models()
def test_reordered_or_renamed_columns_are_named(name):
    frame = pd.DataFrame(complete_table(40), columns=list("abcde"))
    model = fit(name, frame)
    with pytest.raises(ValueError, match="order: 'b', 'a'"):
        answers(model, frame[list("bacde")])
    with pytest.raises(ValueError, match=r"'z'.*'a'"):
        answers(model, frame.rename(columns={"a": "z"}))


@models(taking="tol", without=["MDS"])
def test_running_out_of_steps_is_reported(name):
    data = table_with_gaps()
    with pytest.warns(ConvergenceWarning) as caught:
        model = make(name, max_iter=1, tol=0).fit(data)
    assert caught.pop(ConvergenceWarning).filename == __file__
    assert not model.converged_
    assert_finite(model, data)
