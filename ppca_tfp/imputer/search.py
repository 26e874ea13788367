"""Choose the members of the average, by how well they predict cells hidden from them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.imputer import families, scores
from ppca_tfp.imputer.effort import Effort
from ppca_tfp.imputer.ensemble import Group
from ppca_tfp.imputer.families import Kind, Linear, Mixtures, Trial
from ppca_tfp.imputer.folds import HiddenCells
from ppca_tfp.imputer.members import FEW_COLUMNS, PackedDensity
from ppca_tfp.imputer.starts import Fold, uncentred
from ppca_tfp.imputer.warps import Warp
from ppca_tfp.limits import AFFORDABLE_CELLS
from ppca_tfp.linalg.threads import map_items
from ppca_tfp.typing import Array, Mask

_SMALLEST_WEIGHT = 0.03
# A start must be expected to remove this share of the squared error.
_SMALLEST_GAIN = 3e-4
_MOST_MEMBERS = 40
_STARTS_AT_ONCE = 4


class Search:
    """Trials of members on every fold, added while they lower the error of the average.

    A *start* is a member on each fold. A *view* is the table through one of the warps.
    """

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
        self._data, self._warps = data, warps
        self._folds: list[list[Fold]] = []
        self._records: scores.Records = {}
        self._left = effort.budget

    def run(self, further: Array) -> tuple[list[Group], scores.Forecast, Density]:
        """Return the groups, their average's forecast, and the linear fit in straight units.

        The chosen members also learn from the `further` rows (n, D), of which there may be none.
        """
        effort, masks = self._effort, self._hidden.masks
        self._try(families.linear_kinds(len(self._warps), effort.n_columns))
        for view in range(len(self._warps)):
            own = [record for kind, record in self._records.items() if kind.view == view]
            best = min(own, key=lambda record: record.errors @ record.errors)
            pairs = zip(masks, map(_density, best.starts[0]), strict=True)
            self._folds.append([Fold.of(self._rows(view, m), m, effort, fit) for m, fit in pairs])
        # Factors blur an exact relation, such as a total beside its parts, and the few steps that
        # each member takes are not enough to sharpen it.
        self._folds[0] = min(self._folds[0], families.refilled(self._folds[0]), key=self._loss)
        self._explore()
        if not effort.is_short:  # Else it needs all the shrinkage that it can get.
            self._records = scores.simplified(self._records)
        while chosen := self._most_gainful():
            self._try(chosen)
        linear = self._folds[0][0].parent
        return *self._finish(further), linear

    def _map(self, fit: Callable[[Any], Any], jobs: list[Any]) -> list[Any]:
        """Fit side by side, unless each member holds many copies of a large, wide table."""
        if self._effort.is_short and 2 * self._data.size > AFFORDABLE_CELLS:
            return [fit(job) for job in jobs]
        return map_items(fit, jobs)

    def _rows(self, view: int, hidden: Mask, *further: Array) -> Array:
        rows = self._warps[view].forward(np.vstack([self._data, *further]), keep_corroborated=False)
        rows[: len(hidden)][hidden] = np.nan
        return rows

    def _loss(self, straight: list[Fold]) -> float:
        cells = np.concatenate([fold.filled.data[fold.hidden] for fold in straight])
        errors = self._hidden.errors(self._warps[0].of_columns(self._hidden.columns).inverse(cells))
        return float(errors @ errors)

    def _explore(self) -> None:
        """Climb each ladder, until more clusters earn no weight or cost too much."""
        ladders, weights = families.ladders(self._folds[0]), scores.weights(self._records)
        for rung in range(max(map(len, ladders))):
            earned = np.bincount([kind.view for kind in weights], list(weights.values()))
            wanted = [
                kind._replace(view=view)
                for ladder in ladders
                for kind in ladder[rung : rung + 1]
                for view in np.argsort(-earned).tolist()
                # Only the first and cheapest kinds are tried through the worse warp too.
                if view == earned.argmax() or (rung == 0 and type(kind.family) is Mixtures)
            ]
            # Two starts show how much more of them would help.
            self._try([kind for kind in self._affordable(wanted) for _ in range(2)])
            weights = scores.weights(self._records)
            useful = {k._replace(view=0) for k in wanted if weights.get(k, 0) > _SMALLEST_WEIGHT}
            ladders = [own for own in ladders if rung == 0 or useful.intersection(own)]

    def _affordable(self, wanted: list[Kind]) -> list[Kind]:
        chosen, left = [], self._left
        for kind in wanted:
            # Factors blur a category's indicators, so a narrow table always tries one Gaussian.
            is_basic = kind.family == families.SINGLE and self._effort.n_columns < FEW_COLUMNS
            if is_basic or 2 * self._cost(kind) <= families.FIRST_TRY_SHARE * left:
                chosen.append(kind)
                left -= 2 * self._cost(kind)
        return chosen

    def _most_gainful(self) -> list[Kind]:
        """Choose the next starts greedily, by their expected gain for their cost.

        With weight w and variance V between starts, m members add w² V / m to the squared error.
        Even where that is negligible, multiple imputations need enough members to draw from.
        """
        weights, n_folds = scores.weights(self._records), self._effort.n_folds
        starts = {kind: len(self._records[kind].starts) for kind in weights if kind.n_clusters}
        costs = {kind: self._cost(kind) for kind in starts}
        smallest = _SMALLEST_GAIN * abs(scores.losses(self._records).sum())
        chosen, left = list[Kind](), self._left
        for _ in range(_STARTS_AT_ONCE):
            worth = {}
            for kind, count in starts.items():
                excess = weights[kind] ** 2 * self._records[kind].start_variance.sum() / n_folds
                gain = excess / count - excess / (count + 1)
                most = _MOST_MEMBERS if gain > smallest else scores.EXPECTED_MEMBERS * weights[kind]
                if count * n_folds < most and costs[kind] <= left:
                    worth[kind] = gain / costs[kind]
            if worth:
                chosen.append(best := max(worth, key=worth.__getitem__))
                starts[best] += 1
                left -= costs[best]
        return chosen

    def _try(self, chosen: list[Kind]) -> None:
        """Add a start for each entry, and score the kinds again."""
        n_folds = self._effort.n_folds
        jobs = [(kind, fold, self._rng.spawn(1)[0]) for kind in chosen for fold in range(n_folds)]
        trials = self._map(lambda job: self._trial(*job), jobs)
        for kind in dict.fromkeys(chosen):
            new = [trials[i * n_folds :][:n_folds] for i, each in enumerate(chosen) if each == kind]
            earlier = self._records[kind].starts if kind in self._records else []
            self._records[kind] = scores.scored(earlier + new, self._warps[kind.view], self._hidden)
        self._left -= sum(map(self._cost, chosen))
        self._report(-scores.losses(self._records).sum() / max(len(self._hidden.truth), 1))

    def _trial(self, kind: Kind, number: int, rng: np.random.Generator) -> Trial:
        family, view, n_clusters = kind
        if isinstance(family, Linear):
            hidden = self._hidden.masks[number]
            return family.trial(self._rows(view, hidden), hidden, self._effort, rng)
        return family.trial(self._folds[view][number], n_clusters, rng)

    def _cost(self, kind: Kind) -> float:
        if isinstance(kind.family, Linear):
            return 0
        return kind.family.cost(self._folds[kind.view], kind.n_clusters)

    def _finish(self, further: Array) -> tuple[list[Group], scores.Forecast]:
        """Drop the kinds that earned no weight, and let the others learn from every cell.

        Further rows change the members too much for their trials to vouch for them. So then the
        hidden cells, which can be spared, stay hidden, and the finished members are scored anew.
        """
        shares, masks = scores.weights(self._records, 0), self._hidden.masks
        least = min(_SMALLEST_WEIGHT, max(shares.values()))
        kept = {kind: record for kind, record in self._records.items() if shares[kind] >= least}
        jobs = [
            (kind, trial)
            for kind, record in kept.items()
            for start in record.starts
            # A linear member goes on from its fullest fold: it can drop a factor, but not add one.
            for trial in (
                start if kind.n_clusters else [max(start, key=lambda t: _density(t).rank)]
            )
        ]
        self._records, self._folds = {}, []
        is_retested = len(further) > 0 and len(masks) == 1
        views = [
            uncentred(self._rows(view, masks[0] & is_retested, further))
            for view in range(len(self._warps))
        ]

        def finished(job: tuple[Kind, Trial]) -> Trial:
            table, trial = views[job[0].view], job[1]
            member = trial.finish(table)
            if is_retested:
                moments = member.gap_moments(table.data[: len(self._data)], masks[0])
                trial = trial._replace(moments=moments)
            return trial._replace(member=member)

        trials: dict[Kind, list[Trial]] = {kind: [] for kind in kept}
        for (kind, _), trial in zip(jobs, self._map(finished, jobs), strict=True):
            trials[kind].append(trial)
        needed: dict[Kind, int] = {}
        if is_retested:
            for kind, own in trials.items():
                kept[kind] = scores.scored([[t] for t in own], self._warps[kind.view], self._hidden)
            needed = scores.members_needed(kept)
        groups = [
            Group(
                kind.name,
                self._warps[kind.view],
                [trial.member for trial in trials[kind]],
                np.full(self._effort.n_columns, weight),
                needed.get(kind),
            )
            for kind, weight in scores.weights(kept, 0).items()
            if weight > 0
        ]
        return groups, scores.forecast(kept, self._hidden)


def _density(linear: Trial) -> Density:
    assert isinstance(linear.member, PackedDensity)
    return linear.member.density
