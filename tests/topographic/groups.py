"""Separated Gaussian groups of unequal size and shape."""

import numpy as np


def separated_groups(n_groups, n_columns, seed, n_rows=2000):
    """Sizes differ up to eightfold and axes sixfold. Centres are 8 of the longest axes apart."""
    rng = np.random.default_rng(seed)
    centres = []
    while len(centres) < n_groups:
        centre = rng.uniform(0, 12 * n_groups ** (1 / n_columns), n_columns)
        if all(np.linalg.norm(centre - other) > 8 for other in centres):
            centres.append(centre)
    shares = rng.uniform(1, 8, n_groups)
    labels = rng.choice(n_groups, n_rows, p=shares / shares.sum())
    rotations = np.linalg.qr(rng.normal(size=(n_groups, n_columns, n_columns)))[0]
    shapes = rotations * rng.uniform(1 / 6, 1, (n_groups, 1, n_columns))
    noise = np.einsum("nij,nj->ni", shapes[labels], rng.normal(size=(n_rows, n_columns)))
    return np.array(centres)[labels] + noise, labels
