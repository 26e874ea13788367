"""Faults of a program that only numbers can show, each named before a fit begins."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ppca_tfp.inference.tensorflow import tf, tfb
from ppca_tfp.tfp.compiled import Compiled
from ppca_tfp.tfp.likelihood import Cells
from ppca_tfp.tfp.program import coupled_rows, support
from ppca_tfp.typing import Array


def terms_at(compiled: Compiled, shared: Array, local: Array, rows: Array) -> dict[str, Array]:
    """Return every variable's log density, that of "x" too, at u (P,) and v (n, L)."""
    trace = compiled.program.trace(tf.constant(shared), tf.constant(local))
    terms = trace.terms | {"x": trace.likelihood.log_prob(*compiled.cells(rows))}
    return {name: term.numpy() for name, term in terms.items()}


def check_rows_are_alike(compiled: Compiled, shared: Array, local: Array, rows: Array) -> None:
    """Require the last two rows to have the same terms when they stand alone, in reverse."""
    whole = terms_at(compiled, shared, local, rows)
    for name, term in terms_at(compiled, shared, local[:-3:-1], rows[:-3:-1]).items():
        wanted = whole[name][:-3:-1] if term.ndim else whole[name]
        if not np.allclose(term, wanted, 1e-3, 1e-3, equal_nan=True):
            raise coupled_rows(name)


def check_support(
    compiled: Compiled, shared: Array, local: Array, data: Array, labels: Sequence[Any]
) -> None:
    """Require each column's extremes, and any fraction in it, to be possible values of "x".

    TFP scores many impossible values, such as a count of 2.5, without complaint. `local` is (L,).
    """
    opened = compiled.program.trace(tf.constant(shared), tf.constant(local[None])).likelihood
    if not isinstance(opened, Cells) or not len(data):
        return
    cells, is_seen = opened.cells, ~np.isnan(data)
    with suppress(NotImplementedError):
        if isinstance(cells.experimental_default_event_space_bijector(), tfb.Identity):
            return
    usual = opened.draw(compiled.cells(data[:1]).x, None, [0, 0]).numpy()[0].astype(np.float64)

    def log_prob(row: Array, is_strict: bool) -> Array:
        try:
            return cells.copy(validate_args=is_strict).log_prob(tf.cast(row, cells.dtype)).numpy()
        except (tf.errors.InvalidArgumentError, ValueError):
            return np.array(np.nan)

    # Some distributions' own checks refuse even their own draws, and invalid ones refuse all.
    is_strict = bool(np.isfinite(log_prob(usual, True)).all())
    if not np.isfinite(log_prob(usual, is_strict)).all():
        return

    def is_possible(values: Array, columns: Any) -> bool:
        row = usual.copy()
        row[columns] = np.where(np.isnan(values[columns]), usual[columns], values[columns])
        return bool((log_prob(row, is_strict) > -np.inf).all())

    def refuse(row: int, column: int) -> ValueError:
        return ValueError(
            f"The cell in row {row}, column {labels[column]!r} holds {data[row, column]:g}, which "
            f'is outside the support of "x", a {type(cells).__name__}.'
        )

    if support(cells) is None and (is_fraction := is_seen & (data != data.round())).any():
        raise refuse(*np.argwhere(is_fraction)[0])
    for extremes in np.fmin.reduce(data), np.fmax.reduce(data):
        if not is_possible(extremes, slice(None)):
            for column in range(len(usual)):
                if not is_possible(extremes, column):
                    raise refuse(int((data[:, column] == extremes[column]).argmax()), column)


def divergence(compiled: Compiled, shared: Array, local: Array, rows: Array) -> FloatingPointError:
    """Return the error for a fit that has met a log density or a gradient that is not finite."""
    terms = terms_at(compiled, shared, local, rows)
    name = max(terms, key=lambda name: np.nan_to_num(np.abs(terms[name]), nan=np.inf).max())
    fault = "gradient" if np.isfinite(terms[name]).all() else "log density"
    return FloatingPointError(
        f'The fit diverged: the {fault} of "{name}" is not finite. Check that every argument of '
        "its distribution stays valid, as a scale must stay positive, and that the priors suit "
        "the data's units."
    )
