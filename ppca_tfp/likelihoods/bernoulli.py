"""Two values: a cell has the higher if y > 0. This is the probit model."""

from dataclasses import dataclass

import numpy as np

from ppca_tfp.likelihoods.ordinal import Ordinal
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Mask


@record("bernoulli")
@dataclass(frozen=True, eq=False)
class Bernoulli(Ordinal):
    """An ordinal column that refuses a third value."""

    @classmethod
    def of(cls, values: Array, counts: Array) -> "Bernoulli":
        """Take the two commonest values, so that it is a stray one that is reported."""
        commonest = np.sort(np.argsort(-counts, kind="stable")[:2])
        return cls(values[commonest], counts[commonest])

    def faults(self, cells: Array) -> tuple[Mask, str]:
        """Mark any third value."""
        advice = "a third value in a column of two. Correct it, or use 'ordinal' or 'categorical'"
        return self.unseen(cells) & (len(self.levels) == 2), advice
