"""Rubin's rules: one answer, with honest uncertainty, from the analyses of several imputations."""

import numpy as np
import pandas as pd
from scipy import stats

from ppca_tfp.arguments import check_between
from ppca_tfp.base.boundary import any_frame
from ppca_tfp.data import frames
from ppca_tfp.typing import TableLike


@any_frame
def pool(
    estimates: TableLike,
    variances: TableLike,
    *,
    level: float = 0.95,
    complete_df: float | None = None,
) -> pd.DataFrame:
    """Combine m analyses of completed tables (Rubin, 1987).

    With Ū the mean variance and B the variance between the estimates, the total variance is
    T = Ū + (1 + 1 / m) B, and the interval is Student's t.

    Parameters
    ----------
    estimates : (m,) or (m, P), one row an imputation. A list of Series, or a DataFrame, names
        the parameters.
    variances : the *squared* standard errors, in the same form; or covariance matrices (m, P, P).
    level : of the interval.
    complete_df : the analysis's degrees of freedom had no cell been missing, such as N - P for a
        regression. Give it for small tables, to apply Barnard and Rubin's (1999) correction.
        None and infinity both mean a large sample.

    Returns
    -------
    A row for each parameter, with `estimate`, `std_error`, `low`, `high`, `p_value` (two-sided,
    against zero), `df`, and `missing_information`, the share of it that the gaps cost.
    """
    tail = (1 - check_between("level", level, 0, 1)) / 2
    points, spreads = _read(estimates, variances)
    n_draws = len(points)
    estimate = points.mean()
    between = (1 + 1 / n_draws) * points.var()
    total = spreads.mean() + between
    share = (between / total).fillna(0)
    df = (n_draws - 1) / share**2
    if complete_df is not None and complete_df != np.inf:
        check_between("complete_df", complete_df, 0)
        observed_df = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - share)
        # Variances of 0 were not estimated, and so cost no degrees of freedom.
        df = 1 / (1 / df + 1 / observed_df.where(share < 1, np.inf))
    error = total**0.5
    reach = stats.t.isf(tail, df) * error
    return pd.DataFrame(
        {
            "estimate": estimate,
            "std_error": error,
            "low": estimate - reach,
            "high": estimate + reach,
            "p_value": 2 * stats.t.sf((estimate / error).abs(), df),
            "df": df,
            "missing_information": share + (1 - share) * 2 / (df + 3),
        }
    )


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
