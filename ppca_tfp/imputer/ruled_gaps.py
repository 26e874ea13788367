"""Keeping the answers for a table's gaps to the rules that its rows obey."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ppca_tfp.imputer import rules as obeying
from ppca_tfp.imputer.rules import Order, Rule, Total
from ppca_tfp.typing import Array, Mask

_BALANCING_ROUNDS = 20


class RuledGaps(NamedTuple):
    """A table (N, D) with NaN in its `gaps` (N, D) and in any cell that is not to be trusted.

    limits : (2, D) of each column's values.
    classified : the columns whose levels are kept to the rules as they are drawn.
    """

    rules: Sequence[Rule]
    known: Array
    gaps: Mask
    limits: Array
    classified: Collection[int]

    def kept(self, values: Array) -> Array:
        """Bring the gaps' values (..., C) within what the known cells allow, in place."""
        rows, columns = np.nonzero(self.gaps)
        for column in self._numbers(self.rules):
            cells = np.flatnonzero(columns == column)
            own = obeying.kept(self.rules, column, self.known[rows[cells]], values[..., cells])
            values[..., cells] = own.clip(*self.limits[:, column])
        return values

    @property
    def totals(self) -> list[Total]:
        """The rules that are sums."""
        return [rule for rule in self.rules if isinstance(rule, Total)]

    @property
    def linear(self) -> list[Total | Order]:
        """The rules that are sums or orders."""
        return [rule for rule in self.rules if isinstance(rule, Total | Order)]

    def balanced(self, mean: Array, variances: Array) -> Array:
        """Make the gaps' means (C,) meet each total and order, by their `variances`.

        Those are (D,) or (N, D).
        """
        if not (linear := self.linear):
            return mean
        table = self._table(mean)
        is_free = self.gaps & ~np.isin(np.arange(table.shape[1]), list(self.classified))
        for _ in range(_BALANCING_ROUNDS):
            if not any((rule.broken(table) & _can_mend(rule, is_free)).any() for rule in linear):
                break
            for rule in linear:
                own, (excess, slopes) = rule.columns, rule.excess(table)
                excess = np.nan_to_num(excess * _can_mend(rule, is_free))[:, None]
                # A cell that is at a limit cannot go further.
                is_stuck = table[:, own] == np.where(excess * slopes > 0, *self.limits[:, own])
                pulls = (is_free[:, own] & ~is_stuck) * variances[..., own] * slopes
                moved = table[:, own] - excess * (pulls / (pulls @ slopes + 1e-300)[:, None])
                table[:, own] = np.where(
                    excess * pulls != 0, moved.clip(*self.limits[:, own]), table[:, own]
                )
        return table[self.gaps]

    def are_out_of_order(self, mean: Array) -> Mask:
        """Mark the rows (N,) in which the means (C,) of two gaps break an order."""
        table, marks = self._table(mean), np.zeros(len(self.gaps), bool)
        for rule in self.rules:
            if isinstance(rule, Order):
                marks |= rule.broken(table) & _can_mend(rule, self.gaps)
        return marks

    def are_broken(self, draw: Array) -> Mask:
        """Mark the rows (N,) whose draws (C,) break a rule, or were taken past a limit by one."""
        table = self._table(draw)
        is_beyond = self.gaps & ((table < self.limits[0]) | (table > self.limits[1]))
        return obeying.broken(self.rules, table, self.gaps) | is_beyond.any(axis=1)

    def settled(self, draw: Array, is_final: bool) -> Array:
        """Set the drawn numbers (C,) that a rule decides.

        If it `is_final`, meet the orders and the limits too, which piles draws up on them.
        """
        rules = self.rules if is_final else obeying.deciding(self.rules)
        table = self._table(draw)
        for column in self._numbers(rules):
            rows = np.flatnonzero(self.gaps[:, column])
            rows = rows[obeying.broken(obeying.rules_of(rules, column), table[rows])]
            own = obeying.kept(rules, column, table[rows], table[rows, column])
            table[rows, column] = own.clip(*self.limits[:, column]) if is_final else own
        return (table.clip(*self.limits) if is_final else table)[self.gaps]

    def _table(self, draw: Array) -> Array:
        table = self.known.copy()
        table[self.gaps] = draw
        return table

    def _numbers(self, rules: Sequence[Rule]) -> list[int]:
        """List the numbers that rules apply to. A total comes before its parts."""
        columns = dict.fromkeys(column for rule in rules for column in rule.columns.tolist())
        return [column for column in columns if column not in self.classified]


def _can_mend(rule: Total | Order, is_free: Mask) -> Mask:
    """Mark the rows (N,) to balance. `kept` has settled an order's lone gap, among other rules."""
    counts = is_free[:, rule.columns].sum(axis=1)
    return counts >= (2 if isinstance(rule, Order) else 1)
