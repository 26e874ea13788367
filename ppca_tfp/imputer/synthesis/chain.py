"""The chain of columns that synthetic rows are drawn along: p(x) = Π_d p(x_d | those before it)."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.imputer import rules as obeying
from ppca_tfp.imputer.columns.predictors import Predictors
from ppca_tfp.imputer.domains import MOST_RATINGS, fit_domain
from ppca_tfp.imputer.factors import Expansion, Factor
from ppca_tfp.imputer.rules import Rule, Total
from ppca_tfp.imputer.synthesis.steps import LevelStep, NumberStep
from ppca_tfp.imputer.warps import fit_warps
from ppca_tfp.linalg.threads import map_items
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

_REDRAWS = 5
# A draw matches a given number if it lies within this many of the column's standard deviations.
_MATCH = 0.05


@record("chain")
class Chain(NamedTuple):
    """The steps by column, in the order that they are taken, and the rules that rows keep."""

    expansion: Expansion
    predictors: Predictors
    steps: dict[int, LevelStep | NumberStep]
    rules: list[Rule]

    def completed(
        self, cells: Array, wanted: Array, rng: np.random.Generator
    ) -> tuple[Array, Mask]:
        """Draw the gaps of rows (n, D), given the cells before them. Also mark the sound ones (n,).

        A row is dropped at once if its draw does not match a cell that is `wanted` (D,). That is
        rejection sampling, so the rest follow the conditional distribution. A row is not sound if
        it breaks a rule, or if a rule took it out of a column's range.
        """
        cells, is_sound = cells.copy(), np.ones(len(cells), bool)
        warped = self.predictors.bent.unfenced(self.expansion.numbers(cells))
        for column, step in self.steps.items():
            if not np.isnan(cells[:, column]).all() or len(cells) == 0:
                continue
            places = self.expansion.places(column)
            is_sound &= self._draw(column, step, cells, warped, rng)
            if not np.isnan(wanted[column]):
                slack = (
                    _MATCH * self.predictors.straight.unit[places[0]] * isinstance(step, NumberStep)
                )
                is_match = np.abs(cells[:, column] - wanted[column]) <= slack
                cells, warped, is_sound = cells[is_match], warped[is_match], is_sound[is_match]
                cells[:, column] = wanted[column]
            numbers = self.expansion.of_column(column, cells[:, column])
            warped[:, places] = self.predictors.bent.of_columns(places).unfenced(numbers)
        return cells, is_sound & ~obeying.broken(self.rules, cells)

    def _draw(
        self,
        column: int,
        step: LevelStep | NumberStep,
        cells: Array,
        warped: Array,
        rng: np.random.Generator,
    ) -> Mask:
        """Fill a column of `cells` in place, and mark the rows (n,) that stay within its range."""
        rules = obeying.rules_of(self.rules, column)
        if isinstance(step, LevelStep):
            is_allowed = obeying.allowed(rules, column, cells, step.cells)
            cells[:, column] = step.drawn(self.predictors, warped, is_allowed, rng)
            return np.ones(len(cells), bool)
        exact = obeying.deciding(rules)
        rows: Indices = np.arange(len(cells))
        for _ in range(_REDRAWS):
            drawn = step.drawn(self.predictors, warped[rows], rng)
            cells[rows, column] = obeying.kept(exact, column, cells[rows], drawn)
            if len(rows := rows[obeying.broken(rules, cells[rows])]) == 0:
                break
        _, low, high = step.limits
        return (low <= cells[:, column]) & (cells[:, column] <= high)


def fit_chain(
    cells: Array,
    factors: dict[int, Factor],
    drawn: Indices,
    rules: list[Rule],
    rng: np.random.Generator,
) -> Chain:
    """Fit to a table (N, D) in random order. Only the `drawn` columns get steps, after the rest."""
    expansion = Expansion.of(factors, cells.shape[1])
    numbers, firsts = expansion.numbers(cells), expansion.firsts
    predictors = Predictors.of(numbers, fit_warps(numbers), rng)
    domain, warped = fit_domain(numbers), predictors.warped(numbers)
    is_gross = np.isnan(predictors.bent.forward(numbers, keep_corroborated=False))[:, firsts]
    levels = {column: np.arange(len(own.shares), dtype=float) for column, own in factors.items()}
    for column in np.setdiff1d(drawn, list(factors)).tolist():
        if len(own := np.unique(cells[~is_gross[:, column], column])) <= MOST_RATINGS and (
            int(firsts[column]) in domain.levels
        ):
            levels[column] = own
    order = _ordered(drawn, levels, factors, rules)

    def fit(job: tuple[int, np.random.Generator]) -> LevelStep | NumberStep:
        column, rng = job
        rows, places = ~is_gross[:, column], expansion.places(column)
        later = order[order.index(column) :]
        inputs = predictors.chosen(np.flatnonzero(~np.isin(expansion.sources, later)), places)
        given = cells[rows, column], warped[rows], predictors, inputs, rng
        if column not in levels:
            return NumberStep.of(int(places[0]), domain.steps[places[0]], *given)
        factor = factors.get(column) or Factor.of_values(cells[rows, column], levels[column])
        return LevelStep.of(factor, levels[column], *given)

    steps = map_items(fit, list(zip(order, rng.spawn(len(order)), strict=True)))
    return Chain(expansion, predictors, dict(zip(order, steps, strict=True)), rules)


def _ordered(
    drawn: Indices, levels: dict[int, Array], factors: dict[int, Factor], rules: list[Rule]
) -> list[int]:
    """Put categories first, then numbers, then totals, and last the columns of many levels."""
    totals = [int(rule.columns[0]) for rule in reversed(rules) if isinstance(rule, Total)]

    def rank(column: int) -> tuple[int, int]:
        if column in totals:
            return 2, totals.index(column)
        if column in factors and factors[column].has_shared_classes:
            return 3, len(levels[column])
        return (0, len(levels[column])) if column in levels else (1, 0)

    return sorted(drawn.tolist(), key=rank)
