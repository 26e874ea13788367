"""Find the rules that every row of a table obeys, and that chance would not explain."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from ppca_tfp.data.kinds import FEW_LEVELS
from ppca_tfp.imputer.columns.predictors import MOST_COLUMNS, Predictors
from ppca_tfp.imputer.domains import fit_domain
from ppca_tfp.imputer.factors import Expansion
from ppca_tfp.imputer.rules import Exclusion, Implication, Order, Rule, Total
from ppca_tfp.imputer.warps import fit_warps
from ppca_tfp.limits import FEWEST_ROWS_BEHIND
from ppca_tfp.mixture.full import covariances
from ppca_tfp.typing import Array, Indices, Mask

# A rule is believed if independent columns would break it in this many rows.
_CONVINCING_ROWS = 10
_PILE_SHARE, _STRAY_SHARE, _SCARCE_SHARE = 0.03, 0.02, 0.35
# By the rule of succession, the next row is then an exception one time in fifty.
_FIRM_ROWS = 50
# The share of a column's variance that a total leaves, and the least standardised part of one,
# as a Gaussian that is fitted through the gaps sees them.
_UNEXPLAINED, _SMALLEST_PART = 0.1, 0.02
_EXACT, _ROWS_PROBED, _MOST_KEYS = 1e-9, 100, 200


def find_rules(
    cells: Array, chosen: Indices, expansion: Expansion, rng: np.random.Generator
) -> list[Rule]:
    """Search the `chosen` rows of a table (N, D), and keep the rules that all its rows obey."""
    if len(expansion.sources) > MOST_COLUMNS:
        return []
    is_coded, sample = np.isin(np.arange(cells.shape[1]), list(expansion.factors)), cells[chosen]
    numbers = np.flatnonzero(~is_coded & (np.fmin.reduce(sample) < np.fmax.reduce(sample)))
    found: list[Rule] = []
    if len(numbers) > 1:
        values, steps = sample[:, numbers], np.zeros(len(is_coded))
        steps[numbers] = (domain := fit_domain(values)).steps
        covariance = covariances(Predictors.of(values, fit_warps(values)[:1], rng).gaussian)[0]
        correlations, std = np.eye(len(is_coded)), np.sqrt(covariance.diagonal())
        correlations[np.ix_(numbers, numbers)] = covariance / np.outer(std, std)
        found = [*_totals(sample, numbers, correlations), *_orders(sample, numbers, steps)]
        for run in domain.categories:
            found += _one_hot(numbers[run.start : run.stop], run.is_exhaustive)
    found += _between_levels(sample, is_coded)
    return [rule for rule in found if len(sample) == len(cells) or not rule.broken(cells).any()]


def _one_hot(columns: Indices, is_exhaustive: bool) -> Iterator[Rule]:
    """The columns of a run vouch for each other, even those too rare to show a rule alone."""
    yield from (Exclusion(np.array(pair), np.ones((1, 2))) for pair in combinations(columns, 2))
    if is_exhaustive:
        yield Total(columns[::-1].copy(), np.ones(len(columns)), 1.0, _EXACT)


def _totals(cells: Array, numbers: Indices, correlations: Array) -> Iterator[Total]:
    """Try the widest columns first, so that a sum is the total, and not one of its parts."""
    spread, free = np.nanstd(cells, axis=0), numbers
    precision = None
    for column in numbers[np.argsort(-spread[numbers], kind="stable")]:
        if precision is None:
            precision = np.linalg.inv(correlations[np.ix_(free, free)] + 1e-9 * np.eye(len(free)))
        own = precision[place := np.flatnonzero(free == column)[0]]
        parts = free[(np.abs(own) > _SMALLEST_PART * own[place]) & (free != column)]
        if 1 / own[place] < _UNEXPLAINED and (total := _total(cells, column, parts, spread)):
            free, precision = free[free != column], None
            yield total


def _total(cells: Array, column: int, parts: Indices, spread: Array) -> Total | None:
    rows = cells[:, [column, *parts]]
    rows = rows[~np.isnan(rows).any(axis=1)]
    if len(parts) == 0 or len(np.unique(rows, axis=0)) < len(parts) + _CONVINCING_ROWS:
        return None
    scores = (rows - rows.mean(axis=0)) / spread[[column, *parts]]
    slopes = np.linalg.lstsq(scores[:, 1:], scores[:, 0])[0]
    # Rows in which the total hardly varies would fit any parts.
    if np.abs(scores[:, 0] - scores[:, 1:] @ slopes).max() > _EXACT or scores[:, 0].std() < 0.1:
        return None
    if not (is_part := np.abs(slopes) > 1e3 * _EXACT).all():
        return _total(cells, column, parts[is_part], spread)
    coefficients = np.append(1, -slopes * spread[column] / spread[parts])
    coefficients = np.array([float(f"{each:.11g}") for each in coefficients])
    constant = float(np.median(rows @ coefficients))
    tolerance = _EXACT * float((np.abs(rows) @ np.abs(coefficients)).max())
    total = Total(np.append(column, parts), coefficients, constant, tolerance)
    return None if total.broken(cells).any() else total


def _orders(cells: Array, numbers: Indices, steps: Array) -> Iterator[Order]:
    probed = cells[:_ROWS_PROBED, numbers]
    is_possible = (probed[:, :, None] > probed[:, None]).sum(axis=0) <= 2
    low, high = np.fmin.reduce(cells)[numbers], np.fmax.reduce(cells)[numbers]
    is_possible &= (high[:, None] > low) & ~np.eye(len(numbers), dtype=bool)
    for pair in numbers[np.argwhere(is_possible)]:
        first, second = cells[:, pair][~np.isnan(cells[:, pair]).any(axis=1)].T
        n_broken, n_equal = np.sum(first > second), np.sum(first == second)
        by_chance = np.sort(second).searchsorted(first).sum() / max(len(first), 1)
        is_piled = bool(n_equal >= max(_PILE_SHARE * len(first), FEWEST_ROWS_BEHIND))
        # A stray row or two do not undo an order that many others press against.
        if n_broken <= is_piled * _STRAY_SHARE * n_equal and by_chance >= _CONVINCING_ROWS:
            is_strict = steps[pair[0]] == steps[pair[1]] and n_equal == 0
            is_firm = n_broken == 0 and (is_piled or len(first) >= 2 * _FIRM_ROWS)
            yield Order(pair, float(steps[pair[0]] * is_strict), is_piled, bool(is_firm))


def _between_levels(cells: Array, is_coded: Mask) -> Iterator[Rule]:
    """A *key* is a level of a category, or a value that several rows have."""
    keyed = {}
    for column, values in enumerate(cells.T):
        keys, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        is_discrete = is_coded[column] or len(keys) <= FEW_LEVELS
        keys = (
            keys
            if is_discrete
            else keys[counts >= max(FEWEST_ROWS_BEHIND, counts.sum() / _MOST_KEYS)]
        )
        if len(keys):
            # The next code stands for any other value, and the last for a gap.
            codes = np.where(np.isin(values, keys), keys.searchsorted(values), len(keys))
            keyed[column] = keys, np.where(np.isnan(values), len(keys) + 1, codes)
    for first, (keys, codes) in keyed.items():
        for second, (values, others) in keyed.items():
            if first == second:
                continue
            shape, pair = (len(keys) + 2, len(values) + 2), np.array([first, second])
            counts = np.bincount(codes * shape[1] + others, minlength=shape[0] * shape[1])
            counts = counts.reshape(shape)[:-1, :-1]
            sizes, shares = counts.sum(axis=1)[:-1], counts.sum(axis=0) / max(counts.sum(), 1)
            counts, usual = counts[:-1], counts[:-1].argmax(axis=1)
            is_pure = (counts.max(axis=1) == sizes) & (usual < len(values)) & (sizes > 0)
            surprise = -np.log(shares[usual].clip(1e-300)) * (sizes - 1)
            # If every key is pure, as when towns lie in regions, they vouch for each other.
            is_function = is_pure[sizes > 0].all()
            if is_function:
                surprise[:] = surprise[is_pure].sum()
            is_implied = is_pure & (surprise >= _CONVINCING_ROWS)
            is_implied &= is_coded[second] | (sizes >= FEWEST_ROWS_BEHIND)
            if is_implied.any():
                is_firm = (sizes >= _FIRM_ROWS) | (is_function & is_coded[first])
                yield Implication(
                    pair,
                    *(
                        own[is_implied]
                        for own in (keys, values[usual.clip(0, len(values) - 1)], is_firm)
                    ),
                )
            expected, counts = np.outer(sizes, shares[:-1]), counts[:, :-1]
            is_scarce = (expected >= _CONVINCING_ROWS / 2) & (counts < _SCARCE_SHARE * expected)
            # Where pairs thin out by degrees, as between two ratings, an empty one is only rare.
            is_absent = (counts == 0) & (expected >= _CONVINCING_ROWS) & ~counts[is_scarce].any()
            if first < second and len(found := np.argwhere(is_absent & ~is_implied[:, None])):
                yield Exclusion(pair, np.column_stack([keys[found[:, 0]], values[found[:, 1]]]))
