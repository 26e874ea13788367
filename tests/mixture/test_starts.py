import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import ppca_tfp as pt
from ppca_tfp.mixture.whitening import whitened_scores


@pytest.mark.parametrize("hidden", [0, 0.1])
@pytest.mark.parametrize("n_clusters", [4, "auto"])
def test_groups_that_differ_in_shape_are_found_under_a_size_factor(n_clusters, hidden, rng):
    labels = np.arange(300) % 4
    shapes = 5 * np.linalg.qr(np.c_[np.ones(6), rng.normal(size=(6, 4))])[0][:, 1:].T
    data = rng.normal(0, 30, (300, 1)) + shapes[labels] + rng.normal(0, 0.7, (300, 6))
    data = pt.hide_at_random(data, hidden, random_state=0)
    for seed in range(3):
        found = pt.GaussianMixture(n_clusters, random_state=seed).fit_predict(data)
        assert adjusted_rand_score(labels, found) > 0.9


@pytest.mark.parametrize("shape", [(300, 30), (80, 200)])
def test_whitening_keeps_the_axes_above_the_noise_at_unit_variance(shape, rng):
    latent = rng.normal(size=(shape[0], 3)) * [50, 5, 2]
    scores = whitened_scores(latent @ rng.normal(size=(3, shape[1])) + rng.normal(size=shape), rng)
    assert_allclose(np.cov(scores.T, bias=True), np.eye(3), atol=1e-3)
