"""Counts, ratings and mixed frames, through the linear models."""

import pickle

import dask.array as da
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppca_tfp as pt

MODELS = pt.PPCA, pt.BayesianPCA, pt.FactorAnalysis
COUNTS = {"visits": "poisson", "smokes": "bernoulli"}


def mixed_frame(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, np.pi, 9)[:-1]
    z = rng.normal(size=(n_rows, 2))
    y = 0.8 * z @ [np.cos(angles), np.sin(angles)] + 0.6 * rng.normal(size=(n_rows, 8))
    return pd.DataFrame(
        {
            "height": 170 + 10 * y[:, 0],
            "colour": np.where(y[:, 1] > 0.5, "red", np.where(y[:, 5] > 0, "blue", "green")),
            "grade": pd.cut(y[:, 2], [-9, -1, 0, 0.5, 9]),
            "visits": rng.poisson(np.exp(1 + y[:, 3])),
            "smokes": pd.array(y[:, 4] > 0.5, "boolean"),
            "income": 1e-3 * y[:, 6],
            "weight": y[:, 7],
        },
        index=np.arange(n_rows) + 100,
    )


def with_gaps(frame, seed=1):
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < 0.2)


@pytest.fixture(scope="module")
def shown():
    return with_gaps(mixed_frame(800))


@pytest.fixture(scope="module")
def model(shown):
    return pt.FactorAnalysis(2, likelihood=COUNTS, random_state=0).fit(shown)


@pytest.mark.parametrize("estimator", MODELS)
def test_held_out_probabilities_and_intervals_are_honest(estimator, shown):
    fitted = estimator(likelihood=COUNTS, random_state=0).fit(shown)
    assert fitted.n_components_ in (2, 3)
    truth = mixed_frame(3000, seed=5)
    rows = with_gaps(truth)
    for name, shares in fitted.impute_proba(rows).items():
        gaps = rows[name].isna().to_numpy()
        places = pd.Index(map(str, shares.columns)).get_indexer(
            truth[name].astype(int if name == "smokes" else object).astype(str)
        )[gaps]
        chances = shares.to_numpy()[gaps]
        assert (chances.argmax(1) == places).mean() == pytest.approx(
            chances.max(1).mean(), abs=0.06
        )
        entropy = stats.entropy(np.bincount(places))
        assert -np.log(chances[np.arange(len(places)), places]).mean() < entropy - 0.05
    low, high = fitted.impute_interval(rows)
    for name, most in ("height", 0.94), ("visits", 0.98):
        is_held = truth[name].between(low[name], high[name])[rows[name].isna()]
        assert 0.86 < is_held.mean() < most
    gaps = rows["visits"].isna()
    fills = fitted.impute(rows)["visits"][gaps]
    assert fills.mean() == pytest.approx(truth["visits"][gaps].mean(), rel=0.15)


def test_answers_are_in_each_columns_own_terms(model, shown):
    filled, drawn = model.impute(shown), model.sample_imputations(shown, 2)[1]
    for table in filled, drawn:
        assert table.dtypes.equals(shown.dtypes)
        assert table.notna().all(axis=None)
        pd.testing.assert_frame_equal(table.mask(shown.isna()), shown)
    assert (drawn["visits"] % 1 == 0).all()
    assert (filled["colour"] == model.impute_proba(shown)["colour"].idxmax(axis=1)).all()
    std, (low, high) = model.impute_std(shown), model.impute_interval(shown)
    assert ((std > 0) == shown.isna()).all(axis=None)
    assert (low["grade"] <= high["grade"]).all()
    assert low["colour"].isna().equals(shown["colour"].isna())

    rows, columns = np.nonzero(np.ones((9, 7)))
    fills, stds = model.predict_cells(shown, rows, columns)
    assert stds == pytest.approx(std.to_numpy()[rows, columns])
    assert fills[columns == 1].tolist() == filled["colour"][:9].tolist()
    assert fills[columns == 3] == pytest.approx(filled["visits"][:9].to_numpy())

    at_levels = model.inverse_transform(3 * model.level_positions_.loc["colour"])
    assert at_levels["colour"].tolist() == ["blue", "green", "red"]
    assert len(model.impute(shown[:0])) == 0


def test_draws_follow_the_stated_probabilities(model, shown):
    row = shown.dropna()[:1].assign(colour=np.nan, visits=np.nan)
    (drawn,) = model.sample_imputations(pd.concat([row] * 4000), 1)
    stated = model.impute_proba(row)["colour"].iloc[0]
    assert drawn["colour"].value_counts(normalize=True)[stated.index].tolist() == pytest.approx(
        stated.tolist(), abs=0.03
    )
    assert drawn["visits"].mean() == pytest.approx(model.impute(row)["visits"].item(), rel=0.06)


