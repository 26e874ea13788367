"""The Imputer's answers for rows that may hold gross errors, limits and error bars."""

from collections.abc import Callable

import numpy as np

from ppca_tfp.caching import cached_property
from ppca_tfp.data.readings import Readings
from ppca_tfp.gaussian.full_moments import Gaussians
from ppca_tfp.imputer.ensemble import Ensemble
from ppca_tfp.imputer.members import PackedDensity
from ppca_tfp.imputer.screen import Screen, without
from ppca_tfp.imputer.underlying import Resolved, Underlying
from ppca_tfp.mixture.full import full_density
from ppca_tfp.typing import Array, Mask


class NumericAnswers:
    """Each call answers as `Ensemble`'s does, for the C cells that show no value, by rows.

    The cells that are muted, or that the screen distrusts, become gaps. `Underlying` then answers
    for the gaps beyond limits, and the ensemble for the rest.
    """

    def __init__(
        self,
        screen: Screen | None,
        underlying: Underlying | None,
        ensemble: Ensemble,
        rows: Readings,
        is_muted: Mask,
    ) -> None:
        self._screen, self._underlying, self._ensemble, self._rows = (
            screen,
            underlying,
            ensemble,
            rows,
        )
        if self._underlying is None and rows.is_uncertain.any():
            self._underlying = _of_trend(self._ensemble)
        self._gaps = np.isnan(rows.seen)
        self._is_muted = is_muted
        self._is_screened = is_muted | self._screen.distrusted(rows) if self._screen else is_muted

    @cached_property
    def outliers(self) -> Mask:
        """The cells (N, D) that are taken for gross errors."""
        return (self._is_screened & ~self._is_muted) | self._ensemble.ignored(self._trusted.seen)

    @cached_property
    def mean(self) -> Array:
        """The expected value of each gap, (C,)."""
        return self._joined(lambda own: own.moments[0], lambda table, _: self._ensemble.mean(table))

    @cached_property
    def std(self) -> Array:
        """The standard deviation of each gap, (C,)."""
        return self._joined(
            lambda own: np.sqrt(own.moments[1]),
            lambda table, doubt: np.hypot(self._ensemble.std(table), doubt()),
        )

    def quantiles(self, levels: list[float]) -> Array:
        """Return quantiles of each gap, (L, C)."""
        return self._joined(
            lambda own: np.array([own.beyond.quantile(level) for level in levels]),
            lambda table, doubt: self._ensemble.quantiles(table, levels, doubt()),
        )

    def draws(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw the partly known cells, and then the other gaps given those: (n_draws, C)."""
        if self._underlying is None:
            table = self._trusted.seen
            doubt = self._doubt(table, slice(None))
            return self._asked(self._ensemble.draw_gaps(table, n_draws, rng, doubt))
        tables = np.empty((n_draws, *self._gaps.shape))
        picks = rng.random((n_draws, self._gaps.shape[1]))
        for part, resolved in self._underlying.blocks(self._trusted):
            tables[:, part] = resolved.drawn(picks[:, resolved.beyond.columns], rng)
        for table in tables:
            if (rest := np.isnan(table)).any():
                table[rest] = self._ensemble.draw_gaps(table, 1, rng)[0]
        return tables[:, self._gaps]

    @cached_property
    def _trusted(self) -> Readings:
        return without(self._rows, self._is_screened)

    def _asked(self, answers: Array) -> Array:
        """Drop those for the screened cells."""
        if self._trusted is self._rows:
            return answers
        return answers[..., self._gaps[self._gaps | self._is_screened]]

    def _joined(
        self,
        of_beyond: Callable[[Resolved], Array],
        of_ordinary: Callable[[Array, Callable[[], Array]], Array],
    ) -> Array:
        """`of_ordinary` takes a plain table, and a call that finds its gaps' further doubt."""

        def ordinary(table: Array, part: slice, resolved: Resolved | None = None) -> Array:
            def doubt() -> Array:
                own = resolved.doubt()[np.isnan(table)] if resolved else 0
                return np.hypot(self._doubt(table, part), own)

            return of_ordinary(table, doubt)

        if self._underlying is None:
            return self._asked(ordinary(self._trusted.seen, slice(None)))
        blocks = []
        for part, resolved in self._underlying.blocks(self._trusted):
            is_beyond = resolved.is_beyond[self._gaps[part] | self._is_screened[part]]
            beyond = of_beyond(resolved)
            blocks.append(answer := np.empty((*beyond.shape[:-1], len(is_beyond))))
            answer[..., is_beyond] = beyond
            if not is_beyond.all():
                answer[..., ~is_beyond] = ordinary(resolved.expected, part, resolved)
        return self._asked(np.concatenate(blocks, axis=-1))

    def _doubt(self, table: Array, part: slice) -> Array:
        """Return how far the outliers would move each gap (C,), were they real and at the fence.

        By Laplace's rule, that counts for less the more errors the fit found.
        """
        outliers, gaps = self.outliers[part], np.isnan(table)
        shifts = np.zeros(np.count_nonzero(gaps))
        if (rows := outliers.any(axis=1) & self._gaps[part].any(axis=1)).any():
            believed = np.where(outliers[rows], self._rows.values[part][rows], table[rows])
            for warp in (group.warp for group in self._ensemble.groups):
                believed = believed.clip(*warp.inverse(0.999 * np.array([warp.low, warp.high])))
            moved = np.zeros(believed.shape)
            moved[np.isnan(believed)] = self._ensemble.mean(believed)
            moved[gaps[rows]] -= self._ensemble.mean(table[rows])
            shifts[np.repeat(rows, gaps.sum(axis=1))] = moved[gaps[rows]]
        return shifts / np.sqrt(1 + self._screen.n_errors if self._screen else 1)


def _of_trend(ensemble: Ensemble) -> Underlying:
    """Let the ensemble's own linear model serve for limits and errors that the fit did not meet."""
    (warp, linear, _), domain = ensemble.trend, ensemble.domain
    if isinstance(linear, Gaussians):
        linear = PackedDensity(full_density(linear.weights, linear.means, linear.covariances))
    assert isinstance(linear, PackedDensity)
    return Underlying.of(warp, linear.point_estimate, domain.low, domain.is_whole)
