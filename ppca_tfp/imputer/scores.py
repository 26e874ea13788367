"""How each kind of member did on the hidden cells, and what an average of them would do."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.imputer import stacking
from ppca_tfp.imputer.families import SINGLE, CurvedMixtures, Kind, Trial
from ppca_tfp.imputer.folds import HiddenCells
from ppca_tfp.imputer.members import Moments, mixed
from ppca_tfp.imputer.warps import Warp
from ppca_tfp.typing import Array

#: Kinds are compared as if each had this many members.
EXPECTED_MEMBERS = 20
#: Predictions skip work that would remove less than this share of the squared error.
NEGLIGIBLE_SHARE = 3e-3
# The share by which simplifying may raise the squared error: always, and if it may be chance.
_TOLERATED_RISE = (0.003, 0.02)


class Record(NamedTuple):
    """A kind's starts, each a trial on every fold.

    moments : of their average, in the data's units.
    errors : (C,) of their average.
    start_variance : (C,) the variance of the error from one start to the next.
    """

    starts: list[list[Trial]]
    moments: Moments
    errors: Array
    start_variance: Array


class Forecast(NamedTuple):
    """What to expect of the finished average, for each hidden cell (C,).

    mean : as predicted, in the data's units.
    errors, std : truth less prediction, and its stated spread, in standard deviations.
    """

    mean: Array
    errors: Array
    std: Array


Records = dict[Kind, Record]


def scored(starts: list[list[Trial]], warp: Warp, hidden: HiddenCells) -> Record:
    """Score the starts of a kind that sees the table through `warp`."""
    warp = warp.of_columns(hidden.columns)
    warped = np.array([np.hstack([trial.moments for trial in start]) for start in starts])
    moments = warp.smeared_moments(*mixed(warped))
    each = hidden.errors(warp.smeared_moments(warped[:, 0], warped[:, 1])[0])
    start_variance = each.var(axis=0, ddof=min(len(starts) - 1, 1))
    return Record(starts, moments, hidden.errors(moments[0]), start_variance)


def evidence(records: Records, fewest_members: int = EXPECTED_MEMBERS) -> tuple[Array, Array]:
    """Return the errors (J, C), and how much of their squares further members will remove.

    A hidden cell is predicted only by its own fold's members, but a gap by those of all folds.
    """
    starts, _, errors, start_variance = zip(*records.values(), strict=True)
    n_starts = np.array([[len(each)] for each in starts])
    n_members = np.maximum(n_starts * len(starts[0][0]), fewest_members)
    return np.array(errors), np.array(start_variance) * (1 / n_starts - 1 / n_members)


def weights(records: Records, fewest_members: int = EXPECTED_MEMBERS) -> dict[Kind, float]:
    """Return each kind's weight in the best average."""
    return dict(
        zip(records, stacking.best_weights(*evidence(records, fewest_members)), strict=True)
    )


def losses(records: Records) -> Array:
    """Return the squared errors (C,) to expect from the best average."""
    errors, reducible = evidence(records)
    shares = stacking.best_weights(errors, reducible)
    return (shares @ errors) ** 2 - shares**2 @ reducible


def members_needed(records: Records) -> dict[Kind, int]:
    """Count the starts of each kind that make the noise of their average negligible.

    With weight w and variance V between starts, m of them misstate the variance by w V / m.
    """
    negligible = NEGLIGIBLE_SHARE * abs(losses(records).sum()) or 1.0
    return {
        kind: 1 + int(weight * records[kind].start_variance.sum() / negligible)
        for kind, weight in weights(records, 0).items()
    }


def forecast(records: Records, hidden: HiddenCells) -> Forecast:
    """Average the kinds, allowing for the members that other folds will add.

    Those lower the errors, and show more of the disagreement between members.
    """
    errors, reducible = evidence(records, 0)
    shares = stacking.best_weights(errors, reducible)
    mean, variance = mixed([record.moments for record in records.values()], shares)
    errors = -hidden.errors(mean)
    variance = variance / hidden.unit**2 + shares @ reducible
    # The members' noise is largest where they disagree, so it is taken out cell by cell.
    noise_share = shares**2 @ reducible / variance
    return Forecast(mean, errors / np.sqrt(1 + noise_share), np.sqrt(variance))


def simplified(records: Records) -> Records:
    """Keep only a curve, single Gaussians, or the mixtures, if they predict about as well.

    Variational members prune weak correlations and understate their own uncertainty, and needless
    clusters flatten trends. That costs a single imputation nothing, but it biases an analysis of
    multiple imputations.
    """
    best = losses(records)
    limits = np.multiply(_TOLERATED_RISE, abs(best.sum()))
    for fewer in (
        {kind: record for kind, record in records.items() if type(kind.family) is CurvedMixtures},
        {kind: record for kind, record in records.items() if kind.family == SINGLE},
        {kind: record for kind, record in records.items() if kind.n_clusters > 0},
    ):
        if fewer:
            rise = losses(fewer) - best
            if rise.sum() <= np.clip(2 * np.linalg.norm(rise), *limits):
                return fewer
    return records
