"""What a fit found, as labelled tables."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

import pandas as pd

from ppca_tfp.base.criticism import CountedModel
from ppca_tfp.base.summary import without_maths
from ppca_tfp.selection.criteria import bic
from ppca_tfp.selection.size_search import Scores
from ppca_tfp.typing import TableLike

#: Each is a DataFrame or a Series.
Tables = dict[str, Any]

_MOST_ROWS_SHOWN, _ROWS_OF_A_LONG_TABLE, _MOST_COLUMNS_SHOWN = 60, 10, 16
_LEAST_FIXED = 0.005
_UNITLESS = ["communality", "uniqueness"]


class Summary(Mapping[str, Any]):
    """pandas tables by name, read as `summary.loadings` or `summary["loadings"]`.

    It displays them all, rounded and with long ones cut short. The tables themselves are whole.
    """

    def __init__(self, title: str, tables: Tables, notes: Sequence[str] = ()) -> None:
        self.title, self.notes, self._tables = title, list(notes), tables

    def __getitem__(self, name: str) -> Any:
        return self._tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __getattr__(self, name: str) -> Any:
        tables = vars(self).get("_tables", {})
        if name not in tables:
            raise AttributeError(f"This summary has no {name!r}. It has {', '.join(tables)}.")
        return tables[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __repr__(self) -> str:
        parts = [f"{name}\n{self._shown(name, 'to_string')}" for name in self]
        return "\n\n".join([self.title, *parts, *self.notes])

    def _repr_html_(self) -> str:
        parts = [f"<h4>{name}</h4>{self._shown(name, 'to_html')}" for name in self]
        notes = [f"<p>{escape(note)}</p>" for note in self.notes]
        return without_maths("".join([f"<pre>{escape(self.title)}</pre>", *parts, *notes]))

    def _shown(self, name: str, writer: str) -> str:
        table = self[name]
        is_list = isinstance(table, pd.Series)
        frame = table.map(_fact).to_frame() if is_list else table
        # Three decimals would make zeros of anything in tiny units, which is a row or a column.
        sizes = frame.select_dtypes("float").drop(columns=_UNITLESS, errors="ignore").abs()
        largest = pd.concat([sizes.max(), sizes.max(axis=1)], ignore_index=True)
        is_tiny = largest.between(0, _LEAST_FIXED, inclusive="neither").any()
        return getattr(frame, writer)(
            header=not is_list,
            float_format=_number if is_tiny else "{:z,.3f}".format,
            na_rep="",
            max_rows=_ROWS_OF_A_LONG_TABLE if len(frame) > _MOST_ROWS_SHOWN else None,
            max_cols=_MOST_COLUMNS_SHOWN,
        )


def _fact(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value.is_integer() and abs(value) > 1 else _number(value)


def _number(value: float) -> str:
    return f"{value:.3g}" if 0 < abs(value) < _LEAST_FIXED else f"{value:z,.3f}"


class ReportingModel(CountedModel):
    """A model with a `summary`. `_size_scores_` holds each criterion's scores, by size."""

    _size_scores_: Mapping[str, Scores] | None = None
    _size_names: tuple[str, ...] = ("n_components",)

    @property
    def size_scores_(self) -> pd.DataFrame:
        """The sizes that "auto" tried, with a column for each criterion; empty if it tried none.

        Lower is better for "bic", and higher for "log_evidence", "cv_log_density" and "silhouette".
        """
        self._require_fit()
        scores = {name: pd.Series(own) for name, own in self._scores_by_size().items() if own}
        frame = pd.DataFrame(scores).sort_index()
        return frame.rename_axis(list(self._size_names)) if scores else frame

    def summary(self, X: TableLike | None = None) -> Summary:
        """Return labelled tables of the fit. Passing `X` adds those that depend on the rows."""
        self._require_fit()
        tables = {"overview": pd.Series(self._overview(X), dtype=object)} | self._tables(X)
        tables["size_scores"] = self.size_scores_
        notes = [table for table in tables.values() if isinstance(table, str)]
        kept = {name: table for name, table in tables.items() if getattr(table, "size", 0)}
        return Summary(repr(self), kept, notes)

    def _scores_by_size(self) -> Mapping[str, Mapping[Any, float]]:
        return self._size_scores_ or {}

    def _overview(self, X: TableLike | None) -> dict[str, Any]:
        facts: dict[str, Any] = {"columns": self.n_features_in_}
        if memory := getattr(self, "_memory_", None):
            facts = {"rows": int(memory.n_seen)} | facts
        for name in "n_clusters", "n_components", "n_parameters", "method", "solver", "converged":
            if hasattr(self, f"{name}_"):
                facts[name] = getattr(self, f"{name}_")
        if X is not None:
            scores = pd.Series(self.score_samples(X))
            if len(scores) != facts.get("rows"):
                facts["rows_scored"] = len(scores)
            facts["log_likelihood"] = total = float(scores.sum())
            facts["bic"] = bic(total, self._count_parameters(), len(scores))
        return facts

    def _tables(self, X: TableLike | None) -> Tables:
        """Return the model's own tables. In place of one, a sentence may say why there is none."""
        raise NotImplementedError

    def _by_column(self, cells: Any, names: Sequence[Any] | pd.Index | None = None) -> pd.DataFrame:
        """Label a table that has a row for each modelled column."""
        return pd.DataFrame(cells, pd.Index(list(self._schema_.labels), tupleize_cols=False), names)
