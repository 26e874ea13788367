"""Synthetic rows of cells: from the chain if a table has one, and else from the latent models."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.data.readings import Readings
from ppca_tfp.imputer.answers import Answers
from ppca_tfp.imputer.columns.corrections import FEWEST_ROWS
from ppca_tfp.imputer.columns.predictors import MOST_COLUMNS
from ppca_tfp.imputer.parts import Parts
from ppca_tfp.imputer.rules import Rule
from ppca_tfp.imputer.synthesis.chain import Chain, fit_chain
from ppca_tfp.imputer.synthesis.gaps import GapPattern
from ppca_tfp.imputer.synthesis.steps import smoothed_range
from ppca_tfp.linalg.threads import map_items, row_slices
from ppca_tfp.records import record
from ppca_tfp.selection.calibration import PRIOR_CELLS
from ppca_tfp.typing import Array, Indices, Mask

# Rows are held at given values by rejection, if those take at most this many forms, and at least
# this share of rows match. Otherwise the rest of each row is imputed.
_MOST_FORMS, _LEAST_SHARE = 50, 0.005
_FEWEST_TRIED = 64


@record("sampler")
class Sampler(NamedTuple):
    """It draws rows (n, D + T): the D columns that `parts` knows, then T of times.

    chain : None for a table that is too wide or too short for one, unless it has times. Then it
        has steps only for those.
    ranges : (2, E) then bound the numbers that the latent models draw.
    """

    chain: Chain | None
    pattern: GapPattern
    ranges: Array | None = None

    @classmethod
    def without_chain(cls, n_columns: int) -> "Sampler":
        """Return one that knows only the latent models, as a file of format 1 does."""
        return cls(None, GapPattern(np.full(n_columns, -np.inf), None))

    def rows(self, parts: Parts, given: Array, rng: np.random.Generator) -> Array:
        """Draw the gaps of rows (n, D + T) in place, conditional on their other cells."""
        is_held = np.asarray(~np.isnan(given).all(axis=0))
        left: Indices = np.arange(len(given))
        if self.chain and len(self.chain.steps) == given.shape[1]:
            left = self._by_rejection(self.chain, given, is_held, rng)
        if len(left):
            given[left] = self._by_imputation(parts, given[left], rng)
        return given

    def gaps(self, rows: Array, rng: np.random.Generator) -> Mask:
        """Draw a pattern of gaps for complete rows (n, D + T)."""
        warped = self.chain and self.chain.predictors.bent.unfenced(
            self.chain.expansion.numbers(rows)
        )
        return self.pattern.drawn(len(rows), warped, rng)

    def _by_rejection(
        self, chain: Chain, rows: Array, is_held: Mask, rng: np.random.Generator
    ) -> Indices:
        """Return the rows that are left to be drawn in another way."""
        forms = np.zeros(len(rows), np.intp)
        if is_held.any():
            held = np.nan_to_num(rows[:, is_held], nan=np.inf)
            forms = np.unique(held, axis=0, return_inverse=True)[1].ravel()
        if forms.max(initial=0) >= _MOST_FORMS:
            return np.arange(len(rows))
        left = [np.empty(0, np.intp)]
        for form in np.unique(forms):
            places = np.flatnonzero(forms == form)
            left.append(_matched(chain, rows, places, rng))
        return np.concatenate(left)

    def _by_imputation(self, parts: Parts, rows: Array, rng: np.random.Generator) -> Array:
        cells = rows[:, : len(parts.expansion.firsts)]
        if np.isnan(cells).all():
            parts = parts if self.ranges is None else _within(parts, self.ranges)
            if not parts.rules:  # Else all the row is imputed, which keeps them.
                cells[:] = parts.ensemble.draw_rows(len(cells), rng)[:, parts.expansion.firsts]
                cells[:, list(parts.expansion.factors)] = np.nan
        # Each part has its own draw of the parameters, so the rows do not all share one error.
        for part in np.array_split(np.arange(len(cells)), min(len(cells), FEWEST_ROWS // 5)):
            if (gaps := np.isnan(own := cells[part])).any():
                own[gaps] = Answers(parts, Readings(own)).draws(1, rng)[0]
                cells[part] = own
        if self.chain is not None and np.isnan(rows).any():
            if not np.isnan(rows[:, cells.shape[1] :]).all():
                raise ValueError(
                    "A given date must be common in the table, and `given` may have at most "
                    f"{_MOST_FORMS} distinct values. Draw more rows without it, and filter them."
                )
            return self.chain.completed(rows, np.full(rows.shape[1], np.nan), rng)[0]
        return rows


def _within(parts: Parts, ranges: Array) -> Parts:
    domain = parts.ensemble.domain
    low, high = np.fmax(domain.low, ranges[0]), np.fmin(domain.high, ranges[1])
    domain = domain._replace(low=low, high=high)
    return parts._replace(ensemble=parts.ensemble._replace(domain=domain))


def _ranges(parts: Parts, cells: Array) -> Array:
    """Return the ends (2, E) of the numbers that have cells enough to show them, or NaN."""
    numbers, steps = parts.expansion.numbers(cells).T, parts.ensemble.domain.steps
    seen = (own[~np.isnan(own)] for own in numbers)
    return np.transpose(
        [
            smoothed_range(own, step)[1:] if len(own) >= PRIOR_CELLS else np.full(2, np.nan)
            for own, step in zip(seen, steps, strict=True)
        ]
    )


def _matched(chain: Chain, rows: Array, places: Indices, rng: np.random.Generator) -> Indices:
    """Fill the rows at these places, which all want the same cells. Return any left unfilled."""
    wanted, n_tried, n_found = rows[places[0]].copy(), 0, 0

    def draw(job: tuple[slice, np.random.Generator]) -> Array:
        empty = np.full((job[0].stop - job[0].start, len(wanted)), np.nan)
        drawn, is_sound = chain.completed(empty, wanted, job[1])
        return drawn[is_sound]

    while len(places) and n_found + 3 >= _LEAST_SHARE * n_tried:
        size = int(len(places) * (n_tried + 1) / (n_found + 1)) + _FEWEST_TRIED
        # Two blocks at a time keep the memory small, and still share the work.
        blocks = row_slices(0, size, 2 * len(chain.expansion.sources))[:2]
        for drawn in map_items(draw, list(zip(blocks, rng.spawn(len(blocks)), strict=True))):
            filled, places = np.split(places, [len(drawn)])
            rows[filled], n_found = drawn[: len(filled)], n_found + len(drawn)
        n_tried += blocks[-1].stop
    return places


def completed(parts: Parts, table: Array, is_real: Mask, rng: np.random.Generator) -> Array:
    """Draw the gaps of the real rows (N,) in place. The chain will only be given complete rows."""
    cells = table[is_real, : len(parts.expansion.firsts)]
    if (
        len(parts.expansion.sources) <= MOST_COLUMNS
        and len(table) >= FEWEST_ROWS
        and np.isnan(cells).any()
    ):
        plain = parts._replace(screen=None, underlying=None)
        cells[np.isnan(cells)] = Answers(plain, Readings(cells.copy())).draws(1, rng)[0]
        table[is_real, : cells.shape[1]] = cells
    return table


def fit_sampler(
    parts: Parts,
    table: Array,
    rules: list[Rule],
    shown: tuple[Array, Mask],
    rng: np.random.Generator,
) -> Sampler:
    """Fit to rows (N, D + T) in random order. `shown` are other such rows, and their gaps."""
    rows, gaps = shown
    n_cells, n_columns = len(parts.expansion.firsts), table.shape[1]
    is_narrow = len(parts.expansion.sources) <= MOST_COLUMNS
    drawn = np.arange(0 if is_narrow and len(table) >= FEWEST_ROWS else n_cells, n_columns)
    ranges = None if len(drawn) == n_columns else _ranges(parts, table[:, :n_cells])
    if len(drawn) == 0 or (np.fmin.reduce(table) == np.fmax.reduce(table)).all():
        return Sampler(None, GapPattern.of(gaps, None, drawn), ranges)
    chain = fit_chain(table, parts.expansion.factors, drawn, rules, rng)
    warped = chain.predictors.warped(chain.expansion.numbers(rows)) if is_narrow else None
    return Sampler(chain, GapPattern.of(gaps, warped, chain.expansion.sources), ranges)