def test_new_rows_look_like_the_table_and_seldom_look_anomalous(model, shown):
    rows = model.sample(10_000)
    assert rows["grade"].cat.ordered
    shares = [table["colour"].value_counts(normalize=True).sort_index() for table in (rows, shown)]
    assert shares[0].tolist() == pytest.approx(shares[1].tolist(), abs=0.03)
    scores = model.anomaly_score(with_gaps(rows))
    assert 0.07 < np.mean(scores > 1) < 0.13
    assert 0.005 < np.mean(scores > 2) < 0.02
    assert model.anomaly_score(rows[:1].assign(visits=5000))[0] > 5


def test_ratings_give_the_loadings_of_their_underlying_values():
    rng = np.random.default_rng(0)
    loadings = np.array([0.9, 0.8, 0.7, 0.6, 0.5])
    y = rng.normal(size=(3000, 1)) * loadings + rng.normal(size=(3000, 5)) * np.sqrt(
        1 - loadings**2
    )
    X = np.column_stack([np.digitize(y[:, :3], [0, 1]), y[:, 3:] > 0.8])
    fitted = pt.FactorAnalysis(1, likelihood="ordinal").fit(X)
    assert fitted.standardised_loadings_[:, 0] == pytest.approx(loadings, abs=0.05)
    assert fitted.density_.variance == pytest.approx(1, abs=0.03)
    assert fitted.thresholds_[0] == pytest.approx([0, 1], abs=0.06)
    assert fitted.n_parameters_ == 5 + 3 * 2 + 2  # Loadings and thresholds.
    assert (pt.FactorAnalysis(1).fit(X).standardised_loadings_[:, 0] < loadings - 0.05).all()


def test_counts_give_their_subspace_and_overdispersion():
    rng = np.random.default_rng(0)
    loadings = rng.normal(0, 0.6, (15, 2))
    log_rates = rng.normal(size=(400, 2)) @ loadings.T + rng.normal(0, 0.5, (400, 15))
    X = rng.poisson(np.exp(log_rates + np.linspace(0, 11, 15)))
    fitted = pt.PPCA(likelihood="poisson", random_state=0).fit(X)
    assert fitted.n_components_ == 2
    assert fitted.noise_variance_ == pytest.approx(0.25, rel=0.1)
    assert np.linalg.norm(fitted.components_ @ np.linalg.qr(loadings)[0], -2) > 0.99


def test_units_do_not_matter_and_weights_repeat_rows(shown):
    shown, weights = shown[:200], np.arange(200) % 3
    fit = lambda X, **options: pt.PPCA(2, tol=1e-9, random_state=0).fit(X, **options)  # noqa: E731
    weighted = fit(shown, sample_weight=weights)
    other = shown.assign(height=shown["height"] / 1e4)
    repeated = fit(other.iloc[np.repeat(np.arange(200), weights)])
    assert weighted.transform(shown) == pytest.approx(repeated.transform(other), abs=0.01)


def test_limits_and_errors_go_with_continuous_columns(shown):
    cut = shown.assign(weight=shown["weight"].fillna(1).where(lambda cells: cells > -0.5))
    table = pt.measured(cut, below={"weight": -0.5}, errors={"height": 1.0})
    fitted = pt.PPCA(2, likelihood=COUNTS).fit(table)
    filled = fitted.impute(table)
    assert (filled["weight"][cut["weight"].isna()] < -0.5).all()
    assert filled["colour"].notna().all()
    with pytest.raises(ValueError, match="column 'colour' has a limit or an error"):
        fitted.impute(pt.measured(cut, errors=0.1))


@pytest.mark.parametrize("estimator", MODELS)
@pytest.mark.filterwarnings("ignore:Heywood")
def test_rare_constant_and_separable_columns_stay_sane(estimator):
    frame = mixed_frame(150).assign(never=0, same="x", zeros=0, once=0)
    frame["copy"], frame["tall"] = frame["colour"], np.where(frame["height"] > 170, "yes", "no")
    frame.loc[100, ["colour", "once"]] = "mauve", 3
    likelihood = COUNTS | {"never": "bernoulli", "zeros": "poisson", "once": "poisson"}
    fitted = estimator(3, likelihood=likelihood, random_state=0).fit(frame)
    rows = with_gaps(frame)
    filled = fitted.impute(rows)
    assert fitted.converged_
    assert np.isfinite(fitted.score_samples(frame.assign(never=1, zeros=2))).all()
    assert (filled["same"] == "x").all()
    assert (filled["never"] == 0).all()
    assert filled[["zeros", "once"]][1:].max(axis=None) < 0.5
    assert (filled["tall"] == frame["tall"]).mean() > 0.93
    assert len(fitted.loadings_) == len(fitted.underlying_columns_)


