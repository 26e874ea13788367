"""The probability of each level in a table's categorical gaps."""

from collections.abc import Iterator

import numpy as np

from ppca_tfp.caching import cached_property
from ppca_tfp.data.readings import Readings
from ppca_tfp.imputer import rules as obeying
from ppca_tfp.imputer.numeric_answers import NumericAnswers
from ppca_tfp.imputer.parts import Parts
from ppca_tfp.linalg.threads import row_slices
from ppca_tfp.typing import Array, Indices, Mask


class Chances:
    """Weighs the latent models' answers for a table (N, D) against each column's classifier."""

    def __init__(self, parts: Parts, rows: Readings) -> None:
        self._parts, self._rows, self._cells = parts, rows, rows.seen
        self._gaps, self._expanded = np.isnan(self._cells), parts.expansion.readings(rows)
        self._is_muted = parts.uninformative(self._cells).take(parts.expansion.sources, axis=1)
        self._numeric = NumericAnswers(
            parts.screen, parts.underlying, parts.ensemble, self._expanded, self._is_muted
        )

    @cached_property
    def outliers(self) -> Mask:
        """The cells (N, D) that are taken for gross errors."""
        expansion = self._parts.expansion
        return (self._numeric.outliers & expansion.is_plain)[:, expansion.firsts]

    def chances(self, column: int) -> Array:
        """Return the probability (n, L) of each level, for the gaps of a classified column."""
        return np.vstack(list(self._chances(column)))

    def _allowed(self, column: int, chances: Array, cells: Array) -> Array:
        """Keep the chances (n, L) of a column's levels to what the rows' cells (n, D) allow."""
        if rules := obeying.rules_of(self._parts.rules, column):
            levels = self._parts.stored(column, np.arange(chances.shape[1]))
            kept = (chances + 1e-300) * obeying.allowed(rules, column, cells, levels)
            totals = kept.sum(axis=1, keepdims=True)
            return np.divide(kept, totals, out=chances, where=totals > 0)
        return chances

    def _chances(self, column: int) -> Iterator[Array]:
        """Yield them by blocks of gaps, since the levels may be many."""
        own, rows = self._parts.classifiers[column], np.flatnonzero(self._gaps[:, column])
        predictors = self._parts.ensemble.predictors
        assert predictors is not None
        both = self._latent_evidence(column), own.evidence(predictors, self._warped[rows])
        evidence = np.stack(both, axis=2) @ own.weights
        for part in row_slices(0, len(rows), len(own.factor.shares)) or [slice(0)]:
            chances = own.chances(evidence[part], self._warped[rows[part]])
            yield self._allowed(column, chances, self._cells[rows[part]])

    def _latent_evidence(self, column: int) -> Array:
        """Return that (n, K) of the latent models, for a column's gaps."""
        parts, rows = self._parts, np.flatnonzero(self._gaps[:, column])
        own, places = parts.classifiers[column], parts.expansion.places(column)
        gaps = self._numeric_places[np.ix_(rows, places)]
        mean = self._numeric.mean[gaps]
        std = self._numeric.std[gaps] if own.factor.is_ordered else 0 * mean
        if column not in parts.expansion.factors:
            low, high = parts.stored(column, np.arange(2))
            mean = (mean - low) / (high - low)
        return own.factor.evidence(mean, std**2)

    @cached_property
    def _numeric_places(self) -> Indices:
        """The place (N, E) of each gap among the numbers' gaps."""
        gaps = np.isnan(self._expanded.seen)
        return gaps.cumsum().reshape(gaps.shape) - 1

    @cached_property
    def _warped(self) -> Array:
        assert self._parts.ensemble.predictors is not None
        numbers = np.where(self._numeric.outliers | self._is_muted, np.nan, self._expanded.seen)
        return self._parts.ensemble.predictors.warped(numbers)

    def _classified(self) -> Iterator[tuple[int, Indices]]:
        """Yield each column with a classifier and gaps, and the places of those among all gaps."""
        if self._parts.classifiers:
            columns = np.nonzero(self._gaps)[1]
            for column in self._parts.classifiers:
                if len(cells := np.flatnonzero(columns == column)):
                    yield column, cells

    def _of_cells(self, answers: Array) -> Array:
        """Keep one answer (..., C) for each gap, of those for the numbers that stand for it."""
        if not self._parts.expansion.factors:
            return answers
        return answers[..., self._numeric_places[:, self._parts.expansion.firsts][self._gaps]]
