"""Rows that follow one another in time. `estimator.DynamicPPCA` is a shell over these calls.

    line = timeline(times, groups)               # dates or numbers (N,); labels (N,) or None
    model = fit_series(X, line, rng).parameters  # X is (N, D), with NaN in the gaps
    mean, variance = model.moments(X, line)      # each (N, D); the cell and 0 where observed
    low, high = model.quantiles(X, line, [0.05, 0.95])
    draws = model.draws(X, line, 5, rng)         # (5, N, D), joint over rows and columns
    hidden = hide_like_outages(np.isnan(X), line, rng)  # (N, D), True for some observed cells

Rows may come in any order, with uneven, repeated or missing times, and answers keep that order.
`timeline(None, n_rows=N)` takes the rows as evenly spaced. For other rows, use
`timeline(times, groups, model.clock)`, so that a step means what it did in the fit. A `SeriesModel`
is a record that can be saved. It holds no rows and no group's offset: each call infers the states
and offsets from the rows that it is given. In place of X, each call takes `Readings`.
"""

from ppca_tfp.dynamic.fitting import fit_series
from ppca_tfp.dynamic.model import SeriesModel
from ppca_tfp.dynamic.outages import hide_like_outages
from ppca_tfp.dynamic.times import Clock, Timeline, timeline

__all__ = ["Clock", "SeriesModel", "Timeline", "fit_series", "hide_like_outages", "timeline"]
