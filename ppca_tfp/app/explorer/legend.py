"""The key to a map's colours, as HTML."""

from html import escape

import numpy as np
from matplotlib.colors import to_hex

from ppca_tfp.plots.colours import SCALE, Colouring
from ppca_tfp.plots.names import shortened


def legend(colouring: Colouring) -> str:
    """Return a bar between the ends of any scale, and each class with its count of rows."""
    entries = " ".join(
        f'<span style="white-space: nowrap; margin-right: 1em"><span style="color: {colour}">●'
        f"</span> {escape(shortened(name))} ({n_rows:,})</span>"
        for name, colour, n_rows in colouring.entries
    )
    if colouring.span is None:
        return entries
    low, high = colouring.span
    # Enough digits to tell the ends apart, even if they are far from zero.
    digits = 3 + int(np.log10(max(abs(low) / (high - low), 1)))
    stops = ", ".join(map(to_hex, SCALE(np.linspace(0, 1, 16))))
    return (
        f'{low:.{digits}g} <span style="display: inline-block; width: 200px; height: 10px; '
        f'background: linear-gradient(90deg, {stops})"></span> {high:.{digits}g} &emsp;{entries}'
    )
