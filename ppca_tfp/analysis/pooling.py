"""Rubin's rules: one answer, with honest uncertainty, from the analyses of several imputations."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ppca_tfp.arguments import check_between
from ppca_tfp.base.boundary import any_frame
from ppca_tfp.data import frames
from ppca_tfp.typing import TableLike

# The level in a name such as "region[T.north]" or "age[T.(20, 40]]:sex[T.male]".
_LEVEL = re.compile(r"\[.*?\](?=:|$)")


@any_frame
def pool(
    estimates: TableLike,
    variances: TableLike = None,
    *,
    level: float = 0.95,
    complete_df: float | None = None,
    exponentiate: bool = False,
) -> pd.DataFrame:
    """Combine m analyses of completed tables (Rubin, 1987).

    With Ū the mean variance and B the variance between the estimates, the total variance is
    T = Ū + (1 + 1 / m) B, and the interval is Student's t.

    Parameters
    ----------
    estimates : a list of fitted statsmodels results; or numbers, (m,) or (m, P), one row an
        imputation. A list of Series, or a DataFrame, names the parameters.
    variances : for numbers, the *squared* standard errors, in the same form; or covariance
        matrices (m, P, P).
    level : of the interval.
    complete_df : the analysis's degrees of freedom had no cell been missing, such as N - P for a
        regression. Give it for small tables, to apply Barnard and Rubin's (1999) correction.
        Infinity means a large sample, and so does None, unless fitted results state their own.
    exponentiate : report exp of the estimate and of the interval's ends, as for odds ratios. The
        standard error stays on the log scale.

    Returns
    -------
    A row for each parameter, with `estimate`, `std_error`, `low`, `high`, `p_value` (two-sided,
    against zero), `df`, and `missing_information`, the fraction of missing information.
    """
    tail = (1 - check_between("level", level, 0, 1)) / 2
    if variances is None:
        estimates, variances, complete_df = _read_fits(estimates, complete_df)
    points, spreads = _read(estimates, variances)
    n_draws = len(points)
    estimate = points.mean()
    between = (1 + 1 / n_draws) * points.var()
    total = spreads.mean() + between
    share = (between / total).fillna(0)
    df = (n_draws - 1) / share**2
    if (known_df := _known_df(complete_df)) < np.inf:
        observed_df = known_df * (1 - share)
        # Variances of 0 were not estimated, and so cost no degrees of freedom.
        df = 1 / (1 / df + 1 / observed_df.where(share < 1, np.inf))
    error = total**0.5
    reach = stats.t.isf(tail, df) * error
    shown: Any = np.exp if exponentiate else np.positive
    return pd.DataFrame(
        {
            "estimate": shown(estimate),
            "std_error": error,
            "low": shown(estimate - reach),
            "high": shown(estimate + reach),
            "p_value": 2 * stats.t.sf((estimate / error).abs(), df),
            "df": df,
            "missing_information": share + (1 - share) * 2 / (df + 3),
        }
    )


def pool_test(fits: Iterable[Any], terms: Any, *, complete_df: float | None = None) -> pd.Series:
    """Test that several coefficients are all zero: Li, Raghunathan and Rubin's (1991) D1.

    For k coefficients with mean estimate Q, r = (1 + 1 / m) tr(B Ū⁻¹) / k, and
    F = Qᵀ Ū⁻¹ Q / (k (1 + r)). Its second degrees of freedom are Reiter's (2007), as in mice.

    Parameters
    ----------
    fits : fitted statsmodels results, one an imputation.
    terms : a name, or a list of them. A formula's term, such as "region", means all its levels.
    complete_df : as for `pool`.

    Returns
    -------
    `F`, its `df1` and `df2`, the `p_value`, and `variance_increase`, which is r.
    """
    estimates, covariances, complete_df = _read_fits(fits, complete_df)
    points = _read(estimates, covariances)[0]
    names = _coefficients(terms, points.columns.tolist())
    n_draws, n_terms, estimate = len(points), len(names), points[names].mean().to_numpy()
    within = np.mean([own.loc[names, names] for own in covariances], axis=0)
    std = np.sqrt(np.diag(within))
    if not std.all() or np.linalg.matrix_rank(within / np.outer(std, std)) < n_terms:
        raise ValueError(
            f"The coefficients {frames.listing(names)} cannot be tested together, since their "
            "covariance is singular. Is a level empty, or one term a sum of others?"
        )
    between = (1 + 1 / n_draws) * points[names].cov().to_numpy()
    increase = np.trace(np.linalg.solve(within, between)) / n_terms
    statistic = estimate @ np.linalg.solve(within, estimate) / (n_terms * (1 + increase))
    df = _test_df(n_terms, n_draws, increase, _known_df(complete_df))
    is_exact = df == np.inf
    p_value = (
        stats.chi2.sf(n_terms * statistic, n_terms)
        if is_exact
        else stats.f.sf(statistic, n_terms, df)
    )
    return pd.Series(
        {
            "F": statistic,
            "df1": n_terms,
            "df2": df,
            "p_value": p_value,
            "variance_increase": increase,
        }
    )


def _known_df(complete_df: float | None) -> float:
    """Return the most degrees of freedom that a pooled analysis can have (Barnard and Rubin)."""
    if complete_df is None or complete_df == np.inf:
        return np.inf
    complete_df = check_between("complete_df", complete_df, 0)
    return (complete_df + 1) / (complete_df + 3) * complete_df


def _test_df(n_terms: int, n_draws: int, increase: float, known_df: float) -> float:
    """Return the denominator's degrees of freedom, for D1."""
    t = n_terms * (n_draws - 1)
    if increase == 0:
        return known_df
    if t <= 4:
        large_sample = t * (1 + 1 / n_terms) * (1 + 1 / increase) ** 2 / 2
    else:
        large_sample = 4 + (t - 4) * (1 + (1 - 2 / t) / increase) ** 2
        a = increase * t / (t - 2)
        b, c = known_df - 2 * (1 + a), known_df - 4 * (1 + a)
        if 0 < c < np.inf:
            series = b / (1 + a) ** 2 + (8 * b / c + 4) / (1 + a) + 4 / b + 16 * b / c**2 + 8 / c
            return 4 + c / (1 + a**2 * series / (t - 4))
    # Reiter's expansion needs more draws or rows than these, so combine the two as `pool` does.
    return 1 / (1 / large_sample + (1 + increase) / known_df)


