"""The steps that `impute`, `fit`, `embed` and `sample` share: a model, a table and a fit."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from click import echo
from pyarrow import DataType
from pyarrow.types import is_date, is_dictionary, is_duration, is_floating, is_integer, is_timestamp

from ppca_tfp.app.commands.keys import NONE, Keys, with_key_columns
from ppca_tfp.app.commands.mixed import bounds_of, joined, saved_codes, saved_levels, spelled_codes
from ppca_tfp.app.commands.models import build_model, can, checked, fit_model, remember
from ppca_tfp.app.commands.printing import print_fit, print_table
from ppca_tfp.arguments import generator
from ppca_tfp.base.registry import model_name
from ppca_tfp.base.saving import load
from ppca_tfp.data.codes import at_codes, find_codes
from ppca_tfp.data.dates import layout_of
from ppca_tfp.data.frames import listing
from ppca_tfp.data.kinds import CATEGORY, DATE
from ppca_tfp.data.measured import Measured, plain_table
from ppca_tfp.data.rows import some_rows
from ppca_tfp.data.sentinels import SentinelWarning
from ppca_tfp.io import ReadOptions, Sheet, read_sheet
from ppca_tfp.io.choices import matching
from ppca_tfp.io.columns import TICKS
from ppca_tfp.io.levels import BLANK, Levels, valid_words
from ppca_tfp.io.streaming import Stream, should_stream
from ppca_tfp.typing import TableLike

#: A model that needs its rows in memory is fitted to this many cells of a streamed table, within
#: the limits on rows.
SAMPLE_CELLS, FEWEST_SAMPLE_ROWS, MOST_SAMPLE_ROWS = 2**22, 1_000, 100_000

_FEWEST_CELLS_A_COLUMN = 20


@dataclass(frozen=True)
class Request:
    """The options that these commands share. `model` is a name, or the path of a saved model."""

    source: Path | None
    output: Path
    model: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    label: str | None = None
    categorical: Sequence[str] = ()
    bounds: Sequence[str] = ()
    time: str | None = None
    groups: str | None = None
    stream: bool | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)

    @property
    def model_file(self) -> Path | None:
        """The saved model, if `model` is a path rather than a name."""
        path = Path(self.model).expanduser()
        if model_name(self.model):
            return None
        return path if path.is_file() or path.suffix or len(path.parts) > 1 else None


class Job:
    """A model that can serve a `use`, and after `read` its table, whole or streamed.

    Attributes
    ----------
    inputs : the files that no output may replace.
    head : the table or, if it is streamed, its first part.
    n_gaps : in the whole table's measurements.
    levels, categories : how categories are read, and the columns of them that the model takes.
    dates : the columns of dates to imitate, each with its layout if it is read as text.
    rows : what the model was fitted to, after `fit`.
    codes : for each column of measurements that holds a few whole numbers, those numbers.
    """

    def __init__(self, request: Request, use: str | None = None) -> None:
        self.request, self.inputs = request, [request.source, request.model_file]
        if request.model_file is None:
            self.model = build_model(request.model, request.settings, request.seed)
        elif request.settings:
            raise ValueError(f"{listing([*request.settings])} cannot be set on a saved model.")
        else:
            self.model = load(request.model_file)
        if use and not can(self.model, use):
            raise ValueError(f"{type(self.model).__name__} cannot {use}; see `ppca-tfp models`.")
        self._is_imputer = type(self.model).__name__ == "Imputer"
        self._takes_levels = hasattr(self.model, "impute_proba")
        if request.bounds and (request.model_file or not self._is_imputer):
            raise ValueError("--bounds is for an Imputer that is not yet fitted.")
        if request.categorical and (request.model_file or not self._takes_levels):
            raise ValueError(
                "--categorical is for an Imputer, PPCA, BayesianPCA or FactorAnalysis that is not "
                "yet fitted."
            )
        self._saved = dict(getattr(self.model, "reading_options_", {}))
        self._keys = Keys.saved(self._saved)
        self._takes_keys = "groups" in self.model.get_params(deep=False) and use != "sample"
        if (request.time or request.groups) and (self._keys or not self._takes_keys):
            raise ValueError(
                "--time and --groups are for an Imputer or a DynamicPPCA that is not yet fitted, "
                "and do not apply to `sample`."
            )
        self.codes = saved_codes(self._saved.pop("codes", []))
        self.levels = Levels(request.reading.valid, saved_levels(self.model))
        self.categories, self.dates = list(self.levels.known), dict[str, str | None]()
        self._stream: Stream | None = None

    @property
    def fitted_columns(self) -> list[str]:
        """The measurements that the model learned from, if it is fitted and knows their names."""
        names = list(getattr(self.model, "feature_names_in_", ()))
        # An Imputer that was fitted in Python may also have been shown IDs and dates.
        names = self.model.report_.index.tolist() if names and self._is_imputer else names
        return [name for name in names if name not in self.categories]

    def read(self, n_copies: int = 1, to_imitate: bool = False) -> None:
        """Open the table; for a saved model, with the columns, codes and limits of its fit.

        A table that an Imputer is `to_imitate` has its ticks and its dates modelled too.
        """
        path, options, names = self.request.source, self._options(), self.fitted_columns
        assert path is not None
        warnings.simplefilter("ignore", SentinelWarning)  # The reader asks about those.
        is_streamed = should_stream(path, self.request.stream)
        self._stream = stream = Stream(path, options, n_copies) if is_streamed else None
        head = stream.head if stream else read_sheet(path, options)
        if taken := [name for name in names if name not in head.measurements]:
            raise ValueError(f"--errors names {listing(taken)}, which the model takes as measured.")
        if self._saved and (new := sorted({*head.qualifiers.log} - {*self._saved.get("log", ())})):
            raise ValueError(f"The model was fitted without --log in {listing(new)}. Refit it.")
        self.take(head, to_imitate)
        print_table(path, self.head, stream, self.categories, list(self.dates))

    def take(self, head: Sheet, to_imitate: bool = False) -> None:
        """Settle the categories, codes, times and groups of a table that has been read."""
        stream = self._stream
        self.n_gaps = stream.n_gaps if stream else head.n_gaps
        self.levels = replace(self.levels, valid=valid_words(head, self._options().valid))
        self.head = replace(head, passed=self.levels.judged(head))
        if not self.request.model_file:
            self._choose_categories(to_imitate)
            values = stream.values if stream else head.measurements.to_numpy()
            self.codes = find_codes(values, head.measurements.columns)
        for name in matching(head.cells.column_names, self.request.reading.numeric):
            self.codes.pop(name, None)
        self._keys = self._keys or self._found_keys()

    def fit(self) -> None:
        """Fit the model to the table, unless it is a saved one, and say what it settled on."""
        if not self.request.model_file:
            self.learn()
        print_fit(self.model, "Loaded" if self.request.model_file else "Fitted")

    def learn(self) -> None:
        """Fit the model to the table, and keep with it how that was read."""
        request, head, keys = self.request, self.head, self._keys or Keys()
        if self.categories and self._is_imputer:
            self.model.set_params(categorical=self.categories)
        if request.bounds:
            self.model.set_params(bounds=bounds_of(request.bounds, head))
        self.rows = self._streamed_rows(self._stream) if self._stream else self.modelled(head)
        if self._takes_keys and (request.time or request.groups):
            given = keys.arguments(plain_table(self.rows), request.time, request.groups)
            self.model.set_params(**given)
        fit_model(self.model, self.rows, head.classes(request.label) if request.label else None)
        remember(self.model, head.gap_codes, head.qualifiers)
        valid = list(map(str, self.levels.valid))
        self.model.reading_options_ |= {"valid": valid, "codes": spelled_codes(self.codes)}
        self.model.reading_options_ |= keys.options

    def completed(self, sheet: Sheet, answer: pd.DataFrame) -> tuple[Sheet, pd.DataFrame]:
        """Return a part with the model's `answer` in its categories, and the numbers (N, D)."""
        return self.levels.filled(sheet, answer, self.categories), self.numbers(sheet, answer)

    def numbers(self, sheet: Sheet, answer: pd.DataFrame) -> pd.DataFrame:
        """Return the model's `answer` for a part's measurements, in their units and codes."""
        table, qualifiers = sheet.measurements, sheet.qualifiers
        own = qualifiers.restored(answer[table.columns].set_axis(table.index))
        return at_codes(own, qualifiers.free_gaps(table), self.codes)

    def parts(self, activity: str) -> Iterator[Sheet]:
        """Yield the table's parts, with the measurements in the order that the model knows."""
        names = self.fitted_columns
        for sheet in self._stream.parts(activity) if self._stream else [self.head]:
            is_ordered = not names or names == sheet.measurements.columns.tolist()
            measurements = sheet.measurements if is_ordered else sheet.measurements[names]
            yield replace(sheet, measurements=measurements, passed=self.head.passed)

    def modelled(self, sheet: Sheet) -> TableLike:
        """Return a part as the model takes it."""
        table = checked(self.model, sheet.qualifiers.modelled(sheet.measurements))
        table = self._with_categories(table, self._categories_of(sheet))
        table = with_key_columns(table, self.model, sheet, self.levels)
        return self._keys.indexed(table, sheet, self.levels) if self._keys else table

    def _found_keys(self) -> Keys:
        """A streamed table is fitted to a random sample, whose rows have no neighbours."""
        time, groups = self.request.time, self.request.groups
        if not self._takes_keys:
            return Keys()
        if not self._stream or self.request.model_file:
            return Keys.of(self.head, time, groups, self.request.reading.date_format)
        if {time, groups} - {None, NONE}:
            raise ValueError("--time and --groups need the table in memory: add --no-stream.")
        if DATE in self.head.passed.values() and time is None:
            echo("  The dates of a streamed table are not used. Add --no-stream to use them.")
        return Keys()

    def _choose_categories(self, to_imitate: bool) -> None:
        """The Imputer takes every category; the linear models only those whose levels are codes."""
        cells, passed = self.head.cells, self.head.passed
        chosen = matching(cells.column_names, self.request.categorical)
        for name, why in passed.items():
            kind = cells[name].type
            if self._is_imputer:
                is_chosen = why == CATEGORY or (why == TICKS and to_imitate)
            else:
                is_chosen = why == CATEGORY and is_dictionary(kind) and _is_number(kind.value_type)
            if name in chosen or (is_chosen and self._takes_levels):
                self.categories.append(name)
            elif why == DATE and to_imitate and self._is_imputer:
                is_typed = is_timestamp(kind) or is_date(kind) or is_duration(kind)
                text = self.levels.column(self.head, name).astype("string")
                layout = None if is_typed else layout_of(text, self.request.reading.date_format)
                if layout or is_typed:
                    self.dates[name] = layout
                else:
                    message = f"The layout of the dates in {name!r} is unclear. Add --date-format."
                    warnings.warn(message, stacklevel=1)
        ticks = {name: [BLANK] for name in self.categories if passed[name] == TICKS}
        self.levels = replace(self.levels, known=ticks)

    def _options(self) -> ReadOptions:
        """Add a saved model's options to the user's, and set aside what is no measurement."""
        options, names = self.request.reading, self.fitted_columns
        kept = (*options.keep, *self.request.categorical, *filter(None, [self.request.label]))
        if self.request.groups and self.request.groups != NONE:
            kept += (self.request.groups,)
        saved: dict[str, Any] = {k: (*old, *getattr(options, k)) for k, old in self._saved.items()}
        return replace(
            options,
            **saved,
            na=(*options.na, *getattr(self.model, "gap_codes_", ())),
            columns=[*names, *self.categories] or options.columns,
            numeric=names or options.numeric,
            keep=[name for name in (*kept, *self.categories) if name not in names],
        )

    def _categories_of(self, sheet: Sheet) -> pd.DataFrame:
        found = {name: self.levels.column(sheet, name) for name in (*self.categories, *self.dates)}
        for name in filter(self.dates.get, self.dates):
            found[name] = pd.to_datetime(found[name].astype("string"), format=self.dates[name])
        return pd.DataFrame(found)

    def _with_categories(self, table: TableLike, categories: pd.DataFrame) -> TableLike:
        """Put both in the order of the model's columns, or before its fit in that of the file's."""
        categories = categories if self._is_imputer else categories.astype("category")
        taken = {*table.columns, *categories}
        own = [name for name in self.head.cells.column_names if name in taken]
        return joined(table, categories, list(getattr(self.model, "feature_names_in_", own)))

    def _streamed_rows(self, stream: Stream) -> TableLike:
        """Return every row, on disk, if the model can read them by blocks; or else a sample."""
        model, names, values = self.model, self.head.measurements.columns, stream.values
        if model.__sklearn_tags__().target_tags.required:
            raise ValueError("A classifier is fitted to a table in memory: add --no-stream.")
        table = checked(model, stream.modelled())
        is_by_blocks = model._fits_by_blocks and getattr(model, "method", None) not in ("vi", "hmc")
        if is_by_blocks and not self.categories:
            return table
        size = np.clip(SAMPLE_CELLS // len(names), FEWEST_SAMPLE_ROWS, MOST_SAMPLE_ROWS)
        rows = some_rows(len(values), size, generator(self.request.seed, "rows"))
        # A column that is seldom observed could be missed altogether.
        for column in np.flatnonzero(np.isfinite(values[rows]).sum(0) < _FEWEST_CELLS_A_COLUMN):
            observed = np.flatnonzero(np.isfinite(values[:, column]))
            rows = np.union1d(rows, observed[:: max(len(observed) // _FEWEST_CELLS_A_COLUMN, 1)])
        if len(rows) < len(values):
            echo(f"Fitting to a random {len(rows):,} of the {len(values):,} rows.")
        sample = table[rows]
        frame = pd.DataFrame(plain_table(sample), columns=names, copy=False)
        sample = replace(sample, table=frame) if isinstance(sample, Measured) else frame
        return self._with_categories(sample, self._categories_at(stream, rows))

    def _categories_at(self, stream: Stream, rows: np.ndarray) -> pd.DataFrame:
        """Gather the categories of some rows, given in order, with one more pass."""
        if not (self.categories or self.dates):
            return pd.DataFrame()
        found, start = [], 0
        for part in stream.parts("Reading categories"):
            own = rows[(rows >= start) & (rows < start + len(part.cells))] - start
            found.append(self._categories_of(part).iloc[own])
            start += len(part.cells)
        return pd.concat(found, ignore_index=True)


def _is_number(kind: DataType) -> bool:
    return is_integer(kind) or is_floating(kind)
