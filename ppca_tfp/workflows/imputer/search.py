"""Choose the members of the average, by how well they predict cells hidden from them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.gaussian.threads import map_items
from ppca_tfp.typing import Array
from ppca_tfp.workflows.imputer import stacking
from ppca_tfp.workflows.imputer.effort import Effort
from ppca_tfp.workflows.imputer.ensemble import Group, Moments, mixed
from ppca_tfp.workflows.imputer.folds import HiddenCells
from ppca_tfp.workflows.imputer.members import Fold, Parent, Trial
from ppca_tfp.workflows.imputer.warps import Warp

FACTORS, PCA = "Bayesian factor analysis", "Bayesian PCA"
FIRM, LOOSE, LOW_RANK = "firm Gaussians", "loose Gaussians", "factor analysers"

# Each family's cluster counts are tried in turn.
_LADDERS = {FIRM: (1, 6, 24), LOOSE: (12, 36, 100, 300), LOW_RANK: (3, 8, 20, 50, 125)}
_FEWEST_CLUSTER_ROWS = 6
# With fewer columns than this, each can afford its own noise, and a full covariance.
_MANY_COLUMNS = 32
_EXTRA_FACTORS = 2
_SMALLEST_WEIGHT = 0.03
# Shares of the budget: for a kind's first two starts, and for all such first tries.
_DEAREST_KIND, _EXPLORING = 0.35, 0.7
# A start must be expected to remove this share of the squared error.
_SMALLEST_GAIN = 3e-4
_MOST_MEMBERS = 40
_STARTS_AT_ONCE = 4


class Kind(NamedTuple):
    """A kind of member: its family, which warp it sees the table through, and its size."""

    family: str
    view: int
    n_clusters: int = 0

    @property
    def name(self) -> str:
        """Describe the kind for people."""
        model = {0: self.family, 1: "one Gaussian"}.get(self.n_clusters)
        return (model or f"{self.n_clusters} {self.family}") + ", warped" * self.view


class Record(NamedTuple):
    """How a kind's S starts did on the hidden cells.

    moments : of their average, in the data's units.
    errors : (C,) of their average.
    unrest : (C,) the variance of the error from one start to the next.
    """

    starts: list[list[Trial]]
    moments: Moments
    errors: Array
    unrest: Array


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
        self._hidden, self._effort, self._rng, self._report = hidden, effort, rng, report
        self._warps = warps
        self._tables = [Table(warp.forward(data, keep_corroborated=False)) for warp in warps]
        self._folds = [
            [Fold(Table(np.where(mask, np.nan, table.data)), mask) for mask in hidden.masks]
            for table in self._tables
        ]
        self._parents: list[list[Parent]] = []
        self._records: dict[Kind, Record] = {}
        self._spent = 0.0

    def run(self) -> tuple[list[Group], Moments]:
        """Return the fitted groups, and their average's moments (C,) for the hidden cells."""
        is_wide = self._effort.n_columns >= _MANY_COLUMNS
        linear = [Kind(FACTORS, view) for view in range(len(self._warps))]
        self._try(linear + [Kind(PCA, 0)] * is_wide)
        for kind in linear:
            trials = zip(self._folds[kind.view], self._records[kind].starts[0], strict=True)
            self._parents.append([_parent(fold, trial) for fold, trial in trials])
        is_full_dear = (
            2 * self._cost(Kind(LOOSE, 0, _LADDERS[LOOSE][0])) > _DEAREST_KIND * self._effort.budget
        )
        is_short = is_wide and self._effort.n_rows < 2 * self._effort.n_columns
        self._explore([FIRM, LOOSE] + [LOW_RANK] * (is_short or is_full_dear))
        while kinds := self._best_buys():
            self._try(kinds)
        return self._finish()

    def _explore(self, families: list[str]) -> None:
        """Climb each family's ladder, until more clusters earn no weight or cost too much."""
        views = list(range(len(self._warps)))
        for rung in range(max(map(len, _LADDERS.values()))):
            kinds = [
                Kind(family, view, n_clusters)
                for family in families
                for n_clusters in _LADDERS[family][rung : rung + 1]
                # The dearest family is tried only through the better warp.
                for view in views[: 1 if family == LOW_RANK else None]
            ]
            self._try([kind for kind in self._affordable(kinds) for _ in range(2)])
            weights = self._weights()
            earned = [sum(w for k, w in weights.items() if k.view == view) for view in range(2)]
            views = sorted(views, key=lambda view: -earned[view])
            views = [view for view in views if earned[view] > 0.2] or views
            if rung > 0:
                useful = {kind.family for kind in kinds if weights.get(kind, 0) > _SMALLEST_WEIGHT}
                families = [family for family in families if family in useful]

    def _affordable(self, kinds: list[Kind]) -> list[Kind]:
        budget = self._effort.budget
        chosen, left = [], _EXPLORING * budget - self._spent
        for kind in kinds:
            has_rows = kind.n_clusters * _FEWEST_CLUSTER_ROWS <= self._effort.n_rows
            if has_rows and 2 * self._cost(kind) <= min(left, _DEAREST_KIND * budget):
                chosen.append(kind)
                left -= 2 * self._cost(kind)
        return chosen

    def _best_buys(self) -> list[Kind]:
        """Choose the next starts by their expected gain for their cost.

        With weight w and variance V between starts, m members add w² V / m to the squared error.
        """
        weights, n_folds = self._weights(), self._effort.n_folds
        records = {k: r for k, r in self._records.items() if k.n_clusters > 0}
        excess = {k: weights[k] ** 2 * r.unrest.sum() / n_folds for k, r in records.items()}
        starts = {kind: len(record.starts) for kind, record in records.items()}
        smallest, left = _SMALLEST_GAIN * self._loss(), self._effort.budget - self._spent
        chosen: list[Kind] = []
        for _ in range(_STARTS_AT_ONCE):
            worth = {
                kind: gain / self._cost(kind)
                for kind, count in starts.items()
                if (gain := excess[kind] / (count * (count + 1))) > smallest
                and count * n_folds < _MOST_MEMBERS
                and self._cost(kind) <= left
            }
            if worth:
                chosen.append(best := max(worth, key=worth.__getitem__))
                starts[best] += 1
                left -= self._cost(best)
        return chosen

    def _try(self, kinds: list[Kind]) -> None:
        """Add a start for each entry, and score the kinds again."""
        n_folds = self._effort.n_folds
        jobs = [(kind, fold, *self._rng.spawn(1)) for kind in kinds for fold in range(n_folds)]
        trials = map_items(lambda job: self._trial(*job), jobs)
        for kind in dict.fromkeys(kinds):
            new = [trials[i * n_folds :][:n_folds] for i, each in enumerate(kinds) if each == kind]
            earlier = self._records[kind].starts if kind in self._records else []
            self._records[kind] = self._scored(kind, earlier + new)
        self._spent += sum(self._cost(kind) for kind in kinds if kind.n_clusters > 0)
        self._report(-np.sqrt(self._loss() / max(len(self._hidden.truth), 1)))

    def _trial(self, kind: Kind, number: int, rng: np.random.Generator) -> Trial:
        fold = self._folds[kind.view][number]
        if kind.n_clusters == 0:
            noise = "isotropic" if kind.family == PCA else "diagonal"
            return fold.linear(self._effort.linear_rank(), noise, rng)
        parent = self._parents[kind.view][number]
        if kind.family == LOW_RANK:
            return fold.low_rank(parent, kind.n_clusters, self._rank(kind), rng)
        return fold.full(parent, kind.n_clusters, kind.family == FIRM, rng)

    def _scored(self, kind: Kind, starts: list[list[Trial]]) -> Record:
        warp = self._warps[kind.view].of_columns(self._hidden.columns)
        warped = np.array([np.hstack([trial.moments for trial in start]) for start in starts])
        moments = warp.moments(*mixed(warped))
        each = self._hidden.errors(warp.moments(warped[:, 0], warped[:, 1])[0])
        unrest = each.var(axis=0, ddof=len(starts) > 1)
        return Record(starts, moments, self._hidden.errors(moments[0]), unrest)

    def _rank(self, kind: Kind) -> int:
        supported = max(parent.density.rank for parent in self._parents[kind.view])
        return min(self._effort.mixture_rank(kind.n_clusters), supported + _EXTRA_FACTORS)

    def _cost(self, kind: Kind) -> float:
        if kind.family == LOW_RANK:
            return self._effort.low_rank_cost(kind.n_clusters, self._rank(kind))
        return self._effort.full_cost(kind.n_clusters)

    def _evidence(self, kinds: list[Kind], fewest_members: int = 0) -> tuple[Array, Array]:
        """Return the errors (J, C), and how much of their squares more members will remove.

        A hidden cell is predicted only by its own fold's starts, but a gap by those of all folds.
        """
        records = [self._records[kind] for kind in kinds]
        starts = np.array([[len(record.starts)] for record in records])
        n_members = np.maximum(starts * self._effort.n_folds, fewest_members)
        passing = np.array([record.unrest for record in records]) * (1 / starts - 1 / n_members)
        return np.array([record.errors for record in records]), passing

    def _weights(self) -> dict[Kind, float]:
        """Weigh the kinds as if each had been given a few more starts."""
        weights = stacking.overall_weights(*self._evidence(list(self._records), 6))
        return dict(zip(self._records, weights, strict=True))

    def _loss(self) -> float:
        errors = sum(w * self._records[kind].errors for kind, w in self._weights().items())
        return float(np.square(errors).sum())

    def _finish(self) -> tuple[list[Group], Moments]:
        """Drop the kinds that earned no weight, and show the others the hidden cells too."""
        cells = self._hidden.columns, self._effort.n_columns
        shares = stacking.column_weights(*self._evidence(list(self._records)), *cells).mean(axis=1)
        is_kept = shares >= min(_SMALLEST_WEIGHT, shares.max())
        kinds = [kind for kind, kept in zip(self._records, is_kept, strict=True) if kept]
        weights = stacking.column_weights(*self._evidence(kinds), *cells)
        jobs = [
            (kind, trial)
            for kind in kinds
            for start in self._records[kind].starts
            for trial in (start if kind.n_clusters else start[:1])
        ]
        fitted = map_items(lambda job: job[1].finish(self._tables[job[0].view]), jobs)
        groups = [
            Group(
                kind.name,
                self._warps[kind.view],
                [member for job, member in zip(jobs, fitted, strict=True) if job[0] == kind],
                shares,
            )
            for kind, shares in zip(kinds, weights, strict=True)
        ]
        moments = [self._records[kind].moments for kind in kinds]
        return groups, mixed(moments, weights[:, self._hidden.columns])


def _parent(fold: Fold, trial: Trial) -> Parent:
    assert isinstance(trial.member, Density)
    return Parent(trial.member, predict.impute(trial.member, fold.table.data))
