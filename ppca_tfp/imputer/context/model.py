"""The Imputer's `time` and `groups`: found in a frame, learned after the rest, and read again."""

from typing import Any

import numpy as np

from ppca_tfp.arguments import generator, is_auto
from ppca_tfp.base.warning import warn
from ppca_tfp.data import kinds
from ppca_tfp.data.measured import plain_table
from ppca_tfp.data.readings import PartlyKnown, Readings
from ppca_tfp.dynamic import Timeline
from ppca_tfp.dynamic.layout import find_place
from ppca_tfp.imputer.answers import Answers
from ppca_tfp.imputer.context.answers import ContextAnswers
from ppca_tfp.imputer.context.fitting import Context, fit_context
from ppca_tfp.imputer.context.layout import Arranged, Layout
from ppca_tfp.imputer.synthesis.model import SynthesisingModel
from ppca_tfp.typing import Array, TableLike


class ContextModel(SynthesisingModel):
    """A model that answers for rows one by one, with the layer for time and groups over it."""

    time: Any
    groups: Any

    _layout_: Layout = Layout(None, None)
    _context_: Context | None = None

    @property
    def time_(self) -> str | None:
        """The name of the times in use, "index" for an unnamed index, or None."""
        self._require_fit()
        return None if (place := self._layout_.time) is None else place.name or "index"

    @property
    def groups_(self) -> str | None:
        """The same for the groups."""
        self._require_fit()
        return None if (place := self._layout_.groups) is None else place.name or "index"

    def _exchangeable(self, rows: Readings) -> Answers:
        """Return the answers for the modelled columns of rows that are taken one by one."""
        raise NotImplementedError

    def _in_context(self, data: Array | PartlyKnown, rows: Readings) -> Answers | ContextAnswers:
        """Return the answers for `rows`, which are the modelled columns of `data`."""
        if self._context_ and isinstance(data, Arranged):
            return ContextAnswers(self._context_, self._exchangeable, rows, data.line)
        return self._exchangeable(rows)

    def _column_kinds(self, table: TableLike) -> list[str] | None:
        found = super()._column_kinds(table)
        place = None if is_auto(self.groups) else find_place(table, "groups", self.groups)
        if found and place and not place.is_index and found[place.position] == kinds.NUMBER:
            found[place.position] = kinds.ID
        return found

    def _fit_context(self, rows: Readings, layout: Layout, line: Timeline) -> None:
        """Learn what time and groups add, and keep them only if that is something."""
        own = np.flatnonzero(self._is_modelled_)
        keys = [place.position for place in layout if place and not place.is_index]
        is_key = np.isin(np.flatnonzero(self._schema_.is_numeric)[own], keys)
        # Any gap of a column whose limit was only found may lie beyond it.
        is_told = (np.isnan(rows.seen) & ~np.isnan(rows.values)).any(axis=0)
        is_taken = is_told | (self.report_["beyond"].to_numpy()[own] == 0)
        context, findings = fit_context(
            self._exchangeable,
            rows,
            line,
            layout.time is not None,
            np.flatnonzero(~is_key & is_taken),
            np.flatnonzero(np.isin(own, list(self._encoding_.labels))).tolist(),
            self._encoding_.bounds[:, own],
            generator(self.random_state, "context"),
        )
        if context.layer or len(context.constant):
            self._context_, self.report_["gain"] = context, np.nan
            self._layout_ = layout if context.has_times else layout._replace(time=None)
            # No hidden cell can stand for a gap beyond a limit.
            findings = findings[
                self.report_["beyond"].to_numpy()[own[findings.index.to_numpy(int)]] <= 0.5
            ]
            for name, found in findings.items():
                self.report_.iloc[own[found.index], self.report_.columns.get_loc(name)] = found

    def _new_rows(self, X: TableLike) -> Any:
        data = super()._new_rows(X)
        if not self._context_ or not len(data):
            return data
        try:
            return Arranged(data, self._layout_.line(plain_table(X), self._context_.clock))
        except ValueError as error:
            if not all(given is None or is_auto(given) for given in (self.time, self.groups)):
                raise
            warn(f"Each row is imputed by itself, without using time or groups. {error}")
            return data
