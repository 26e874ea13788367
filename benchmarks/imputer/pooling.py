"""How often pooled 95% intervals hold the true coefficients of a simulated regression."""

import numpy as np
from scipy.special import expit

import ppca_tfp as pt
from benchmarks import harness

_COEFFICIENTS = np.array([1.0, 1.0, -0.5, 0.3])
_N_ROWS, _N_DRAWS = 300, 20
# The columns are x1, x2, x3 and y. Each pair is a column with gaps, and the one that drives them.
_DESIGNS = {"x1 by y, x2 by x3": [(0, 3), (1, 2)], "y by x1, x2 by x3": [(3, 0), (1, 2)]}


def _regress(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    design = np.column_stack([np.ones(len(table)), table[:, :-1]])
    coefficients, (residual,), *_ = np.linalg.lstsq(design, table[:, -1])
    return coefficients, np.linalg.inv(design.T @ design) * residual / np.subtract(*design.shape)


def _is_covered(design: list[tuple[int, int]], seed: int) -> np.ndarray:
    rng = np.random.default_rng([seed, design[0][0]])
    x = rng.multivariate_normal(np.zeros(3), (np.eye(3) + 1) / 2, _N_ROWS)
    data = np.column_stack([x, rng.normal(_COEFFICIENTS[0] + x @ _COEFFICIENTS[1:])])
    for column, driver in design:
        score = (data[:, driver] - data[:, driver].mean()) / data[:, driver].std()
        data[rng.random(_N_ROWS) < expit(score - 0.8), column] = np.nan
    draws = pt.Imputer(random_state=seed).fit(data).sample_imputations(data, _N_DRAWS)
    pooled = pt.pool(*map(list, zip(*map(_regress, draws), strict=True)), complete_df=_N_ROWS - 4)
    return ((pooled["low"] < _COEFFICIENTS) & (pooled["high"] > _COEFFICIENTS)).to_numpy()


def pooling(n_tables: int = 120) -> None:
    rows = []
    for name, design in _DESIGNS.items():
        coverage = np.mean([_is_covered(design, seed) for seed in range(n_tables)], axis=0)
        each = dict(zip(["intercept", "x1", "x2", "x3"], coverage, strict=True))
        rows.append({"a third missing": name, **each, "all": coverage.mean()})
    harness.show(f"pool: coverage of 95% intervals over {n_tables} simulated tables", rows)
