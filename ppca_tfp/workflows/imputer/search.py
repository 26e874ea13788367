"""Choose the members of the average, by how well they predict cells hidden from them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.gaussian.threads import map_items
from ppca_tfp.typing import Array, Mask
from ppca_tfp.workflows.imputer import members, stacking
from ppca_tfp.workflows.imputer.effort import Effort
from ppca_tfp.workflows.imputer.ensemble import Group, Moments, mixed
from ppca_tfp.workflows.imputer.folds import HiddenCells
from ppca_tfp.workflows.imputer.members import Fold, Trial
from ppca_tfp.workflows.imputer.warps import Warp

_CLUSTER_COUNTS = (3, 8, 20, 50, 125)
_FEWEST_CLUSTER_ROWS = 6
_SMALLEST_WEIGHT = 0.03
# As shares of the mean squared error.
_SMALLEST_GAIN = 0.002
_MOST_STARTS = 16


class Kind(NamedTuple):
    """A kind of member: which warp it sees the table through, its size and its noise."""

    view: int
    n_clusters: int = 1
    noise: str = "diagonal"

    @property
    def name(self) -> str:
        """Describe the kind for people."""
        linear = "factor analysis" if self.noise == "diagonal" else "PCA"
        model = f"Bayesian {linear}" if self.n_clusters == 1 else f"mixture of {self.n_clusters}"
        return model + ", warped" * self.view


class Search:
    """Trials of members on every fold, added while they lower the error of the average."""

    def __init__(
        self,
        data: Array,
        warps: list[Warp],
        hidden: HiddenCells,
        effort: Effort,
        rng: np.random.Generator,
        report: Callable[[float], None],
    ) -> None:
        self._warps, self._hidden = warps, hidden
        self._effort, self._rng, self._report = effort, rng, report
        self._views = [warp.forward(data, keep_corroborated=False) for warp in warps]
        self._folds = [[_fold(view, mask) for mask in hidden.masks] for view in self._views]
        self._filled: dict[int, list[Array]] = {}
        self._trials: dict[Kind, list[list[Trial]]] = {}
        self._moments: dict[Kind, Moments] = {}
        self._spent = 0.0

    def run(self) -> tuple[list[Group], Moments]:
        """Return the fitted groups, and their average's moments (C,) for the hidden cells."""
        views = range(len(self._views))
        self._try([*map(Kind, views), Kind(0, noise="isotropic")])
        for view, folds in enumerate(self._folds):
            parents = self._trials[Kind(view)][0]
            self._filled[view] = [
                predict.impute(parent.fit.density, fold.table.data)
                for fold, parent in zip(folds, parents, strict=True)
            ]
        self._climb()
        self._restart()
        return self._finish()

    def _climb(self) -> None:
        """Try ever more clusters, until they earn no weight or cost too much."""
        views = list(range(len(self._views)))
        for n_clusters in _CLUSTER_COUNTS:
            kinds = [Kind(view, n_clusters) for view in views]
            is_too_fine = n_clusters * _FEWEST_CLUSTER_ROWS > self._effort.n_rows
            if is_too_fine or self._spent + sum(map(self._cost, kinds)) > 0.7 * self._effort.budget:
                return
            self._try(kinds)
            weights = self._weights()
            views = [kind.view for kind in kinds if weights[kind] > _SMALLEST_WEIGHT]
            if n_clusters == _CLUSTER_COUNTS[0]:
                views = [kind.view for kind in kinds]
            if not views:
                return

    def _restart(self) -> None:
        """Add starts where they are expected to gain most for their cost.

        The average of S starts with weight w has an excess error of w² V / S, where V is the
        variance between starts. V is taken to be the same for every kind.
        """
        losses = [self._loss()]
        while len(losses) < 4 or losses[-1] < (1 - _SMALLEST_GAIN) * losses[-4]:
            weights, chosen = self._weights(), list[Kind]()
            starts = {kind: len(self._trials[kind]) for kind in weights if kind.n_clusters > 1}
            for _ in range(2):
                left = self._effort.budget - self._spent - sum(map(self._cost, chosen))
                worth = {
                    kind: weights[kind] ** 2 / (count * (count + 1) * self._cost(kind))
                    for kind, count in starts.items()
                    if weights[kind] > _SMALLEST_WEIGHT
                    and count < _MOST_STARTS
                    and self._cost(kind) <= left
                }
                if worth:
                    chosen.append(max(worth, key=worth.__getitem__))
                    starts[chosen[-1]] += 1
            if not chosen:
                return
            self._try(chosen)
            losses.append(self._loss())

    def _try(self, kinds: list[Kind]) -> None:
        """Give each kind one more start on every fold."""
        n_folds = self._effort.n_folds
        jobs = [(kind, fold) for kind in kinds for fold in range(n_folds)]
        seeded = list(zip(jobs, self._rng.spawn(len(jobs)), strict=True))
        trials = map_items(lambda job: self._trial(*job[0], job[1]), seeded)
        for number, kind in enumerate(kinds):
            starts = self._trials.setdefault(kind, [])
            starts.append(trials[number * n_folds : (number + 1) * n_folds])
            warped = mixed([tuple(np.hstack([each[1:] for each in start])) for start in starts])
            warp = self._warps[kind.view].of_columns(self._hidden.columns)
            self._moments[kind] = warp.moments(*warped)
            self._spent += self._cost(kind) if kind.n_clusters > 1 else 0
        self._report(-np.sqrt(self._loss()))

    def _trial(self, kind: Kind, number: int, rng: np.random.Generator) -> Trial:
        fold = self._folds[kind.view][number]
        if kind.n_clusters == 1:
            return fold.linear_trial(self._effort.linear_rank(), kind.noise, rng)
        parent = self._trials[Kind(kind.view)][0][number].fit.density
        filled = self._filled[kind.view][number]
        return fold.mixture_trial(parent, filled, kind.n_clusters, self._rank(kind), rng)

    def _rank(self, kind: Kind) -> int:
        supported = max(trial.fit.density.rank for trial in self._trials[Kind(kind.view)][0])
        return min(self._effort.mixture_rank(kind.n_clusters), supported + members.EXTRA_FACTORS)

    def _cost(self, kind: Kind) -> float:
        return self._effort.n_folds * self._effort.mixture_cost(kind.n_clusters, self._rank(kind))

    def _errors(self, kinds: list[Kind]) -> Array:
        return np.array([self._hidden.errors(self._moments[kind][0]) for kind in kinds])

    def _weights(self) -> dict[Kind, float]:
        errors = self._errors(list(self._trials))
        return dict(zip(self._trials, stacking.best_weights(errors @ errors.T), strict=True))

    def _loss(self) -> float:
        weights = self._weights()
        errors = np.array(list(weights.values())) @ self._errors(list(weights))
        return float(errors @ errors) / max(len(errors), 1)

    def _finish(self) -> tuple[list[Group], Moments]:
        """Drop the kinds that earned no weight, and show the others the hidden cells too."""
        n_columns, columns = self._effort.n_columns, self._hidden.columns
        weights = stacking.column_weights(self._errors(list(self._trials)), columns, n_columns)
        is_kept = weights.mean(axis=1) > _SMALLEST_WEIGHT
        kinds = [kind for kind, kept in zip(self._trials, is_kept, strict=True) if kept]
        weights = stacking.column_weights(self._errors(kinds), columns, n_columns)
        tables = [Table(view) for view in self._views]

        def finish(job: tuple[Kind, Trial, np.random.Generator]) -> Density:
            kind, trial, rng = job
            if kind.n_clusters > 1:
                return members.finish_mixture(trial.fit, tables[kind.view])
            return members.finish_linear(trial.fit.density, tables[kind.view], kind.noise, rng)

        jobs = [
            (kind, trial, *self._rng.spawn(1))
            for kind in kinds
            for start in self._trials[kind]
            for trial in (start if kind.n_clusters > 1 else start[:1])
        ]
        fitted = list(zip(jobs, map_items(finish, jobs), strict=True))
        groups = [
            Group(
                kind.name, self._warps[kind.view], [d for job, d in fitted if job[0] == kind], row
            )
            for kind, row in zip(kinds, weights, strict=True)
        ]
        return groups, mixed([self._moments[kind] for kind in kinds], weights[:, columns])


def _fold(view: Array, hidden: Mask) -> Fold:
    return Fold(Table(np.where(hidden, np.nan, view)), hidden)
