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


def round_groups(sizes, n_columns, distance, seed):
    """Groups of unit variance, all `distance` apart, along random directions."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    centres = np.linalg.qr(rng.normal(size=(n_columns, len(sizes))))[0].T * distance / np.sqrt(2)
    return rng.normal(centres[labels]), labels


def censored_catalogue(seed, n_rows=3000, n_bands=21):
    """Four kinds of spectrum at any brightness. Faint objects lose most bands: 12% of all cells."""
    rng = np.random.default_rng(seed)
    labels, x = rng.choice(4, n_rows, p=[0.35, 0.25, 0.3, 0.1]), np.linspace(-1, 1, n_bands)
    bends = [0.9 * x**2, 0.3 * np.sin(4 * x), 0.45 * np.cos(5 * x), 0.25 * np.sin(7 * x)]
    slopes = rng.normal(np.array([-0.3, -1.5, -0.6, 0.2])[labels], 0.16)
    true = rng.normal(20, 0.45, (n_rows, 1)) + np.array(bends)[labels] + np.outer(slopes, x)
    seen = rng.normal(true, 0.1)
    seen[seen > rng.normal(np.quantile(seen, 0.9, axis=0), 0.25, seen.shape)] = np.nan
    return seen, labels
