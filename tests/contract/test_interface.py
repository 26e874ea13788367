"""What every model promises, whatever it is."""

import pickle
from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

import ppca_tfp as pt
from tests.contract.cases import (
    IN_TIME,
    answers,
    assert_same_answers,
    complete_table,
    fit,
    fitted,
    make,
    models,
    table_with_gaps,
)

FRAME = pd.DataFrame(table_with_gaps(), [f"row {i}" for i in range(120)], ["<b>depth", *"bcde"])


@cache
def fitted_to_frame(name):
    return fit(name, FRAME)


@models()
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learn_checks_pass(name):
    quick = {"Autoencoder": {"max_iter": 30}, "DynamicPPCA": {"n_components": 1, "tol": 0.1}}.get(
        name
    )
    shuffled = {"check_sample_weight_equivalence_on_dense_data": "It also shuffles the rows."}
    if name in IN_TIME:
        for check in "sample_order", "subset":
            shuffled[f"check_methods_{check}_invariance"] = "An array's rows are in order of time."
    model = make(name, **quick) if quick else getattr(pt, name)()
    check_estimator(model, expected_failed_checks=shuffled)


@models()
def test_fit_is_silent_repeatable_and_leaves_its_input_alone(name, capfd):
    data = table_with_gaps()
    data.flags.writeable = False
    assert_same_answers(answers(fit(name, data), data), answers(fitted(name), data))
    assert capfd.readouterr() == ("", "")


@models()
def test_a_saved_model_gives_identical_answers(name, tmp_path):
    model = fitted_to_frame(name)
    model.save(tmp_path / "model.ppca")
    for copy in pt.load(tmp_path / "model.ppca"), pickle.loads(pickle.dumps(model)):
        assert type(copy) is type(model)
        assert repr(copy) == repr(model)
        assert vars(copy).keys() == vars(model).keys()
        assert_same_answers(answers(copy, FRAME), answers(model, FRAME))
    assert [path.name for path in tmp_path.iterdir()] == ["model.ppca"]


@models()
def test_an_unfitted_model_says_so(name, tmp_path):
    with pytest.raises(NotFittedError):
        answers(make(name), complete_table())
    with pytest.raises(NotFittedError):
        make(name).save(tmp_path / "model.ppca")


@models()
def test_a_failed_fit_keeps_the_earlier_one(name):
    data = table_with_gaps()
    model = deepcopy(fitted(name))
    with pytest.raises(ValueError, match="missing"):
        model.fit(np.column_stack([data, np.full(len(data), np.nan)]), np.arange(len(data)) % 2)
    assert_same_answers(answers(model, data), answers(fitted(name), data))


@models(without=IN_TIME)
def test_a_row_gets_the_same_answer_alone_or_in_a_batch(name):
    rows = pt.hide_at_random(complete_table(130)[-8:], 0.4, random_state=5)
    together = answers(fitted(name), rows)
    alone = [answers(fitted(name), row[None]) for row in rows]
    stacked = {call: np.concatenate([each[call] for each in alone]) for call in together}
    assert_same_answers(stacked, together, 1e-6)


@models("impute")
def test_imputing_fills_every_gap_and_keeps_the_frame(name):
    filled = fitted_to_frame(name).impute(FRAME)
    pd.testing.assert_frame_equal(filled.where(FRAME.notna()), FRAME, check_exact=True)
    error = np.mean((filled.to_numpy() - complete_table()) ** 2)
    assert error < 0.6 * np.mean((FRAME.fillna(FRAME.mean()).to_numpy() - complete_table()) ** 2)


@models("impute_interval")
def test_error_bars_belong_to_the_gaps_alone(name):
    model, gaps = fitted_to_frame(name), FRAME.isna()
    low, high = model.impute_interval(FRAME, level=0.9)
    narrow_low, narrow_high = model.impute_interval(FRAME, level=0.5)
    assert_array_equal(model.impute_std(FRAME) > 0, gaps)
    assert_array_equal((low < narrow_low) & (narrow_low < narrow_high) & (narrow_high < high), gaps)
    for table in low, high, *model.sample_imputations(FRAME, 2, random_state=0):
        pd.testing.assert_frame_equal(table.mask(gaps), FRAME, check_exact=True)
    with pytest.raises(ValueError, match="level"):
        model.impute_interval(FRAME, level=90)


@models("sample_imputations")
def test_draws_have_the_stated_mean_and_spread(name):
    model, rows = fitted(name), table_with_gaps()[:12]
    draws = np.asarray(model.sample_imputations(rows, 1500, random_state=1))
    std, gaps = model.impute_std(rows), np.isnan(rows)
    assert draws.shape == (1500, *rows.shape)
    assert np.abs((draws.mean(axis=0) - model.impute(rows))[gaps] / std[gaps]).max() < 0.15
    assert_allclose(draws.std(axis=0)[gaps], std[gaps], rtol=0.15)


@models("sample", without=IN_TIME)
def test_samples_are_seeded_and_not_grouped(name):
    model = fitted(name)
    samples = np.asarray(model.sample(1000, random_state=0))
    assert samples.shape == (1000, 5)
    assert_array_equal(samples, model.sample(1000, random_state=0))
    assert not np.array_equal(samples, model.sample(1000, random_state=1))
    for half in samples[:500], samples[500:]:
        assert_allclose(half.mean(axis=0), model.impute(np.full((1, 5), np.nan))[0], atol=0.35)
    with pytest.raises(ValueError, match="limit"):
        model.sample(10**12)


@models("distribution")
def test_the_tfp_objects_are_the_fitted_density(name):
    model, rows = fitted(name), complete_table()[:7]
    assert_allclose(model.distribution().log_prob(rows), model.score_samples(rows), rtol=1e-9)
    joint = model.joint_distribution(7)
    draw = joint.sample(seed=[0, 1])
    assert draw.x.shape == rows.shape
    assert np.isfinite(float(joint.log_prob(draw)))


@models("transform")
def test_transform_can_give_a_frame(name):
    result = deepcopy(fitted_to_frame(name)).set_output(transform="pandas").transform(FRAME)
    assert result.index.equals(FRAME.index)
    assert result.columns.is_unique


@models()
def test_a_notebook_shows_a_summary_with_text_as_text(name):
    html = fitted_to_frame(name)._repr_mimebundle_()["text/html"]
    assert name in html
    assert "&lt;b&gt;depth" in html
    assert "<b>depth" not in html


@models()
def test_no_rows_get_no_answers(name):
    wanted = answers(fitted(name), complete_table()[:1])
    for call, answer in answers(fitted(name), np.empty((0, 5))).items():
        assert answer.shape == (0, *wanted[call].shape[1:])
