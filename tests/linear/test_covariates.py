"""`covariates=`, against least squares, dense algebra and simulated truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppca_tfp as pt

COLUMNS = list("uvwxyz")
MODELS = [pt.PPCA, pt.BayesianPCA, pt.FactorAnalysis]


def study(n_rows=300, n_batches=3, seed=0):
    """Return a complete frame, its treatment-coded design (with a 1 first) and the true effects."""
    rng = np.random.default_rng(seed)
    batch, age = np.arange(n_rows) % n_batches, rng.normal(50, 10, n_rows)
    design = np.column_stack([np.ones(n_rows), np.eye(n_batches)[batch, 1:], age])
    effects = rng.normal(size=(n_batches + 1, 6)) * np.append(np.full(n_batches, 3), 0.1)[:, None]
    loadings = np.array([[1, 1, 1, 0.5, 0, 0], [0, 0, 0.5, 1, 1, 1]])
    cells = design @ effects + rng.normal(size=(n_rows, 2)) @ loadings
    frame = pd.DataFrame(cells + 0.3 * rng.normal(size=cells.shape), columns=COLUMNS)
    frame.insert(2, "batch", [f"b{k:02}" for k in batch])
    return frame.assign(age=age), design, effects[1:]


def with_gaps(frame, share=0.25):
    gaps = np.random.default_rng(1).random((len(frame), 6)) < share
    return frame.assign(**frame[COLUMNS].mask(gaps)), gaps


def fitted(X, model=pt.PPCA, weights=None, **arguments):
    return model(2, covariates=["batch", "age"], random_state=0, **arguments).fit(X, None, weights)


def test_a_complete_table_gets_least_squares_and_its_standard_errors():
    X, design, _ = study()
    model = fitted(X)
    slopes, squares = np.linalg.lstsq(design, X[COLUMNS].to_numpy())[:2]
    variances = np.outer(np.linalg.inv(design.T @ design).diagonal(), squares / (300 - 4))
    assert model.effects_.index.tolist() == ["batch[b01]", "batch[b02]", "age"]
    assert model.effects_.columns.tolist() == COLUMNS
    np.testing.assert_allclose(model.effects_, slopes[1:], atol=1e-9)
    np.testing.assert_allclose(model.effects_std_, np.sqrt(variances[1:]), rtol=1e-6)
    residuals = X[COLUMNS].to_numpy() - design @ slopes
    plain = pt.PPCA(2).fit(residuals * np.sqrt(300 / 297))
    np.testing.assert_allclose(model.transform(X), plain.transform(residuals), atol=1e-8)
    np.testing.assert_allclose(model.score_samples(X), plain.score_samples(residuals))
    assert model.n_parameters_ == plain.n_parameters_ + 3 * 6


@pytest.mark.parametrize("model", MODELS)
def test_with_gaps_the_effects_are_generalised_least_squares_at_the_fitted_covariance(model):
    X, design, _ = study()
    X, gaps = with_gaps(X)
    model = fitted(X, model)
    covariance = model.loadings_ @ model.loadings_.T + model.noise_variance_ * np.eye(6)
    information, score = np.zeros((24, 24)), np.zeros(24)
    for c, x, seen in zip(design, X[COLUMNS].fillna(0).to_numpy(), ~gaps, strict=True):
        precision = np.zeros((6, 6))
        precision[np.ix_(seen, seen)] = np.linalg.inv(covariance[np.ix_(seen, seen)])
        information += np.kron(np.outer(c, c), precision)
        score += np.kron(c, precision @ x)
    slopes = np.linalg.solve(information, score).reshape(4, 6)[1:]
    std = np.sqrt(np.linalg.inv(information).diagonal()).reshape(4, 6)[1:]
    assert np.abs((model.effects_.to_numpy() - slopes) / std).max() < 0.03
    np.testing.assert_allclose(model.effects_std_, std, rtol=0.1)


@pytest.mark.parametrize("cause", ["another column", "a limit"])
def test_gaps_that_bias_a_regression_beforehand_do_not_bias_the_effects(cause):
    X, design, effects = study(1500)
    key = X["u" if cause == "another column" else "v"]
    gaps = key < (limit := key.quantile(0.3))
    X["v"] = X["v"].mask(gaps)
    beforehand = np.linalg.lstsq(design[~gaps], X["v"][~gaps])[0][1:]
    model = fitted(X := pt.measured(X, below={"v": limit}) if cause == "a limit" else X)
    std = model.effects_std_["v"].to_numpy()
    assert np.abs((beforehand - effects[:, 1]) / std).max() > 4
    assert np.abs((model.effects_["v"] - effects[:, 1]) / std).max() < 2.5
    if cause == "a limit":
        assert (model.sample_imputations(X, 1)[0]["v"][gaps] <= limit).all()
        assert (model.impute_interval(X)[1]["v"][gaps] <= limit).all()


def test_intervals_and_draws_allow_for_effects_that_rest_on_few_rows():
    full = study(600, n_batches=100)[0]
    X, gaps = with_gaps(full, 0.15)
    model, truth = fitted(X), full[COLUMNS].to_numpy()[gaps]
    low, high, mean, std, *draws = (
        table[COLUMNS].to_numpy()[gaps]
        for table in (
            *model.impute_interval(X),
            model.impute(X),
            model.impute_std(X),
            *model.sample_imputations(X, 30),
        )
    )
    assert 0.86 < np.mean((low <= truth) & (truth <= high)) < 0.94
    np.testing.assert_allclose(high - low, 2 * stats.norm.ppf(0.95) * std)
    assert np.std((draws - mean) / std) == pytest.approx(1, abs=0.05)


def test_an_effect_that_no_cell_shows_is_not_reported_and_widens_its_gaps():
    X = study()[0]
    lacking = X["batch"] == "b01"
    model = fitted(X := X.assign(x=X["x"].mask(lacking | (X.index == 0))))
    assert model.effects_.isna().sum().sum() == 1
    assert np.isnan(model.effects_.loc["batch[b01]", "x"])
    std = model.impute_std(X)["x"]
    assert std[lacking].min() > 2 * std[0]
    with pytest.warns(UserWarning, match="did not see level 'new'"):
        assert model.impute_std(X[:1].assign(batch="new"))["x"][0] > 2 * std[0]


@pytest.mark.parametrize("model", MODELS)
def test_every_call_takes_the_whole_table_and_returns_its_form(model, tmp_path):
    X, _ = with_gaps(study()[0])
    fitted(X, model).save(tmp_path / "model.ppca")
    model = pt.load(tmp_path / "model.ppca")
    filled, adjusted = model.impute(X), model.remove_effects(X)
    pd.testing.assert_frame_equal(filled.mask(X.isna()), X)
    assert filled.notna().all().all()
    assert adjusted.isna().equals(X.isna())
    assert adjusted.groupby("batch")[COLUMNS].mean().std().max() < 0.15
    row = int(X["y"].isna().argmax())
    mean, std = model.predict_cells(X, [row], [5])
    assert (mean[0], std[0]) == pytest.approx((filled["y"][row], model.impute_std(X)["y"][row]))
    assert model.feature_names_in_.tolist() == X.columns.tolist()
    assert model.calibration_.index.tolist() == COLUMNS
    assert np.shape(model.sample(4)) == np.shape(model.inverse_transform(np.ones((4, 2)))) == (4, 6)
    assert np.isfinite([model.bic(X), *model.anomaly_score(X), *model.posterior(X).mean[0]]).all()
    assert model.set_params(warm_start=True).fit(X).n_components_ == 2


def test_arrays_take_positions_and_weights_count_as_repeats():
    X = with_gaps(study()[0])[0].drop(columns="batch").to_numpy()
    weights = 1 + np.arange(300) % 3
    model = pt.PPCA(2, covariates=-1).fit(X, sample_weight=weights)
    repeated = pt.PPCA(2, covariates=[6]).fit(X.repeat(weights, axis=0))
    np.testing.assert_allclose(model.effects_, repeated.effects_, atol=1e-3)
    np.testing.assert_allclose(model.effects_std_, repeated.effects_std_, rtol=1e-2)
    assert model.sample_imputations(X, 2).shape == (2, 300, 7)


def test_heavy_tails_keep_gross_cells_out_of_the_effects():
    X, _, effects = study()
    X.loc[[1, 4, 7], "u"] += 100
    model = fitted(X, likelihood="student_t")
    assert np.abs(fitted(X).effects_["u"] - effects[:, 0]).max() > 2
    assert np.abs(model.effects_["u"] - effects[:, 0]).max() < 0.4
    assert model.outlier_cells(X)["u"][[1, 4, 7]].all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.drop(columns="batch").rename(columns={"u": "id"}), "names column 'batch'"),
        (lambda X: X.assign(age=X["age"].mask(X.index == 3)), "'age' is missing in 1 row"),
        (lambda X: X.assign(batch=[f"id{i}" for i in X.index]), "300 levels"),
        (lambda X: X.assign(sex=["f", "m"] * 150), "'sex' are not"),
        (lambda X: X.assign(u=np.nan), "Every cell is missing in column 'u'"),
    ],
)
def test_bad_covariates_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        fitted(change(study()[0]))


@pytest.mark.parametrize("share", [0, 0.15])
def test_many_small_batches_leave_the_variances_unbiased(share):
    model = fitted(with_gaps(study(450, n_batches=150)[0], share)[0])
    assert model.noise_variance_ == pytest.approx(0.3**2, rel=0.12)
    assert np.square(model.loadings_).sum() == pytest.approx(6.5, rel=0.15)


def test_many_small_batches_add_no_component(rng):
    cells = pt.make_low_rank(60, 40, 2, random_state=0).data + rng.normal(size=(30, 40)).repeat(
        2, 0
    )
    X = pd.DataFrame(cells).rename(columns=str).assign(batch=[f"b{n // 2}" for n in range(60)])
    assert pt.BayesianPCA(covariates="batch").fit(X).n_components_ == 2


def test_old_and_new_rows_of_small_batches_are_not_anomalies():
    X = study(1500, n_batches=50)[0]
    model = fitted(X[:150])
    for rows in X[:150], X[150:]:
        assert 0.05 < np.mean(model.anomaly_score(rows) > 1) < 0.15
