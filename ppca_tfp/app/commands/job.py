"""The steps that `impute`, `fit`, `embed` and `sample` share: a model, a table and a fit."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from click import echo

from ppca_tfp.app.commands.models import build_model, can, checked, fit_model, remember
from ppca_tfp.app.commands.printing import print_fit, print_table
from ppca_tfp.arguments import generator
from ppca_tfp.base.registry import model_name
from ppca_tfp.base.saving import load
from ppca_tfp.data.frames import listing
from ppca_tfp.data.measured import Measured, plain_table
from ppca_tfp.data.rows import some_rows
from ppca_tfp.data.sentinels import SentinelWarning
from ppca_tfp.io import ReadOptions, Sheet, read_sheet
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

    @property
    def fitted_columns(self) -> list[str]:
        """The columns that the model learned from, if it is fitted and knows their names."""
        names = list(getattr(self.model, "feature_names_in_", ()))
        # An Imputer that was fitted in Python may also have been shown text and dates.
        has_report = names and hasattr(self.model, "report_")
        return self.model.report_.index.tolist() if has_report else names

    def read(self, n_copies: int = 1) -> None:
        """Open the table; for a saved model, with the columns, codes and limits of its fit."""
        path, options, names = self.request.source, self.request.reading, self.fitted_columns
        assert path is not None
        kept = (*options.keep, *filter(None, [self.request.label]))
        saved = getattr(self.model, "reading_options_", {})
        joined: dict[str, Any] = {key: (*old, *getattr(options, key)) for key, old in saved.items()}
        options = replace(
            options,
            **joined,
            na=(*options.na, *getattr(self.model, "gap_codes_", ())),
            columns=names or options.columns,
            keep=[name for name in kept if name not in names],
        )
        is_streamed = should_stream(path, self.request.stream)
        self._stream = stream = Stream(path, options, n_copies) if is_streamed else None
        self.head = stream.head if stream else read_sheet(path, options)
        self.n_gaps = stream.n_gaps if stream else self.head.n_gaps
        if taken := [name for name in names if name not in self.head.measurements]:
            raise ValueError(f"--errors names {listing(taken)}, which the model takes as measured.")
        if saved and (new := sorted({*self.head.qualifiers.log} - {*saved.get("log", ())})):
            raise ValueError(f"The model was fitted without --log in {listing(new)}. Refit it.")
        print_table(path, self.head, stream)

    def fit(self) -> None:
        """Fit the model to the table, unless it is a saved one."""
        label = self.request.label
        if self.request.model_file:
            return print_fit(self.model, "Loaded")
        warnings.simplefilter("ignore", SentinelWarning)  # The reader has asked about those.
        if self._stream:
            self.model.fit(self._streamed_rows(self._stream))
        else:
            classes = self.head.classes(label) if label else None
            fit_model(self.model, self.head.qualifiers.modelled(self.head.measurements), classes)
        remember(self.model, self.head.gap_codes, self.head.qualifiers)
        self.model.reading_options_["valid"] = list(map(str, self.request.reading.valid))
        print_fit(self.model)

    def parts(self, activity: str) -> Iterable[Sheet]:
        """Yield the table's parts, with the measurements in the order that the model knows."""
        names = self.fitted_columns
        for sheet in self._stream.parts(activity) if self._stream else [self.head]:
            is_ordered = not names or names == sheet.measurements.columns.tolist()
            yield sheet if is_ordered else replace(sheet, measurements=sheet.measurements[names])

    def modelled(self, sheet: Sheet) -> TableLike:
        """Return a part as the fitted model takes it."""
        names = getattr(self.model, "feature_names_in_", sheet.measurements.columns)
        return checked(
            self.model, sheet.qualifiers.modelled(sheet.measurements.reindex(columns=names))
        )

    def _streamed_rows(self, stream: Stream) -> TableLike:
        """Return every row, on disk, if the model can read them by blocks; or else a sample."""
        model, names, values = self.model, self.head.measurements.columns, stream.values
        if model.__sklearn_tags__().target_tags.required:
            raise ValueError("A classifier is fitted to a table in memory: add --no-stream.")
        table = checked(model, stream.modelled())
        if model._fits_by_blocks and getattr(model, "method", None) not in ("vi", "hmc"):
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
        return replace(sample, table=frame) if isinstance(sample, Measured) else frame
