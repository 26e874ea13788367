"""Where a table's gaps are."""

import math

import numpy as np
from bokeh.models import BasicTicker, LinearColorMapper, NumeralTickFormatter, Paragraph
from bokeh.plotting import figure

from ppca_tfp.app.explorer.catalogue import Catalogue
from ppca_tfp.app.explorer.column_axis import name_columns
from ppca_tfp.app.explorer.layouts import stack
from ppca_tfp.typing import Array, Mask

_MOST_BLOCKS = 200
# A block with any gap at all is plainly darker than one with none.
_NO_GAP, _SHADES = "#eef2f7", ["#a9bdd6", "#86a1c4", "#6485b0", "#456997", "#2b4d79", "#173255"]


class GapsView:
    """A count of the gaps, over a picture of the table that is dark where they lie."""

    def __init__(self, catalogue: Catalogue) -> None:
        gaps = catalogue.gaps.to_numpy()
        caption = Paragraph(text=_account(gaps), disable_math=True, sizing_mode="stretch_width")
        self.layout = stack(caption)
        if not gaps.any():
            return
        n_rows, n_columns = gaps.shape
        plot = figure(
            name="gaps",
            sizing_mode="stretch_width",
            frame_height=_MOST_BLOCKS,
            x_range=(-0.5, n_columns - 0.5),
            y_range=(n_rows + 0.5, 0.5),
            y_axis_label="row",
            toolbar_location=None,
            tools=[],
        )
        shades = LinearColorMapper(_SHADES, low=1 / gaps.size, high=1, low_color=_NO_GAP)
        shares = block_shares(gaps).astype(np.float32)
        plot.image([shares], x=-0.5, y=0.5, dw=n_columns, dh=n_rows, color_mapper=shades)
        step = math.ceil(n_columns / _MOST_BLOCKS)
        name_columns(plot, catalogue.table.columns[::step], step)
        plot.yaxis.ticker = BasicTicker(min_interval=1, num_minor_ticks=0)
        plot.yaxis.formatter = NumeralTickFormatter(format="0,0")
        plot.grid.visible = False
        self.layout.children = [caption, plot]


def block_shares(gaps: Mask) -> Array:
    """Cut a table (N, D) into nearly equal blocks, and return each one's share of gaps."""
    shares: np.ndarray = gaps
    for size in gaps.shape:
        starts = np.linspace(0, size, min(size, _MOST_BLOCKS) + 1).round().astype(int)[1:-1]
        shares = np.array([block.mean(axis=0) for block in np.split(shares, starts)]).T
    return shares


def percent(share: float) -> str:
    """Write a share so that a few is not rounded to none, nor most to all."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _account(gaps: Mask) -> str:
    if not gaps.any():
        return "The table has no gaps."
    n_rows, n_columns = gaps.shape
    return (
        f"Gaps, in dark: {gaps.sum():,} cell(s), or {percent(gaps.mean())}, in "
        f"{gaps.any(axis=0).sum():,} of {n_columns:,} columns and "
        f"{gaps.any(axis=1).sum():,} of {n_rows:,} rows."
    )
