import numpy as np
import pandas as pd
import pytest
from scipy.linalg import subspace_angles
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning

import ppca_tfp as pt


def rebuild(model, rows):
    return model.inverse_transform(model.transform(rows))


def curve(n_rows, rng):
    angle = rng.uniform(-2, 2, (n_rows, 1))
    return np.sin(angle * np.linspace(0.5, 2, 8) + np.arange(8)) + rng.normal(0, 0.02, (n_rows, 8))


@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (1e-8, 0), (1, 1e9)])
def test_a_linear_network_finds_the_principal_subspace(factor, offset, rng):
    data = rng.normal(size=(400, 8)) * [9, 4, 2, 1, 1, 1, 0.5, 0.1]
    data = data @ np.linalg.qr(rng.normal(size=(8, 8)))[0]
    model = pt.Autoencoder(3, hidden_layer_sizes=(), random_state=0).fit(data * factor + offset)
    directions = model.inverse_transform(np.eye(3)) - model.inverse_transform(np.zeros((1, 3)))
    assert np.degrees(subspace_angles(directions.T, PCA(3).fit(data).components_.T)).max() < 1


@pytest.mark.parametrize("activation", ["elu", "relu", "tanh"])
def test_the_loss_is_the_error_on_observed_cells_alone(activation, rng):
    data = pt.hide_at_random(curve(100, rng), 0.3, random_state=0)
    model = pt.Autoencoder(activation=activation, validation_fraction=0, max_iter=3, random_state=0)
    with pytest.warns(ConvergenceWarning):
        model.fit(data)
    error = np.nanmean((rebuild(model, data) - data) ** 2) / np.nanvar(data, axis=0).mean()
    assert -model.history_.max() == pytest.approx(error, rel=1e-4)


def test_a_deep_network_follows_a_curve_through_gaps(rng):
    old, new = curve(600, rng), curve(200, rng)
    model = pt.Autoencoder(1, random_state=0).fit(pt.hide_at_random(old, 0.15, random_state=0))
    assert model.converged_
    linear_error = np.mean((rebuild(PCA(1).fit(old), new) - new) ** 2)
    assert np.mean((rebuild(model, new) - new) ** 2) < 0.1 * linear_error
    gappy = pt.hide_at_random(new, 0.15, random_state=1)
    assert np.mean((model.impute(gappy) - new)[np.isnan(gappy)] ** 2) < 0.1 * linear_error


@pytest.mark.parametrize("rank", [2, 8])
def test_digits_are_rebuilt_better_than_by_pca(rank, real_data, rng):
    data = rng.permutation(pd.read_csv(real_data("mnist_5k.csv.gz")).to_numpy(float)[:, :-1])
    old, new = data[:4000], data[4000:]
    deep, linear = (
        np.mean((rebuild(model.fit(old), new) - new) ** 2)
        for model in (pt.Autoencoder(rank, random_state=0), pt.PCA(rank))
    )
    assert deep < 0.85 * linear


def test_divergence_is_reported_and_leaves_finite_weights(rng):
    data = curve(50, rng)
    with pytest.warns(ConvergenceWarning):
        model = pt.Autoencoder(learning_rate=1e20, random_state=0).fit(data)
    assert np.isfinite(rebuild(model, data)).all()


@pytest.mark.parametrize(
    "bad",
    [{"hidden_layer_sizes": 5}, {"hidden_layer_sizes": (10**6,) * 2}, {"validation_fraction": 1}],
)
def test_bad_arguments_are_named(bad, rng):
    with pytest.raises(ValueError, match=next(iter(bad))):
        pt.Autoencoder(**bad).fit(curve(20, rng))