def _coefficients(terms: Any, names: list[Any]) -> list[Any]:
    """Return the names of the coefficients that some terms stand for."""
    found = []
    for term in [terms] if isinstance(terms, str | int) else terms:
        own = [name for name in names if term == name or term in _terms_of(name)]
        if not own:
            raise ValueError(f"The fits have no term {term!r}. They have {frames.listing(names)}.")
        found += own
    if not found:
        raise ValueError("terms must name at least one coefficient.")
    return list(dict.fromkeys(found))


def _terms_of(name: Any) -> list[Any]:
    """Return what else names a coefficient. A multinomial model's is (outcome, predictor)."""
    predictor = name[-1] if isinstance(name, tuple) else name
    return [predictor, _LEVEL.sub("", str(predictor))]


def _read_fits(
    fits: Iterable[Any], complete_df: float | None
) -> tuple[pd.DataFrame, list[pd.DataFrame], float | None]:
    """Return fitted results' estimates (m, P), their covariances, and their degrees of freedom."""
    fits = list(fits) if isinstance(fits, Iterable) else [fits]
    for fit in fits:
        if not (hasattr(fit, "params") and hasattr(fit, "cov_params")):
            raise TypeError(
                "Expected fitted statsmodels results, which have params and cov_params; got "
                f"{type(fit).__name__}. To pool numbers, give pool their variances too."
            )
    covariances = [pd.DataFrame(fit.cov_params()) for fit in fits]
    names = pd.Index(dict.fromkeys(name for own in covariances for name in own.index))
    for draw, own in enumerate(covariances):
        if lacking := [name for name in names if name not in own.index]:
            raise ValueError(
                f"The fit to imputation {draw} lacks {frames.listing(lacking)}, which another has. "
                "If that is a rare level, which some draws leave empty, merge it with another."
            )
    # A multinomial model has a column of coefficients for each outcome.
    rows = [
        pd.Series(np.ravel(fit.params, order="F"), own.index)[names]
        for fit, own in zip(fits, covariances, strict=True)
    ]
    if complete_df is None:
        # Errors that are clustered have fewer degrees of freedom than the residuals.
        stated = [getattr(f, "df_resid_inference", getattr(f, "df_resid", np.inf)) for f in fits]
        complete_df = float(min(stated, default=np.inf))
    return pd.DataFrame(rows), [own.loc[names, names] for own in covariances], complete_df


def _read(estimates: TableLike, variances: TableLike) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return both as (m, P) floats with the same columns, matched by name if both have names."""
    if np.ndim(variances) == 3:
        variances = [pd.Series(np.diag(each), getattr(each, "columns", None)) for each in variances]
    points, spreads = pd.DataFrame(estimates), pd.DataFrame(variances)
    if points.shape != spreads.shape:
        raise ValueError(f"estimates has shape {points.shape}, but variances has {spreads.shape}.")
    if len(points) < 2:
        raise ValueError(f"Pooling needs at least 2 imputations, one a row; got {len(points)}.")
    numbered = pd.RangeIndex(points.shape[1])
    if not any(spreads.columns.equals(names) for names in (points.columns, numbered)):
        if points.columns.equals(numbered):
            points = points.set_axis(spreads.columns, axis=1)
        elif strays := points.columns.symmetric_difference(spreads.columns).tolist():
            raise ValueError(f"Only one of estimates and variances names {frames.listing(strays)}.")
        spreads = spreads[points.columns]
    values, squares = frames.as_array(points), frames.as_array(spreads)
    for fault, is_faulty in [
        ("estimate is missing", np.isnan(values)),
        ("variance is missing or negative", ~(squares >= 0)),
    ]:
        for draw, column in np.argwhere(is_faulty)[:1]:
            name = points.columns.tolist()[column]
            raise ValueError(f"In imputation {draw}, parameter {name!r}'s {fault}.")
    return frames.like(points, values), frames.like(points, squares)
