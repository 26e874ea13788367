"""Whether pooled regressions find the true coefficients of simulated surveys.

Every gap depends only on cells that are observed, so a sound imputation has no bias.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

import ppca_tfp as pt
from benchmarks import harness
from benchmarks.mixed.peers import N_DRAWS

N_ROWS = 400
_GROUPS = np.array(["a", "b", "c"])

# A whole table, and the chance that each cell of some columns is missing.
Survey = tuple[pd.DataFrame, dict[str, Any]]


class Design(NamedTuple):
    simulate: Callable[[np.random.Generator], Survey]
    formula: str
    truth: dict[str, float]
    model: Callable[..., Any] = smf.ols


def _grouped(rng: np.random.Generator) -> pd.DataFrame:
    group = rng.integers(3, size=N_ROWS)
    x = rng.normal(0.7 * group)
    return pd.DataFrame({"y": rng.normal(0.5 * x + group), "x": x, "g": _GROUPS[group]})


def _correlated(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    z = rng.normal(size=N_ROWS)
    return rng.normal(0.3 * z, 0.95), z


def text_group(rng: np.random.Generator) -> Survey:
    table = _grouped(rng)
    return table, {"y": table.g.map({"a": 0.1, "b": 0.3, "c": 0.6}), "x": 0.15}


def missing_category(rng: np.random.Generator) -> Survey:
    table = _grouped(rng)
    return table, {"g": expit(0.6 * table.y - 1.8), "x": 0.15}


def binary_outcome(rng: np.random.Generator) -> Survey:
    x, z = _correlated(rng)
    y = (rng.random(N_ROWS) < expit(x - 0.8 * z - 0.5)).astype(float)
    return pd.DataFrame({"y": y, "x": x, "z": z}), {"y": expit(z - 1.5), "x": expit(-z - 1.2)}


def interaction(rng: np.random.Generator) -> Survey:
    x, z = _correlated(rng)
    y = rng.normal(x + z + 0.5 * x * z)
    return pd.DataFrame({"y": y, "x": x, "z": z}), {"x": expit(0.7 * z + 0.2 * y - 1)}


def square(rng: np.random.Generator) -> Survey:
    x, z = _correlated(rng)
    y = rng.normal(x + z + 0.5 * x**2)
    return pd.DataFrame({"y": y, "x": x, "z": z}), {"x": expit(0.7 * z + 0.2 * y - 1.1)}


def linear(rng: np.random.Generator) -> Survey:
    x, w, z = rng.multivariate_normal(np.zeros(3), (np.eye(3) + 1) / 2, N_ROWS).T
    y = rng.normal(x - 0.5 * w + 0.3 * z)
    chances = {"x": expit(0.7 * y - 0.8), "w": expit(z - 0.8)}
    return pd.DataFrame({"y": y, "x": x, "w": w, "z": z}), chances


DESIGNS = {
    design.simulate.__name__: design
    for design in [
        Design(linear, "y ~ x + w + z", {"x": 1, "w": -0.5}),
        Design(text_group, "y ~ x + g", {"g[T.c]": 2, "x": 0.5}),
        Design(binary_outcome, "y ~ x + z", {"x": 1, "z": -0.8}, smf.logit),
        Design(missing_category, "y ~ x + g", {"g[T.c]": 2, "x": 0.5}),
        Design(interaction, "y ~ x * z", {"x:z": 0.5, "x": 1}),
        Design(square, "y ~ x + I(x ** 2) + z", {"I(x ** 2)": 0.5, "x": 1}),
    ]
}


def _analyse(design: Design, seed: int) -> pd.DataFrame:
    """Return the pooled terms of one survey, beside those of its whole table and complete rows."""

    def fit(table: pd.DataFrame) -> Any:
        return design.model(design.formula, table).fit(disp=False)

    rng = np.random.default_rng([seed, N_ROWS])
    whole, chances = design.simulate(rng)
    gaps = whole.assign(
        **{name: whole[name].mask(rng.random(N_ROWS) < chance) for name, chance in chances.items()}
    )
    draws = pt.Imputer(random_state=seed).fit(gaps).sample_imputations(gaps, N_DRAWS)
    pooled = pt.pool([fit(draw) for draw in draws])
    return pooled.assign(whole=fit(whole).params, deleted=fit(gaps.dropna()).params)


def surveys(names: list[str], n_repeats: int) -> None:
    rows = []
    for name in names or DESIGNS:
        results = pd.concat(_analyse(DESIGNS[name], seed) for seed in range(n_repeats))
        for term, true in DESIGNS[name].truth.items():
            own = results.loc[[term]]
            rows.append(
                {
                    "survey": name,
                    "term": term,
                    "bias (%)": 100 * (own.estimate.mean() / true - 1),
                    "its standard error": 100 * own.estimate.sem() / abs(true),
                    "with no gaps": 100 * (own.whole.mean() / true - 1),
                    "with rows deleted": 100 * (own.deleted.mean() / true - 1),
                    "95% coverage": float(np.mean((own.low < true) & (true < own.high))),
                    "width": (own.high - own.low).mean(),
                }
            )
    harness.show(f"Imputer and pool: {n_repeats} simulated surveys of {N_ROWS} rows", rows)
