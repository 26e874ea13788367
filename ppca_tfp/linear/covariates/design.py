"""Covariates as a design matrix: numbers standardised, and a column for each level of the rest."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from ppca_tfp.base.warning import warn
from ppca_tfp.data import frames
from ppca_tfp.data.labels import Labels
from ppca_tfp.data.schema import holds_words
from ppca_tfp.records import record
from ppca_tfp.typing import Array


@record("design")
class Design(NamedTuple):
    """How J covariates become P columns.

    labels : the levels of each covariate, or None for a number.
    centre, unit : (P,). A row's c is (its numbers and indicators - centre) / unit.
    """

    labels: list[Labels | None]
    centre: Array
    unit: Array

    @classmethod
    def of(cls, covariates: pd.DataFrame, weights: Array) -> Self:
        """Learn from the covariates (N, J) of rows with these weights (N,)."""
        labels = [_levels(column) for _, column in covariates.items()]
        columns = _expanded(covariates, labels)
        centre = np.average(columns, 0, weights)
        spread = np.sqrt(np.average((columns - centre) ** 2, 0, weights))
        is_number = np.repeat([own is None for own in labels], _widths(labels))
        return cls(labels, centre, np.where(is_number & (np.ptp(columns, 0) > 0), spread, 1))

    def matrix(self, covariates: pd.DataFrame) -> Array:
        """Return c for each row, (N, P)."""
        return (_expanded(covariates, self.labels) - self.centre) / self.unit

    def matrix_at_means(self, covariates: pd.DataFrame) -> Array:
        """Return c for each row, (N, P), with a covariate that is all gaps at its mean."""
        is_given = covariates.notna().any().to_numpy()
        terms = np.repeat(is_given, _widths(self.labels))
        values = np.tile(self.centre, (len(covariates), 1))
        if is_given.any():
            labels = [own for own, wanted in zip(self.labels, is_given, strict=True) if wanted]
            values[:, terms] = _expanded(covariates.iloc[:, is_given], labels)
        return (values - self.centre) / self.unit

    def contrasts(self, names: list[Any]) -> tuple[list[str], Array]:
        """Name the effects to report, and return the change in c (Q, P) that each is for.

        That is one unit of a number, or a level against the first.
        """
        terms, blocks = [], []
        for name, own in zip(names, self.labels, strict=True):
            terms += [f"{name}[{level}]" for level in own.names[1:]] if own else [str(name)]
            identity = np.eye(len(own.names) if own else 1)
            blocks.append(identity[1:] - identity[0] if own else identity)
        return terms, block_diag(*blocks) / self.unit


def _widths(labels: list[Labels | None]) -> list[int]:
    return [len(own.names) if own else 1 for own in labels]


def _levels(column: pd.Series) -> Labels | None:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.remove_unused_categories()
    elif column.dtype.kind in "mM":
        raise ValueError(
            f"Covariate {column.name!r} holds times. Convert it to a number for a trend, or to "
            "text for an effect of each."
        )
    elif not holds_words(column) and pd.api.types.infer_dtype(column) != "string":
        return None
    labels = Labels.of(column)
    if len(labels.names) > max(len(column) / 2, 2):
        raise ValueError(
            f"Covariate {column.name!r} has {len(labels.names):,} levels in {len(column):,} rows, "
            "so their effects would leave nothing to model. Is it an ID, or numbers held as text?"
        )
    return labels


def _expanded(covariates: pd.DataFrame, labels: list[Labels | None]) -> Array:
    """Return the numbers, and an indicator for each level, (N, P)."""
    parts = []
    for place, own in enumerate(labels):
        column = covariates.iloc[:, place]
        if n_gaps := column.isna().sum():
            raise ValueError(
                f"Covariate {column.name!r} is missing in {n_gaps:,} row(s), but a model can only "
                "condition on what is known. Drop those rows, or fill it with the Imputer first."
            )
        if own is None:
            parts.append(frames.as_array(column.to_frame()))
            continue
        codes = own.codes(column)
        if unseen := column[codes < 0].unique().tolist():
            warn(
                f"The fit did not see level {frames.listing(unseen)} of covariate "
                f"{column.name!r}. It gets the mean effect of the others, and wider intervals."
            )
        parts.append(codes[:, None] == np.arange(len(own.names)))
    return np.hstack(parts, dtype=np.float64)
