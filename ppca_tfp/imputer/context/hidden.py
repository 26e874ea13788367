"""The experts' forecasts of cells that are hidden in the shape of the real gaps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppca_tfp.dynamic import hide_like_outages
from ppca_tfp.imputer.context import constants
from ppca_tfp.imputer.context.blend import Blend
from ppca_tfp.imputer.context.experts import group_starts
from ppca_tfp.imputer.context.features import Ask
from ppca_tfp.imputer.context.neighbours import explained_shares
from ppca_tfp.imputer.context.panel import Evidence, Panel, with_decided
from ppca_tfp.typing import Array, Indices, Mask

# Each fold hides this share of a table. There are enough folds to pass over so many cells.
_HIDDEN_SHARE, _TESTED_CELLS, _FOLDS = 0.1, 100_000, (2, 4)
# With so many rows for each feature, a fit predicts its own cells about as well as new ones,
# unless the table is so short that it has few groups or slow swings.
_AMPLE_ROWS, _AMPLE_TABLE = 100, 1000
# Of a feature's variance.
_RECALLED_SHARE = 0.25


class Hidden(NamedTuple):
    """C cells, under the panel's warp.

    forecasts : (K, 2, C) each expert's mean and variance.
    alone : (2, C) the exchangeable model's.
    values, plain_fills : (C,) the truth and the exchangeable mean, in the data's units.
    begins : (C,) whether each is the first of an outage, whose cells err together.
    unrest : (decays, C) as `Volatility` has it.
    recall : (F,) how well each feature's fellows give away a row's stretch or group.
    is_recalled : (F,) whether they do, and that in turn gives away much of the feature.
    is_bent : (F,) whether the warp bends it.
    """

    forecasts: Array
    alone: Array
    truth: Array
    values: Array
    plain_fills: Array
    features: Indices
    begins: Mask
    unrest: Array
    recall: Array
    is_recalled: Mask
    is_bent: Mask

    @property
    def n_outages(self) -> Indices:
        """How many independent errors (F,) each feature's cells amount to."""
        return np.bincount(self.features[self.begins], minlength=len(self.recall))

    def blend(self) -> Blend:
        """Weigh the experts, counting each outage as one error."""
        return Blend.of(
            self.forecasts, self.truth, self.features, self.n_outages, self.recall, self.is_bent
        )


def hidden_forecasts(
    ask: Ask, panel: Panel, seen: Evidence, stated: Array, rng: np.random.Generator
) -> Hidden:
    """Hide cells and forecast them. `stated` (N, F) are the variances claimed for the residuals."""
    parts, starts = [], group_starts(seen.line)
    is_first = np.isin(np.arange(len(seen.values)), starts)[:, None]
    warped = panel.warp.unfenced(seen.values)
    own, honest = (np.nansum(part, axis=0) for part in (seen.residuals**2, stated))
    n_cells = np.isfinite(stated).sum(axis=0).clip(1) * panel.unit**2
    for hidden, is_like_gaps in _folds(panel, seen, rng):
        left = seen.without(hidden, panel.features)
        is_ample = len(seen.values) >= max(_AMPLE_ROWS * len(panel.unit), _AMPLE_TABLE)
        tested = panel.refitted(left, rng) if is_like_gaps and not is_ample else panel
        (forecasts, alone, _), features = tested.forecasts(ask, left, hidden), np.nonzero(hidden)[1]
        truth = (seen.values / panel.unit)[hidden]
        # The exchangeable model was fitted to these cells, so its errors are too small. Its stated
        # variances are not, and the errors are stretched to match.
        optimism, least = ((honest - own).clip(0) / n_cells)[features], (own / n_cells)[features]
        gain = np.sqrt(1 + optimism / np.maximum(forecasts[0, 1] - optimism, least + 1e-12))
        alone[0] = truth + gain * (alone[0] - truth)
        forecasts[0, 0] = truth + gain * (forecasts[0, 0] - truth)
        is_open = np.isnan(panel.features.values(with_decided(ask, left.rows).seen))
        counted = np.where(panel.is_constant, is_first, is_open)[hidden]
        begins = _first_of_outages(hidden, np.isnan(left.values), is_first)
        unrest = panel.volatility.unrest(panel.warp.unfenced(left.values), left.line.steps)
        bent = panel.bent(forecasts, features), panel.bent(alone, features), warped[hidden]
        plain = seen.values[hidden], alone[0] * panel.unit[features]
        found = *bent, *plain, features, begins, unrest[:, hidden]
        parts.append([part[..., counted] for part in found])
    shares = explained_shares(seen.values, seen.line.steps, panel.has_times)
    recall = (shares * (panel.features.columns != panel.features.columns[:, None])).max(axis=1)
    joined = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    return Hidden._make(
        [*joined, recall, shares * recall > _RECALLED_SHARE, np.isfinite(panel.warp.most)]
    )


def _first_of_outages(hidden: Mask, gaps: Mask, is_first: Mask) -> Mask:
    """Mark the hidden cells (C,) that come first in a run of `gaps` (N, F) of their series."""
    runs = np.cumsum(~gaps | is_first, axis=0)
    earlier = np.maximum.accumulate(np.where(hidden, runs, 0))
    return (np.diff(earlier, axis=0, prepend=0) > 0)[hidden]


def _folds(panel: Panel, seen: Evidence, rng: np.random.Generator) -> Iterator[tuple[Mask, bool]]:
    """Yield features (N, F) to hide, shaped like the gaps. A constant is hidden from a whole group.

    Columns with too few gaps to copy get short runs, in folds of their own, marked False.
    """
    _, firsts, owners = np.unique(panel.features.columns, return_index=True, return_inverse=True)
    is_seen = np.isfinite(panel.experts[-1][0].forward(seen.values, keep_corroborated=False))
    gaps, is_constant = np.isnan(seen.values[:, firsts]), panel.is_constant[firsts]
    starts, n_hidden = group_starts(seen.line), np.zeros(len(firsts))
    n_folds = int(np.clip(_TESTED_CELLS // gaps.size, *_FOLDS))
    for _ in range(n_folds):
        whole = rng.random((len(starts), len(firsts))) < _HIDDEN_SHARE
        hidden = hide_like_outages(gaps & ~is_constant, seen.line, rng, _HIDDEN_SHARE) & ~gaps
        n_hidden += hidden.sum(axis=0)
        hidden = np.where(is_constant, constants.spread(whole, starts, len(gaps)), hidden)
        yield hidden[:, owners] & is_seen, True
    lacking = (n_hidden < _HIDDEN_SHARE / 4 * n_folds * (~gaps).sum(axis=0)) & ~is_constant
    for _ in range(n_folds // 2 if lacking.any() else 0):
        hidden = hide_like_outages(np.zeros_like(gaps), seen.line, rng, _HIDDEN_SHARE) & lacking
        yield hidden[:, owners] & is_seen, False
