"""What a fitted Imputer holds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppca_tfp.imputer.categories import Category
from ppca_tfp.imputer.columns.classifier import Classifier
from ppca_tfp.imputer.ensemble import Ensemble
from ppca_tfp.imputer.factors import Expansion
from ppca_tfp.imputer.rules import Rule
from ppca_tfp.imputer.screen import Screen
from ppca_tfp.imputer.underlying import Underlying
from ppca_tfp.typing import Array, Indices, Mask


class Parts(NamedTuple):
    """What a fit learns. The first three know the table as the numbers of `expansion`.

    underlying : None if the fit met no partly known cell.
    classifiers : by column, for the categorical ones and the numbers that take two values.
    untested : by column, the values that were too rare to show how they bear on other columns.
    rules : that every row obeyed.
    """

    screen: Screen | None
    underlying: Underlying | None
    ensemble: Ensemble
    expansion: Expansion
    classifiers: dict[int, Classifier]
    untested: dict[int, Array]
    rules: Sequence[Rule] = ()

    @property
    def runs(self) -> list[Category]:
        """The runs of one-hot columns, by their places among the cells."""
        sources = self.expansion.sources.tolist()
        return [
            run._replace(start=sources[run.start], stop=sources[run.stop - 1] + 1)
            for run in self.ensemble.domain.categories
        ]

    def uninformative(self, cells: Array) -> Mask:
        """Mark the cells (N, D) that hold an untested value, which must not be a predictor."""
        marks = np.zeros(cells.shape, bool)
        for column, values in self.untested.items():
            marks[:, column] = np.isin(cells[:, column], values)
        for run in self.runs if self.untested else ():  # A 1 still settles the rest of its run.
            own = slice(run.start, run.stop)
            marks[np.isnan(cells[:, own]).any(axis=1), own] = False
        return marks

    def stored(self, column: int, levels: Indices) -> Array:
        """Return the cells that stand for a classifier's levels: codes, or a number's values."""
        if column in self.expansion.factors:
            return levels.astype(np.float64)
        return self.ensemble.domain.levels[int(self.expansion.firsts[column])][levels]
