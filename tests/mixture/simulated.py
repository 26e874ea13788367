"""A known mixture of three planes in six columns."""

import numpy as np

import ppca_tfp as pt


def truth(separation=3.0):
    rng = np.random.default_rng(1)
    means, loadings = rng.normal(0, separation, (3, 6)), rng.normal(size=(3, 6, 2))
    return pt.MixturePPCA.from_parameters([0.5, 0.3, 0.2], means, loadings, [0.1, 0.2, 0.3])


def table(n_rows=400, hidden=0.0, separation=3.0):
    return pt.hide_at_random(truth(separation).sample(n_rows, 0), hidden, random_state=1)


def groups(sizes, n_columns, n_shared, rng):
    """Rows and labels of groups with their own means, and the same long directions of spread."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    shared = rng.normal(size=(len(labels), n_shared)) @ rng.normal(size=(n_shared, n_columns))
    means = rng.normal(size=(len(sizes), n_columns))
    return means[labels] + shared + rng.normal(size=shared.shape), labels
