"""The models that predict a gap from other rows. Rows follow the timeline's order."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.dynamic import SeriesModel, Timeline, fit_series
from ppca_tfp.dynamic.fitting import CONTROLS
from ppca_tfp.dynamic.times import BEGINS
from ppca_tfp.imputer.context.multilevel import Multilevel
from ppca_tfp.imputer.warps import Warp
from ppca_tfp.inference.fit import Controls
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

# A group costs the cube of the columns, so a wider table is cut into blocks.
_MOST_COLUMNS = 40
_ROUGH = Controls(max_iter=30, tol=3e-3)


def group_starts(line: Timeline) -> Indices:
    """Return where each group's rows begin, (G,)."""
    return np.flatnonzero(line.steps == BEGINS)


@record("groups_expert")
class GroupsExpert(NamedTuple):
    """A multilevel model of each block of columns, and refits of it to resampled groups."""

    blocks: list[Indices]
    models: list[Multilevel]
    resamples: list[list[Multilevel]]

    @classmethod
    def of(cls, rows: Array, line: Timeline, rng: np.random.Generator) -> Self:
        """Fit to standardised rows (N, F)."""
        n_columns, starts = rows.shape[1], group_starts(line)
        blocks = np.array_split(np.arange(n_columns), -(-n_columns // _MOST_COLUMNS))
        models = [Multilevel.fit(rows[:, own], starts) for own in blocks]
        pairs = zip(blocks, models, strict=True)
        return cls(blocks, models, [m.resamples(rows[:, own], starts, rng) for own, m in pairs])

    def refitted(self, rows: Array, line: Timeline, rng: np.random.Generator) -> Self:
        """Move to the fit of other rows."""
        pairs, starts = zip(self.blocks, self.models, strict=True), group_starts(line)
        return self._replace(models=[Multilevel.fit(rows[:, own], starts, m) for own, m in pairs])

    def moments(self, rows: Array, line: Timeline) -> Array:
        """Return each cell's mean and variance, (2, N, F)."""
        pairs, starts = zip(self.blocks, self.models, strict=True), group_starts(line)
        return np.concatenate([m.moments(rows[:, own], starts) for own, m in pairs], axis=-1)

    def draws(
        self, rows: Array, line: Timeline, n_draws: int, rng: np.random.Generator
    ) -> Iterator[Array]:
        """Yield completed tables (N, F), each from one of the refits."""
        starts = group_starts(line)
        for pick in np.resize(rng.permutation(len(self.resamples[0])), n_draws):
            pairs = zip(self.blocks, self.resamples, strict=True)
            yield np.hstack([each[pick].draw(rows[:, own], starts, rng) for own, each in pairs])


@record("time_expert")
class TimeExpert(NamedTuple):
    """A state-space model of some of the columns."""

    is_modelled: Mask
    model: SeriesModel

    @classmethod
    def of(cls, rows: Array, is_modelled: Mask, line: Timeline, rng: np.random.Generator) -> Self:
        """Fit to standardised rows (N, F)."""
        # The blend has a shape of its own, for which it needs Gaussian scores.
        fit = fit_series(rows[:, is_modelled], line, rng, calibrate=False)
        return cls(is_modelled, fit.parameters)

    def refitted(
        self, rows: Array, line: Timeline, rng: np.random.Generator, controls: Controls = _ROUGH
    ) -> Self:
        """Fit a model of the same size afresh. A warm start would recall the hidden cells."""
        size = max((system.n_components for system in self.model.systems), default=0)
        periods = self.model.units.season.periods.tolist()
        chosen = rows[:, self.is_modelled]
        fit = fit_series(chosen, line, rng, size, periods, controls, calibrate=False)
        return self._replace(model=fit.parameters)

    def moments(self, rows: Array, line: Timeline) -> Array:
        """Return each cell's mean and variance (2, N, F), infinite if it is not modelled."""
        found = np.array([np.zeros(rows.shape), np.full(rows.shape, np.inf)])
        found[..., self.is_modelled] = self.model.moments(rows[:, self.is_modelled], line)
        return found

    def draws(
        self, rows: Array, line: Timeline, n_draws: int, rng: np.random.Generator
    ) -> Iterator[Array]:
        """Yield completed tables (N, F), jointly over time, with 0 in the other columns."""
        for drawn in self.model.draws(rows[:, self.is_modelled], line, n_draws, rng):
            table = np.zeros(rows.shape)
            table[:, self.is_modelled] = drawn
            yield table


Expert = GroupsExpert | TimeExpert


def fit_experts(
    values: Array,
    warps: list[Warp],
    is_constant: Mask,
    line: Timeline,
    in_time: bool,
    in_groups: bool,
    rng: np.random.Generator,
) -> list[tuple[Warp, Expert]]:
    """Fit each kind that is called for to features (N, F), under each of the warps."""
    experts: list[tuple[Warp, Expert]] = []
    series: TimeExpert | None = None
    # The bent columns choose the size and the periods, which no few large cells then decide.
    for warp in reversed(warps):
        rows = warp.forward(values, keep_corroborated=False)
        if in_time:
            series = (
                series.refitted(rows, line, rng, CONTROLS)
                if series
                else TimeExpert.of(rows, ~is_constant, line, rng)
            )
            experts.append((warp, series))
        if in_groups or is_constant.any():
            experts.append((warp, GroupsExpert.of(rows, line, rng)))
    return experts[::-1]
