import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import ppca_tfp as pt


@pytest.mark.parametrize("kind", ["full", "diagonal", "spherical"])
@pytest.mark.parametrize("offset", [0, 1e7])
@pytest.mark.parametrize("last_cell", [1, np.nan])
def test_scores_are_scipys_wherever_the_rows_lie_and_however_late_a_gap(
    rng, kind, offset, last_cell
):
    weights, means = np.array([0.5, 0.3, 0.2]), rng.normal(offset, 0.3, (3, 20))
    variances, roots = rng.uniform(1, 2, (3, 20)), rng.normal(0, 0.3, (3, 20, 20))
    given, matrices = {
        "full": (roots @ roots.swapaxes(1, 2) + np.eye(20),) * 2,
        "diagonal": (variances, variances[:, None] * np.eye(20)),
        "spherical": (variances[:, 0], variances[:, :1, None] * np.eye(20)),
    }[kind]
    model, data = pt.GaussianMixture.from_parameters(weights, means, given), means[0]
    data = data + rng.normal(size=(100, 20))
    data[-1, -1] *= last_cell
    logs = np.empty((3, 100))
    for k, (mean, matrix) in enumerate(zip(means, matrices, strict=True)):
        logs[k] = multivariate_normal.logpdf(data - mean, cov=matrix)
        if np.isnan(last_cell):
            logs[k, -1] = multivariate_normal.logpdf((data - mean)[-1, :-1], cov=matrix[:-1, :-1])
    logs += np.log(weights)[:, None]
    assert_allclose(model.score_samples(data), logsumexp(logs, axis=0), atol=1e-9)
    assert_allclose(model.predict_proba(data), softmax(logs, axis=0).T, atol=1e-9)
    assert_array_equal(model.predict(data), logs.argmax(axis=0))
