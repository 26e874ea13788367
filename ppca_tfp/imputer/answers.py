"""The Imputer's answers for a table of cells, in which a categorical column holds level codes."""

import numpy as np

from ppca_tfp.caching import cached_property
from ppca_tfp.imputer import rules as obeying
from ppca_tfp.imputer.categories import normalised
from ppca_tfp.imputer.chances import Chances
from ppca_tfp.imputer.ruled_gaps import RuledGaps
from ppca_tfp.linalg.threads import map_items, row_slices
from ppca_tfp.typing import Array

# The fewest and the most spare draws of a row.
_SPARES = 10, 40


class Answers(Chances):
    """Each call answers for the C cells of a table (N, D) that show no value, by rows.

    A categorical gap has its most probable code for a mean, and NaN for a spread or a quantile.
    """

    def mean(self) -> Array:
        """Return the expected value of each gap, (C,)."""
        mean = self._kept(self._of_cells(self._numeric.mean).copy())
        for column, cells in self._classified():
            if column in self._parts.expansion.factors:
                mean[cells] = np.concatenate(
                    [part.argmax(axis=1) for part in self._chances(column)]
                )
            else:
                mean[cells] = self.chances(column) @ self._parts.stored(column, np.arange(2))
        if self._parts.rules:
            mean = self.ruled.balanced(mean, self._yielding(mean))
        if self._parts.classifiers and (runs := self._parts.runs):
            return normalised(runs, self._cells, mean, np.nonzero(self._gaps)[1])
        return mean

    def _yielding(self, mean: Array) -> Array:
        """Return the variances, (D,) or (N, D), by which means (C,) give way to the rules.

        Of two gaps that are out of order, the one that is less well known is the one at fault.
        """
        variances: Array = self._parts.ensemble.marginals.variance[self._parts.expansion.firsts]
        if len(rows := np.flatnonzero(self.ruled.are_out_of_order(mean))):
            again = Answers(self._parts, self._rows[rows])
            variances = np.tile(variances, (len(self._gaps), 1))
            own, columns = np.nonzero(again._gaps)
            variances[rows[own], columns] = np.nan_to_num(again.std()) ** 2
        return variances

    def std(self) -> Array:
        """Return the standard deviation of each gap, (C,)."""
        std = self._of_cells(self._numeric.std).copy()
        for column, cells in self._classified():
            if column in self._parts.expansion.factors:
                std[cells] = np.nan
            else:
                span = np.ptp(self._parts.stored(column, np.arange(2)))
                std[cells] = span * np.sqrt(self.chances(column).prod(axis=1))
        return std

    def quantiles(self, levels: list[float]) -> Array:
        """Return quantiles of each gap, (L, C)."""
        found = self._kept(self._of_cells(self._numeric.quantiles(levels)))
        for column, cells in self._classified():
            if column in self._parts.expansion.factors:
                found[:, cells] = np.nan
            else:
                low, high = self._parts.stored(column, np.arange(2))
                chance = self.chances(column)[:, 1]
                found[:, cells] = low + (high - low) * two_valued_quantiles(chance, levels)
        return found

    def draws(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw the gaps, (n_draws, C). A row that breaks a rule takes a spare that does not."""
        draws = self._free_draws(n_draws, rng)
        if not self._parts.rules:
            return draws
        is_broken = np.array([self.ruled.are_broken(draw) for draw in draws])
        if len(rows := np.flatnonzero(is_broken.any(axis=0))) == 0:
            return draws
        again = Answers(self._parts, self._rows[rows])
        spares = again._free_draws(int(np.clip(2 * n_draws, *_SPARES)), rng)
        is_sound = ~np.array([again.ruled.are_broken(spare) for spare in spares])
        owners, cells = np.nonzero(again._gaps)[0], np.isin(np.nonzero(self._gaps)[0], rows)
        for draw, is_redrawn in zip(draws, is_broken[:, rows], strict=True):
            picks = (is_sound + rng.random(is_sound.shape)).argmax(axis=0)[owners]
            own = np.where(is_redrawn[owners], spares[picks, np.arange(len(owners))], draw[cells])
            draw[cells] = again.ruled.settled(own, is_final=True)
        return draws

    def decided(self) -> Array:
        """Return the value (C,) of each gap to which the rules leave no choice, and else NaN."""
        low, high = self._kept(np.repeat([[-np.inf], [np.inf]], self._gaps.sum(), axis=1))
        found = np.where(low == high, low, np.nan)
        for column, cells in self._classified():
            if obeying.rules_of(self._parts.rules, column):
                chances = self.chances(column)
                is_sure = np.count_nonzero(chances, axis=1) == 1
                found[cells[is_sure]] = self._parts.stored(column, chances[is_sure].argmax(axis=1))
        return found

    def _kept(self, values: Array) -> Array:
        return self.ruled.kept(values) if self._parts.rules else values

    @cached_property
    def ruled(self) -> RuledGaps:
        """The gaps, with the rules that they must obey."""
        parts, domain = self._parts, self._parts.ensemble.domain
        limits = np.where(
            parts.expansion.is_plain, [domain.low, domain.high], [[-np.inf], [np.inf]]
        )
        known = np.where(self.outliers, np.nan, self._cells)
        limits = limits[:, parts.expansion.firsts]
        return RuledGaps(parts.rules, known, self._gaps, limits, parts.classifiers)

    def _free_draws(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw the numbers of each row jointly, then each category given all drawn so far."""
        draws = self._of_cells(self._numeric.draws(n_draws, rng))
        if self._parts.rules:
            is_level = np.isin(np.nonzero(self._gaps)[1], list(self._parts.classifiers))
            for draw in draws:
                draw[:] = self.ruled.settled(np.where(is_level, np.nan, draw), is_final=False)
        if not (classified := [column for column, _ in self._classified()]):
            return draws
        classifiers = self._parts.classifiers
        # A column of many levels goes last, since the others see only its classes.
        classified.sort(key=lambda column: classifiers[column].level_means is not None)
        effects = {
            column: rng.standard_normal(
                (n_draws, len(own.model.inputs) + 1, own.factor.classes.max() + 1)
            )
            for column, own in classifiers.items()
        }
        evidence = {column: self._latent_evidence(column) for column in classified}
        width = max(
            self._warped.shape[1], *(len(own.factor.shares) for own in classifiers.values())
        )
        blocks = row_slices(0, len(self._cells), n_draws * width // 8)
        ends = np.append(0, self._gaps.sum(axis=1).cumsum())

        def classify(job: tuple[slice, np.random.Generator]) -> None:
            rows, rng = job
            own = draws[:, ends[rows.start] : ends[rows.stop]]
            own[:] = self._with_levels(rows, own, classified, evidence, effects, rng)

        map_items(classify, list(zip(blocks, rng.spawn(len(blocks)), strict=True)))
        return draws

    def _with_levels(
        self,
        rows: slice,
        draws: Array,
        classified: list[int],
        evidence: dict[int, Array],
        effects: dict[int, Array],
        rng: np.random.Generator,
    ) -> Array:
        """Replace the classified columns' draws (S, c), for the gaps of a block of rows."""
        parts, gaps, predictors = self._parts, self._gaps[rows], self._parts.ensemble.predictors
        assert predictors is not None
        tables = np.repeat(self._cells[None, rows], len(draws), axis=0)
        tables[:, gaps] = draws
        tables[:, gaps & np.isin(np.arange(gaps.shape[1]), classified)] = np.nan
        tables[:, self.outliers[rows] | parts.uninformative(self._cells[rows])] = np.nan
        cells = tables.reshape(-1, gaps.shape[1])
        warped = predictors.warped(parts.expansion.numbers(cells))
        for column in classified:
            own, places = parts.classifiers[column], parts.expansion.places(column)
            if len(chosen := np.flatnonzero(np.tile(gaps[:, column], len(draws)))) == 0:
                continue
            first = np.count_nonzero(self._gaps[: rows.start, column])
            shown, given = self._warped[rows][gaps[:, column]], warped[chosen]
            now = own.updated(predictors, shown, evidence[column][first:][: len(shown)], given)
            noise = rng.standard_normal(now.shape)
            shocks = own.shocks(predictors, given, chosen // len(gaps), effects[column], noise)
            levels = own.drawn(
                self._allowed(column, own.chances(now, given), cells[chosen]), shocks, rng
            )
            cells[chosen, column] = parts.stored(column, levels)
            numbers = parts.expansion.of_column(column, cells[chosen, column])
            warped[np.ix_(chosen, places)] = predictors.bent.of_columns(places).unfenced(numbers)
        return tables[:, gaps]


def two_valued_quantiles(chance: Array, levels: list[float]) -> Array:
    """Return quantiles (L, n) of cells that are 1 with this chance (n,), and else 0."""
    return np.where(np.array(levels)[:, None] > 1 - chance, 1.0, 0.0)
