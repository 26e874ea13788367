"""Whether a first row of numbers is data, or names such as years, wavelengths or 0, 1, 2."""

import numpy as np

# So many numbers do not fall in order by chance.
_LONG_RUN = 8
_YEARS = range(1800, 2101)


def numbers_are_names(rows: list[list[str]], line: int, has_word: bool) -> bool:
    """Judge the first of `rows`, which is on `line`, by the cells of the numeric columns."""
    values = np.array([list(map(_rough_value, row)) for row in rows])
    is_named = ~np.isnan(values[0])
    first, rest = values[0, is_named], values[1:, is_named]
    if not len(rest) or len(first) < 2 or not is_named[np.argmax(is_named) :].all():
        return False
    steps = np.diff(values[:, is_named], axis=1)
    is_ordered = np.abs(np.sign(steps).sum(axis=1)) == steps.shape[1]
    is_even = is_ordered & (len(first) > 2)
    is_even &= np.isclose(steps, steps[:, :1]).all(axis=1)
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    is_far = np.abs(first - (low + high) / 2) > 3 * (high - low)
    is_apart = is_far.mean() > 0.7 and len(rest) >= 5
    is_axis = (is_even[0] and is_even[1:].mean() < 0.25) or (
        len(first) >= _LONG_RUN and is_ordered[0] and is_ordered[1:].mean() < 0.25
    )
    are_consecutive = (np.abs(steps) == 1).all(axis=1)
    are_years = are_consecutive[0] and first[0] in _YEARS and not are_consecutive[1:].any()
    is_counting = np.array_equal(first, np.arange(len(first))) and (rest % 1 > 0).any()
    is_telling = has_word or is_apart or is_counting or len(first) >= _LONG_RUN
    if are_years or (is_axis and is_telling):
        return True
    if is_axis or is_apart or (has_word and is_ordered[0]):
        raise ValueError(
            f"Line {line} could be column names or data. Say which, with --header {line} or "
            "--header 0."
        )
    return False


def _rough_value(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan
