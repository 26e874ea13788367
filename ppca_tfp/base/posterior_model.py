"""Handing a posterior over a model's parameters to ArviZ."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppca_tfp.arguments import check_count
from ppca_tfp.base.imputing_model import PredictiveModel
from ppca_tfp.data.measured import plain_table
from ppca_tfp.data.readings import PartlyKnown, Readings
from ppca_tfp.limits import AFFORDABLE_CELLS, check_size
from ppca_tfp.typing import Array, Indices, Seed, TableLike

# A predictive check overlays its tables, so it needs far fewer than a summary needs draws.
_USUAL_DRAWS, _REPLICATES = 1000, 200


class Draws(NamedTuple):
    """S draws from each of C chains. A draw's place is its (chain, draw).

    values : each parameter's, (C, S, ...).
    axes : the names of each parameter's other axes.
    log_densities : takes a place and rows (N, D) to log p(observed cells | parameters), (N,).
    new_rows : takes a place, a count N and a generator to rows (N, D) from those parameters.
    most_scored : how many draws in all `log_densities` is quick enough for, if that is a limit.
    """

    values: dict[str, Array]
    axes: dict[str, list[str]]
    log_densities: Callable[[Any, Array], Array]
    new_rows: Callable[[Any, int, np.random.Generator], Array]
    most_scored: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """(C, S)."""
        return next(iter(self.values.values())).shape[:2]


class PosteriorModel(PredictiveModel):
    """A model that can hold a posterior over its parameters."""

    def to_arviz(
        self, X: TableLike = None, *, n_draws: int | None = None, random_state: Seed = None
    ) -> Any:
        """Return the posterior of a VI, VB or HMC fit as an `arviz.InferenceData`.

        Given the table `X`, it also has "x" in the groups `observed_data`, `posterior_predictive`
        and `log_likelihood`. The last is by row, with the row's own variables summed out. A table
        with gaps beyond limits has no `posterior_predictive`, because different cells would be
        censored in each replicate.

        `n_draws` is for each chain, and a sampler's are thinned to it. By default it is 1,000, or
        fewer if they would take over 256 MiB. With `X`, a `JointModel` whose rows have variables of
        their own gives 400 in all, since it sums them out again for each.
        """
        self._require_fit()
        if X is not None:
            self._require_gaussian_noise("to_arviz with a table")
        data = None if X is None else self._new_rows(X)
        arviz, rng = _import_arviz(), self._generator(random_state, "arviz")
        probe = self._posterior_draws(1, rng)
        size = sum(part.size for part in probe.values.values())
        size += 0 if data is None else probe.shape[0] * len(data)
        if n_draws is None:
            n_draws = int(np.clip(8 * AFFORDABLE_CELLS // size, 1, _USUAL_DRAWS))
            if data is not None and probe.most_scored:
                n_draws = min(n_draws, probe.most_scored // probe.shape[0])
        n_draws = check_count("n_draws", n_draws, 1)
        check_size("These draws", (n_draws, size), "Lower n_draws, or pass fewer rows.")
        draws = self._posterior_draws(n_draws, rng)
        coords: dict[str, Any] = {"column": list(self._schema_.labels)}
        groups = {"posterior": arviz.dict_to_dataset(draws.values, coords=coords, dims=draws.axes)}
        if data is not None:
            # An empty row's likelihood is 1 at every draw, which has no tail for `loo` to smooth.
            rows = data.readings() if isinstance(data, PartlyKnown) else Readings(data)
            kept = np.flatnonzero(np.isfinite(rows.values).any(axis=1))
            if not len(kept):
                raise ValueError("X has no observed cell. Leave it out for the posterior alone.")
            table = plain_table(X)
            has_labels = isinstance(table, pd.DataFrame) and table.index.nlevels == 1
            coords["row"] = table.index[kept].to_numpy() if has_labels else kept
            groups |= _row_groups(draws, rows[kept], coords, rng)
        return arviz.InferenceData(**groups)

    def _posterior_draws(self, n_draws: int, rng: np.random.Generator) -> Draws:
        """Return up to `n_draws` from each chain. Independent draws make one chain."""
        raise NotImplementedError


def thinned(n_held: int, most: int) -> Indices:
    """Return the places of up to `most` draws, evenly spread among `n_held`."""
    return np.linspace(0, n_held - 1, min(most, n_held)).round().astype(int)


def _row_groups(
    draws: Draws, rows: Readings, coords: dict[str, Any], rng: np.random.Generator
) -> dict[str, Any]:
    """Return the groups that describe rows (N, D)."""

    def group(values: Array, axes: list[str], **more: Any) -> Any:
        return _import_arviz().dict_to_dataset(
            {"x": values}, coords=coords | more, dims={"x": axes}, default_dims=[]
        )

    groups = {"observed_data": group(rows.seen, ["row", "column"])}
    if rows.kinds is None or not rows.kinds.any():
        chosen, replicates = _replicates(draws, rows, rng)
        axes = ["chain", "draw", "row", "column"]
        groups["posterior_predictive"] = group(replicates, axes, draw=chosen)
    data: Any = rows.table() if rows.is_uncertain.any() else rows.values
    scores = np.empty((*draws.shape, len(rows)))
    for each in np.ndindex(draws.shape):
        scores[each] = draws.log_densities(each, data)
    return groups | {"log_likelihood": group(scores, ["chain", "draw", "row"])}


def _replicates(draws: Draws, rows: Readings, rng: np.random.Generator) -> tuple[Indices, Array]:
    """Return some draws' places, and a table from each with the gaps and errors of these rows."""
    (n_chains, n_draws), data = draws.shape, rows.values
    most = min(_REPLICATES, AFFORDABLE_CELLS // data.size)
    chosen = thinned(n_draws, max(most // n_chains, 1))
    check_size("These replicates", (n_chains, len(chosen), *data.shape), "Pass fewer rows.")
    replicates = np.empty((n_chains, len(chosen), *data.shape))
    for chain, place in np.ndindex(replicates.shape[:2]):
        replicates[chain, place] = draws.new_rows((chain, chosen[place]), len(data), rng)
    if rows.errors is not None:
        replicates += np.sqrt(rows.errors) * rng.standard_normal(replicates.shape)
    replicates[..., np.isnan(data)] = np.nan
    return chosen, replicates


def _import_arviz() -> Any:
    try:
        import arviz
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            'to_arviz needs ArviZ. Run `pip install ".[arviz]"` in a clone of ppca_tfp, or '
            '`pip install "arviz<1"`.'
        ) from error
    return arviz
