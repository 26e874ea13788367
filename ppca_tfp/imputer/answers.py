"""The ensemble's answers for rows with partly known cells."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.data.readings import Readings
from ppca_tfp.gaussian.full_moments import Gaussians
from ppca_tfp.imputer.ensemble import Ensemble
from ppca_tfp.imputer.members import PackedDensity
from ppca_tfp.imputer.underlying import Resolved, Underlying
from ppca_tfp.mixture.full import full_density
from ppca_tfp.typing import Array


class Answers(NamedTuple):
    """Each call answers as `Ensemble`'s does, for all the C cells that show no value, by rows."""

    ensemble: Ensemble
    underlying: Underlying

    @classmethod
    def of(cls, ensemble: Ensemble, underlying: Underlying | None) -> Self:
        """If the fit met no partly known cell, the ensemble's own linear model serves for them."""
        if underlying is None:
            (warp, linear, _), domain = ensemble.trend, ensemble.domain
            if isinstance(linear, Gaussians):
                linear = PackedDensity(
                    full_density(linear.weights, linear.means, linear.covariances)
                )
            assert isinstance(linear, PackedDensity)
            underlying = Underlying.of(warp, linear.point_estimate, domain.low, domain.is_whole)
        return cls(ensemble, underlying)

    def mean(self, rows: Readings) -> Array:
        """Return the expected value of each gap, (C,)."""
        return self._joined(
            rows, lambda own: own.moments[0], lambda own: self.ensemble.mean(own.expected)
        )

    def std(self, rows: Readings) -> Array:
        """Return the standard deviation of each gap, (C,)."""
        return self._joined(
            rows,
            lambda own: np.sqrt(own.moments[1]),
            lambda own: np.hypot(self.ensemble.std(own.expected), _doubt(own)),
        )

    def quantiles(self, rows: Readings, levels: list[float]) -> Array:
        """Return quantiles of each gap, (L, C)."""
        return self._joined(
            rows,
            lambda own: np.array([own.beyond.quantile(level) for level in levels]),
            lambda own: self.ensemble.quantiles(own.expected, levels, _doubt(own)),
        )

    def draw_gaps(self, rows: Readings, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw the partly known cells, and then the other gaps given those: (n_draws, C)."""
        gaps, tables = np.isnan(rows.seen), np.empty((n_draws, *rows.values.shape))
        picks = rng.random((n_draws, gaps.shape[1]))
        for part, resolved in self.underlying.blocks(rows):
            tables[:, part] = resolved.drawn(picks, rng)
        for table in tables:
            if (rest := np.isnan(table)).any():
                table[rest] = self.ensemble.draw_gaps(table, 1, rng)[0]
        return tables[:, gaps]

    def _joined(
        self,
        rows: Readings,
        of_beyond: Callable[[Resolved], Array],
        of_ordinary: Callable[[Resolved], Array],
    ) -> Array:
        parts = []
        for part, resolved in self.underlying.blocks(rows):
            is_beyond, beyond = resolved.is_beyond[np.isnan(rows[part].seen)], of_beyond(resolved)
            parts.append(answer := np.empty((*beyond.shape[:-1], len(is_beyond))))
            answer[..., is_beyond] = beyond
            if not is_beyond.all():
                answer[..., ~is_beyond] = of_ordinary(resolved)
        return np.concatenate(parts, axis=-1)


def _doubt(resolved: Resolved) -> Array:
    return resolved.doubt()[np.isnan(resolved.expected)]