def test_an_unseen_level_says_nothing_and_is_kept(model, shown):
    rows = shown[:3].assign(colour=["pink", None, "red"])
    with pytest.warns(UserWarning, match="row 100, column 'colour' holds 'pink', a level that"):
        latent, filled = model.transform(rows), model.impute(rows)
    assert latent[0] == pytest.approx(model.transform(rows.assign(colour=None))[0])
    assert filled["colour"].iloc[0] == "pink"


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("visits", -1, "row 103, column 'visits' holds -1, but 'poisson' needs whole"),
        ("visits", 2.5, "row 103, column 'visits' holds 2.5"),
        ("smokes", 0.5, "row 103, column 'smokes' holds 0.5, a third value"),
        ("height", "n/a", "row 103, column 'height' holds 'n/a', which is not a number"),
    ],
)
def test_a_bad_cell_is_named(model, shown, column, cell, message):
    rows = shown.astype({column: object if isinstance(cell, str) else float})
    rows.loc[103, column] = cell
    for call in pt.PPCA(2, likelihood=COUNTS).fit, model.transform:
        with pytest.raises(ValueError, match=message):
            call(rows)


def test_what_cannot_work_says_so(model, shown):
    refusals = {
        "Column 'id' has 800 different values": lambda: pt.PPCA().fit(
            shown.assign(id=[f"row {n}" for n in range(800)])
        ),
        "levels have no order": lambda: pt.PPCA(likelihood={"colour": "ordinal"}).fit(shown),
        "missing in column 'visits'": lambda: pt.PPCA(likelihood=COUNTS).fit(
            shown.assign(visits=np.nan)
        ),
        "method='vi' cannot fit": lambda: pt.PPCA(method="vi").fit(shown),
        "'student_t' cannot share": lambda: pt.PPCA(likelihood="student_t").fit(shown),
        "partial_fit cannot": lambda: pt.PPCA().partial_fit(shown),
        "distribution needs": model.distribution,
        "to_arviz needs": model.to_arviz,
        "impute_proba needs": lambda: pt.PPCA(1).fit(np.eye(3)).impute_proba(np.eye(3)),
    }
    for message, call in refusals.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_a_saved_model_answers_alike(model, shown, tmp_path):
    model.save(tmp_path / "model.ppca")
    for twin in pt.load(tmp_path / "model.ppca"), pickle.loads(pickle.dumps(model)):
        pd.testing.assert_frame_equal(twin.impute(shown), model.impute(shown))


def test_dask_gives_the_same_fit_and_lazy_answers(shown):
    X = shown[["height", "visits", "smokes", "weight"]][:200].astype(float) + np.eye(4)[2]
    held, spread = (pt.PPCA(1, likelihood=COUNTS, tol=1e-8) for _ in range(2))
    held.fit(X)
    spread.fit(lazy := dd.from_pandas(X, 2))
    assert spread.loadings_ == pytest.approx(held.loadings_, rel=0.01)
    pd.testing.assert_frame_equal(held.impute(lazy).compute(), held.impute(X))
    scores = held.score_samples(da.from_array(X.to_numpy(), (100, 4)))
    assert scores.compute() == pytest.approx(held.score_samples(X))


def test_the_plot_of_loadings_names_each_contrast(model):
    names = [label.get_text() for label in pt.plots.factor_loadings(model).get_yticklabels()]
    plt.close()
    assert {"height", "colour: red vs blue, green", "colour: green vs blue"} <= set(names)


def test_models_of_a_mixed_frame_can_be_compared(shown):
    models = {"counts": pt.PPCA(2, likelihood=COUNTS), "numbers": pt.PPCA(2)}
    table = pt.compare_models(models, shown[:300], n_folds=2, random_state=0)
    assert table["is_lower_bound"].to_dict() == {"counts": False, "numbers": True}
    assert table.index[0] == "counts"


@pytest.mark.parametrize("dtype", ["boolean", object])
def test_the_booleans_of_a_mixed_frame_stay_booleans(dtype):
    rows = with_gaps(mixed_frame(100)).astype({"smokes": dtype})
    fitted = pt.PPCA(1, random_state=0).fit(rows)
    for table in fitted.impute(rows), *fitted.sample_imputations(rows, 1):
        assert table["smokes"].dtype == dtype
        assert set(map(str, table["smokes"])) == {"True", "False"}
