"""Other synthesisers. Each fits a complete table, and returns `n_rows` rows like it."""

import warnings
from unittest import mock

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor


def cart(table: pd.DataFrame, n_rows: int) -> pd.DataFrame:
    """Draw each column from the real rows in a tree's leaf, given the columns before it.

    This is synthpop's default (Nowok, Raab and Dibben, 2016), with its leaves of at least 5 rows.
    """
    rng = np.random.default_rng(0)
    features = [pd.get_dummies(table[[name]]).to_numpy(np.float32) for name in table]
    donors = [rng.integers(len(table), size=n_rows)]
    for place in range(1, table.shape[1]):
        target = table.iloc[:, place]
        kind = DecisionTreeRegressor if target.dtype.kind in "fi" else DecisionTreeClassifier
        real = np.hstack(features[:place])
        tree = kind(min_samples_leaf=5, random_state=0).fit(real, target.to_numpy())
        homes = tree.apply(real)
        leaves = tree.apply(np.hstack([own[at] for own, at in zip(features, donors, strict=False)]))
        order = np.argsort(homes)
        ends = (np.searchsorted(homes[order], leaves, side) for side in ("left", "right"))
        donors.append(order[rng.integers(*ends)])
    return _from_donors(table, donors)


def copula(table: pd.DataFrame, n_rows: int) -> pd.DataFrame:
    """A Gaussian copula with empirical margins. Ties, and so levels, are ranked at random."""
    rng = np.random.default_rng(0)
    orders = [
        np.lexsort([rng.random(len(table)), pd.factorize(table[name], sort=True)[0]])
        for name in table
    ]
    scores = ndtri((np.argsort(orders, axis=1) + 0.5) / len(table))
    drawn = rng.multivariate_normal(np.zeros(len(orders)), np.corrcoef(scores), n_rows)
    ranks = np.minimum(ndtr(drawn.T) * len(table), len(table) - 1).astype(int)
    return _from_donors(table, [order[own] for order, own in zip(orders, ranks, strict=True)])


def arfpy(table: pd.DataFrame, n_rows: int) -> pd.DataFrame:
    """Adversarial random forests, then rounded as the real columns are, which helps them."""
    from arfpy.arf import arf

    np.random.seed(0)  # noqa: NPY002
    words = dict.fromkeys(table.select_dtypes(exclude="number"), "category")
    # It looks columns up by position, and calls np.in1d. pandas and NumPy have since dropped both.
    numbered = table.astype(words).set_axis(range(table.shape[1]), axis=1)
    with warnings.catch_warnings(action="ignore"), mock.patch("numpy.in1d", np.isin, create=True):
        forest = arf(numbered, verbose=False)
        forest.forde()
        rows = forest.forge(n_rows).set_axis(table.columns, axis=1)
    for name, column in table.select_dtypes("number").items():
        decimals = next((d for d in range(9) if np.allclose(column.round(d), column, 0, 1e-10)), 9)
        rows[name] = rows[name].astype(float).round(decimals)
    return rows


def _from_donors(table: pd.DataFrame, donors: list[np.ndarray]) -> pd.DataFrame:
    return pd.DataFrame(
        {name: table[name].array[at] for name, at in zip(table, donors, strict=True)}
    )


PEERS = {"CART": cart, "arfpy": arfpy, "copula": copula}
