"""Seeded frames with text, ordered and boolean columns, detection limits, dates and groups."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, stats

from benchmarks.defaults.tables import MARGINS, PATTERNS, factor_scores, sparing

MOST_CELLS = 2500
GROUP, DATE = "site", "date"
_CONTINUOUS = ["gaussian", "heavy tails", "lognormal"]


class FrameCase(NamedTuple):
    """`truth` lacks the dates and groups of `table`, and is NaN where a cell is mistyped.

    limits : the arguments of `pt.measured`, if any gap lies beyond a limit.
    is_told : whether a model that can find those limits is given them.
    """

    truth: pd.DataFrame
    table: pd.DataFrame
    limits: dict[str, pd.DataFrame]
    is_told: bool
    has_times: bool
    about: str


def varied_frame(seed: int, most_cells: int = MOST_CELLS) -> FrameCase:
    rng = np.random.default_rng([seed, 2027])
    n_rows, n_columns = stats.loguniform([40, 2], [800, 13]).rvs(random_state=rng).astype(int)
    n_rows = min(n_rows, most_cells // n_columns)
    layout = rng.choice(["rows", "series", "groups", "panel"])
    has_times, has_groups = layout in ("series", "panel"), layout in ("groups", "panel")
    n_groups = rng.integers(2, min(n_rows // 4, 40)) if has_groups else 1
    groups = np.sort(rng.integers(n_groups, size=n_rows))
    steps = np.arange(n_rows) - groups.searchsorted(groups)
    scores = factor_scores(n_rows, n_columns, rng)
    offsets = rng.uniform(0, 3) * rng.permutation(scores)[groups]
    scores = stats.zscore((_in_time(scores, steps, rng) if has_times else scores) + offsets)
    if has_groups and rng.random() < 0.3:
        scores[:, -1] = stats.zscore(offsets[:, -1])

    margins = _CONTINUOUS if rng.random() < 0.5 else list(MARGINS)
    kinds = rng.choice(margins, n_columns).astype(object)
    has_levels = (rng.random(n_columns) < rng.choice([0, 0.3, 0.6])) & (np.arange(n_columns) > 0)
    kinds[has_levels] = rng.choice(list(_LEVELS), has_levels.sum())
    truth = pd.DataFrame(
        {f"v{d}": (MARGINS | _LEVELS)[kind](scores[:, d], rng) for d, kind in enumerate(kinds)}
    )
    numbers = truth.columns[~has_levels]
    truth[numbers] = truth[numbers] * 10.0 ** rng.choice([0, 0, 2], len(numbers))

    pattern = rng.choice([*PATTERNS, "scattered"] + ["runs"] * 7 * has_times)
    share = rng.choice([0.1, 0.2, 0.3, 0.5])
    gaps = sparing(5, (PATTERNS | {"runs": _runs})[pattern](scores, share, rng), rng)
    about = [f"{layout} {n_rows} x {n_columns}", f"{gaps.mean():.0%} {pattern}"]
    table, limits, is_told = truth.mask(gaps), {}, bool(rng.random() < 0.6)
    if rng.random() < 0.4 and len(names := truth.columns[np.isin(kinds, _CONTINUOUS)]):
        names = rng.permutation(names)[: rng.integers(1, len(names) + 1)]
        share, side = rng.choice([0.1, 0.2, 0.4, 0.6]), rng.choice(["below"] * 4 + ["above"])
        limits = {side: _censor(table, names, share, side)}
        about.append(f"{share:.0%} {side} {'told' if is_told else 'untold'} limits")
    if rng.random() < 0.1:
        rows = rng.permutation(np.flatnonzero(table["v0"].notna()))[: 1 + n_rows // 200]
        table.loc[rows, "v0"] += 10.0 ** rng.integers(1, 4) * truth["v0"].std()
        truth.loc[rows, "v0"] = np.nan
        about.append("mistyped cells")

    if has_groups:
        table[GROUP] = [f"site {group}" for group in groups]
    if has_times:
        # Some logs skip a row now and then.
        ticks = np.cumsum(1 + (rng.random(n_rows) < rng.choice([0, 0.2])))[steps]
        dates = pd.date_range("1950", periods=ticks.max() + 1, freq=rng.choice(["h", "D", "MS"]))
        table[DATE] = dates[ticks]
    order = rng.permutation(n_rows) if rng.random() < 0.3 else np.arange(n_rows)
    index = pd.Index(table.pop(DATE)) if has_times and rng.random() < 0.5 else table.index

    def arranged(frame):
        return frame.set_axis(index).iloc[order]

    limits = {side: arranged(own.reindex(columns=table.columns)) for side, own in limits.items()}
    return FrameCase(arranged(truth), arranged(table), limits, is_told, has_times, ", ".join(about))


def _in_time(scores, steps, rng):
    """Let the columns persist, and perhaps follow a cycle or a trend."""
    scores = stats.zscore(signal.lfilter([1], [1, -rng.choice([0, 0.7, 0.95, 1])], scores, axis=0))
    cycle = np.sin(2 * np.pi * steps[:, None] / rng.choice([7, 12, 24]) + rng.normal(size=3))
    terms = np.column_stack([cycle, stats.zscore(steps)]) * (rng.random(4) < 0.25)
    noise = rng.normal(0, rng.uniform(0.02, 0.5), scores.shape)
    return scores + terms @ rng.normal(size=(4, scores.shape[1])) + noise


def _runs(scores, share, rng):
    """Outages of up to a tenth of the rows, which strike half of the columns."""
    gaps = np.zeros(scores.shape, bool)
    while gaps.mean() < share:
        start, length = rng.integers(len(gaps)), rng.integers(1, len(gaps) // 10)
        gaps[start : start + length, rng.random(gaps.shape[1]) < 0.5] = True
    return gaps


def _censor(table, names, share, side):
    """Empty a share of these columns' cells in place, and return the limit of each such gap."""
    sign = 1 if side == "below" else -1
    cells = sign * table[names]
    limits = cells.quantile(share)
    table[names] = table[names].mask(cells < limits)
    return (sign * limits * (cells < limits)).where(cells < limits)


def _ordered(z, rng):
    names = list("abcde")[: rng.integers(3, 6)]
    codes = np.digitize(z, np.sort(rng.normal(size=len(names) - 1)))
    return pd.Categorical.from_codes(codes, names, ordered=True)


def _text(z, rng):
    n_levels = rng.choice([2, 3, 4, 8])
    utilities = np.outer(z, 2 * rng.normal(size=n_levels)) + rng.normal(size=n_levels)
    return [f"kind {k}" for k in (utilities + rng.gumbel(size=utilities.shape) / 2).argmax(axis=1)]


_LEVELS = {
    "text": _text,
    "ordered": _ordered,
    "boolean": lambda z, rng: pd.array(MARGINS["yes or no"](z, rng), "boolean"),
}
