"""Rules that every row of a table obeys, and that its draws must obey too.

Each takes cells (n, D), in which a category is its code, and NaN is a cell not yet known. `broken`
marks the rows (n,) that break it. `limits` gives what a row's other cells allow one column to be.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

_ROUNDING = 1e-14


@record("order_rule")
class Order(NamedTuple):
    """columns[0] + margin ≤ columns[1]. The margin is 0, or one step if they are never equal.

    is_piled : whether many rows have the two equal. A draw that breaks the rule then joins those,
        and otherwise it is drawn again.
    is_firm : whether no row breaks it, and so many keep it that a gap is unlikely to.
    """

    columns: Indices
    margin: float
    is_piled: bool
    is_firm: bool

    def broken(self, cells: Array) -> Mask:
        """Mark the rows (n,) that break it."""
        return cells[:, self.columns[1]] - cells[:, self.columns[0]] < self.margin / 2

    def excess(self, cells: Array) -> tuple[Array, Array]:
        """Return by how much rows (n,) break it, and how that grows with each of its columns."""
        first, second = cells[:, self.columns].T
        # A little more, or rounding could leave a mended row just short.
        excess = first + self.margin - second + _ROUNDING * np.abs(first)
        return excess * self.broken(cells), np.array([1.0, -1.0])

    def limits(self, column: int, cells: Array) -> Array:
        """Return the lowest and highest value (2, n) for one of its columns, or NaN for none."""
        none = np.full(len(cells), np.nan)
        if column == self.columns[0]:
            return np.array([none, cells[:, self.columns[1]] - self.margin])
        return np.array([cells[:, self.columns[0]] + self.margin, none])


@record("total_rule")
class Total(NamedTuple):
    """Σ coefficients · columns = constant. The first column is the total."""

    columns: Indices
    coefficients: Array
    constant: float
    tolerance: float

    def broken(self, cells: Array) -> Mask:
        """Mark the rows (n,) that break it."""
        return np.abs(self.excess(cells)[0]) > self.tolerance

    def excess(self, cells: Array) -> tuple[Array, Array]:
        """Return by how much rows (n,) break it, and how that grows with each of its columns."""
        return cells[:, self.columns] @ self.coefficients - self.constant, self.coefficients

    def limits(self, column: int, cells: Array) -> Array:
        """Return the one value that a column can have, twice: (2, n)."""
        is_other = self.columns != column
        rest = cells[:, self.columns[is_other]] @ self.coefficients[is_other]
        own = self.coefficients[~is_other][0]
        # Rounding gives 0.3 for 0.1 + 0.2, as the table has it.
        decimals = 1 - int(np.floor(np.log10(self.tolerance / abs(own))))
        return np.tile(((self.constant - rest) / own).round(decimals), (2, 1))


@record("implication_rule")
class Implication(NamedTuple):
    """Where columns[0] has one of the sorted `keys`, columns[1] has its match in `values`.

    is_firm : (K,) whether so many rows vouch for a key that an exception in a gap is unlikely.
    """

    columns: Indices
    keys: Array
    values: Array
    is_firm: Mask

    def broken(self, cells: Array) -> Mask:
        """Mark the rows (n,) that break it."""
        return np.abs(self._implied(cells[:, self.columns[0]]) - cells[:, self.columns[1]]) > 0

    def limits(self, column: int, cells: Array) -> Array:
        """Return the value implied for the second column, twice: (2, n)."""
        implied = self._implied(cells[:, self.columns[0]])
        return np.tile(implied if column == self.columns[1] else np.nan * implied, (2, 1))

    def _implied(self, cells: Array) -> Array:
        places = self.keys.searchsorted(cells).clip(0, len(self.keys) - 1)
        return np.where(self.keys[places] == cells, self.values[places], np.nan)


@record("exclusion_rule")
class Exclusion(NamedTuple):
    """The two columns never hold one of the `pairs` (P, 2) of values."""

    columns: Indices
    pairs: Array

    def broken(self, cells: Array) -> Mask:
        """Mark the rows (n,) that break it."""
        return np.isin(cells[:, self.columns] @ [1, 1j], self.pairs @ [1, 1j])

    def limits(self, column: int, cells: Array) -> Array:
        """Return no limits, (2, n)."""
        return np.full((2, len(cells)), np.nan)


Rule = Order | Total | Implication | Exclusion


def broken(rules: Sequence[Rule], cells: Array, is_drawn: Mask | None = None) -> Mask:
    """Mark the rows (n,) that break a rule; with `is_drawn` (n, D), one that a drawn cell is in."""
    marks = np.zeros(len(cells), bool)
    for rule in rules:
        marks |= rule.broken(cells) & (is_drawn is None or is_drawn[:, rule.columns].any(axis=1))
    return marks


def firm(rules: Sequence[Rule]) -> list[Rule]:
    """Return what can be relied on for real rows' gaps, and not only for likeness."""
    found: list[Rule] = []
    for rule in rules:
        if not isinstance(rule, Implication):
            found += [rule] * (not isinstance(rule, Order) or rule.is_firm)
        elif (own := rule.is_firm).any():
            found.append(Implication(rule.columns, rule.keys[own], rule.values[own], own[own]))
    return found


def deciding(rules: Sequence[Rule]) -> list[Rule]:
    """Return those that are met by moving a draw, and not by drawing again."""
    return [rule for rule in rules if not isinstance(rule, Order) or rule.is_piled]


def rules_of(rules: Sequence[Rule], column: int) -> list[Rule]:
    """Return those that a column is in."""
    return [rule for rule in rules if column in rule.columns]


def kept(rules: Sequence[Rule], column: int, cells: Array, values: Array) -> Array:
    """Bring a column's values (..., n) within what the rows' other cells (n, D) allow."""
    for rule in rules_of(rules, column):
        low, high = rule.limits(column, cells)
        values = np.fmin(np.fmax(values, low), high)
    return values


def allowed(rules: Sequence[Rule], column: int, cells: Array, levels: Array) -> Mask:
    """Mark the `levels` (L,) that a column may have in each of the rows (n, D): (n, L)."""
    marks = np.ones((len(cells), len(levels)), bool)
    for rule in rules_of(rules, column):
        known, rows = np.unique(
            np.nan_to_num(cells[:, rule.columns], nan=np.inf), axis=0, return_inverse=True
        )
        tried = np.repeat(np.where(np.isinf(known), np.nan, known), len(levels), axis=0)
        tried[:, rule.columns == column] = np.tile(levels, len(known))[:, None]
        alone = rule._replace(columns=np.arange(len(rule.columns)))
        marks &= ~alone.broken(tried).reshape(len(known), len(levels))[rows.ravel()]
    return marks
