"""The limits on size: past which work is refused, and below which a group of rows is private."""

import math

#: The largest array that a call will make: 2³⁰ numbers, or 8 GiB.
MOST_NUMBERS = 2**30

#: The cells that may be copied or kept without a second thought: 32 MiB.
AFFORDABLE_CELLS = 2**22

#: The Imputer's clusters, leaves and knots rest on at least so many rows, lest they give them away.
FEWEST_ROWS_BEHIND = 5

# Each step of HMC visits every cell, and a chain takes thousands of steps.
_MOST_SAMPLED_CELLS = 20_000


def check_size(what: str, shape: tuple[int, ...], way_out: str) -> None:
    """Refuse at once to make an array beyond `MOST_NUMBERS`."""
    numbers = math.prod(map(float, shape))
    if numbers > MOST_NUMBERS:
        raise ValueError(
            f"{what} would take {' x '.join(f'{size:,}' for size in shape)} numbers "
            f"({numbers / 2**27:,.0f} GiB); the limit is {MOST_NUMBERS // 2**27} GiB. {way_out}"
        )


def check_sampled_cells(shape: tuple[int, ...], n_counted_rows: int, relief: str = "") -> None:
    """Refuse a table that is too large for HMC. `relief` says why some rows may not count."""
    if n_counted_rows * shape[1] > _MOST_SAMPLED_CELLS:
        raise ValueError(
            f"method='hmc' takes up to {_MOST_SAMPLED_CELLS:,} cells{relief}; got {shape[0]:,} x "
            f"{shape[1]:,}. Use method='vi'."
        )
