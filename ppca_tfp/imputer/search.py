"""Choose the members of the average, by how well they predict cells hidden from them."""

from collections.abc import Callable

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer import kinds, scores, stacking
from ppca_tfp.imputer.effort import Effort
from ppca_tfp.imputer.ensemble import Group
from ppca_tfp.imputer.folds import HiddenCells
from ppca_tfp.imputer.kinds import Kind
from ppca_tfp.imputer.members import LowRank
from ppca_tfp.imputer.members.trials import Fold, Parent, Trial
from ppca_tfp.imputer.trend import FEW_COLUMNS
from ppca_tfp.imputer.warps import Warp
from ppca_tfp.linalg.threads import map_items
from ppca_tfp.typing import Array

_EXTRA_FACTORS = 2
_SMALLEST_WEIGHT, _POOR_VIEW = 0.03, 0.25
# The share of the budget that first tries may take.
_EXPLORING = 0.7
# A start must be expected to remove this share of the squared error.
_SMALLEST_GAIN = 3e-4
# With fewer rows for each column than this, shrinkage is needed, and so never simplified away.
_ROWS_PER_COLUMN = 5
_MOST_MEMBERS = 40
_STARTS_AT_ONCE = 4


class Search:
    """Trials of members on every fold, added while they lower the error of the average.

    linear : the best single Gaussian in straight units, once `run` has returned.
    """

    linear: Density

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
        self._records: scores.Records = {}
        self._spent = 0.0

    def run(self) -> tuple[list[Group], scores.Forecast]:
        """Return the fitted groups, and how their average did on the hidden cells."""
        self._try(kinds.linear_kinds(len(self._warps), self._effort.n_columns))
        for view, folds in enumerate(self._folds):
            own = [record for kind, record in self._records.items() if kind.view == view]
            best = min(own, key=lambda record: record.errors @ record.errors)
            self._parents.append(list(map(Parent.of, folds, best.starts[0])))
        self.linear = self._parents[0][0].density
        if self._effort.can_settle():
            self._settle()
        self._explore()
        if self._effort.n_rows >= _ROWS_PER_COLUMN * self._effort.n_columns:
            self._records = scores.simplified(self._records)
        while chosen := self._best_buys():
            self._try(chosen)
        return self._finish()

    def _settle(self) -> None:
        """Start the straight mixtures from a full Gaussian's fill, if that is the better one.

        Factors blur an exact relation, such as a total beside its parts, and the few steps that
        each member takes are not enough to sharpen it.
        """
        pairs, warp = list(zip(self._folds[0], self._parents[0], strict=True)), self._warps[0]

        def loss(parents: list[Parent]) -> float:
            cells = [p.filled[mask] for p, mask in zip(parents, self._hidden.masks, strict=True)]
            means = warp.of_columns(self._hidden.columns).inverse(np.concatenate(cells))
            return np.square(self._hidden.errors(means)).sum()

        settled = map_items(lambda pair: pair[0].settled(pair[1]), pairs)
        if loss(settled) < loss(self._parents[0]):
            self._parents[0] = [
                parent._replace(filled=rival.filled)
                for parent, rival in zip(self._parents[0], settled, strict=True)
            ]
            n_rows, n_columns = self._effort[:2]
            if n_columns <= min(n_rows / _ROWS_PER_COLUMN, FEW_COLUMNS):
                self.linear = settled[0].density

    def _explore(self) -> None:
        """Climb each family's ladder, until more clusters earn no weight or cost too much."""
        ladders, views = kinds.ladders(self._effort), list(range(len(self._warps)))
        for rung in range(max(map(len, ladders.values()))):
            views = self._ranked(views, _POOR_VIEW if rung > 0 else -1)
            wanted = [
                Kind(family, view, n_clusters)
                for family, sizes in ladders.items()
                for n_clusters in sizes[rung : rung + 1]
                for view in views[: 1 if family in kinds.DEAR else None]
            ]
            # Two starts show how much more of them would help.
            self._try([kind for kind in self._affordable(wanted) for _ in range(2)])
            if rung > 0:
                weights = scores.weights(self._records)
                useful = [kind.family for kind in wanted if weights.get(kind, 0) > _SMALLEST_WEIGHT]
                ladders = {family: ladders[family] for family in useful}

    def _ranked(self, views: list[int], smallest_weight: float) -> list[int]:
        """Order the warps by the weight that they have earned, dropping any with too little."""
        weights = scores.weights(self._records)
        earned = {view: sum(w for k, w in weights.items() if k.view == view) for view in views}
        best, *others = sorted(views, key=lambda view: -earned[view])
        return [best, *(view for view in others if earned[view] > smallest_weight)]

    def _affordable(self, wanted: list[Kind]) -> list[Kind]:
        budget = self._effort.budget
        chosen, left = [], _EXPLORING * budget - self._spent
        for kind in wanted:
            if 2 * self._cost(kind) <= min(left, kinds.DEAREST_KIND * budget):
                chosen.append(kind)
                left -= 2 * self._cost(kind)
        return chosen

    def _best_buys(self) -> list[Kind]:
        """Choose the next starts by their expected gain for their cost.

        With weight w and variance V between starts, m members add w² V / m to the squared error.
        Even where that is negligible, multiple imputations need enough members to draw from.
        """
        weights, n_folds = scores.weights(self._records), self._effort.n_folds
        starts = {kind: len(self._records[kind].starts) for kind in weights if kind.n_clusters}
        smallest = _SMALLEST_GAIN * abs(scores.losses(self._records).sum())
        chosen, left = list[Kind](), self._effort.budget - self._spent
        for _ in range(_STARTS_AT_ONCE):
            worth = {}
            for kind, count in starts.items():
                excess = weights[kind] ** 2 * self._records[kind].unrest.sum() / n_folds
                gain = excess / count - excess / (count + 1)
                most = _MOST_MEMBERS if gain > smallest else scores.EXPECTED_MEMBERS * weights[kind]
                if count * n_folds < most and self._cost(kind) <= left:
                    worth[kind] = gain / self._cost(kind)
            if worth:
                chosen.append(best := max(worth, key=worth.__getitem__))
                starts[best] += 1
                left -= self._cost(best)
        return chosen

    def _try(self, chosen: list[Kind]) -> None:
        """Add a start for each entry, and score the kinds again."""
        n_folds = self._effort.n_folds
        jobs = [(kind, fold, self._rng.spawn(1)[0]) for kind in chosen for fold in range(n_folds)]
        trials = map_items(lambda job: self._trial(*job), jobs)
        for kind in dict.fromkeys(chosen):
            new = [trials[i * n_folds :][:n_folds] for i, each in enumerate(chosen) if each == kind]
            earlier = self._records[kind].starts if kind in self._records else []
            self._records[kind] = scores.scored(earlier + new, self._warps[kind.view], self._hidden)
        self._spent += sum(self._cost(kind) for kind in chosen if kind.n_clusters)
        self._report(-scores.losses(self._records).sum() / max(len(self._hidden.truth), 1))

    def _trial(self, kind: Kind, number: int, rng: np.random.Generator) -> Trial:
        fold = self._folds[kind.view][number]
        if kind.n_clusters == 0:
            noise = "isotropic" if kind.family == kinds.PCA else "diagonal"
            return fold.linear(self._effort.linear_rank(), noise, rng)
        parent = self._parents[kind.view][number]
        if kind.family == kinds.LOCAL:
            return fold.local(parent, kind.n_clusters, rng)
        if kind.family == kinds.LOW_RANK:
            return fold.low_rank(parent, kind.n_clusters, self._rank(kind), rng)
        return fold.full(parent, kind.n_clusters, kind.family == kinds.FIRM, rng)

    def _rank(self, kind: Kind) -> int:
        supported = max(parent.density.rank for parent in self._parents[kind.view])
        return min(self._effort.mixture_rank(kind.n_clusters), supported + _EXTRA_FACTORS)

    def _cost(self, kind: Kind) -> float:
        if kind.family == kinds.LOW_RANK:
            return self._effort.low_rank_cost(kind.n_clusters, self._rank(kind))
        if kind.family == kinds.LOCAL:
            return self._effort.local_cost(kind.n_clusters)
        return self._effort.full_cost(kind.n_clusters)

    def _finish(self) -> tuple[list[Group], scores.Forecast]:
        """Drop the kinds that earned no weight, and show the others the hidden cells too."""
        cells = self._hidden.columns, self._effort.n_columns
        shares = stacking.column_weights(*scores.evidence(self._records, 0), *cells).mean(axis=1)
        kept = {
            kind: record
            for (kind, record), share in zip(self._records.items(), shares, strict=True)
            if share >= min(_SMALLEST_WEIGHT, shares.max())
        }
        weights = stacking.column_weights(*scores.evidence(kept, 0), *cells)
        jobs = [
            (kind, trial)
            for kind, record in kept.items()
            for start in record.starts
            for trial in (start if kind.n_clusters else [max(start, key=_rank_of)])
        ]
        fitted = map_items(lambda job: job[1].finish(self._tables[job[0].view]), jobs)
        groups = [
            Group(
                kind.name,
                self._warps[kind.view],
                [member for job, member in zip(jobs, fitted, strict=True) if job[0] == kind],
                own_weights,
            )
            for kind, own_weights in zip(kept, weights, strict=True)
        ]
        return groups, scores.forecast(kept, weights, self._hidden)


def _rank_of(linear: Trial) -> int:
    """A linear member goes on from its fullest fold, since it can drop a factor but not add one."""
    assert isinstance(linear.member, LowRank)
    return linear.member.point_estimate.rank
