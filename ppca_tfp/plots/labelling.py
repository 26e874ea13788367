"""Naming points and arrows, as far as there is room."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Bbox

from ppca_tfp.plots.names import literals
from ppca_tfp.typing import Array

_MOST_TRIED, _LONGEST = 150, 22
_GAPS_IN_POINTS = np.array([3, 15, 30, 45])
# Where a name may go, as turns from straight away from the origin.
_TURNS = np.radians([0, 45, -45, 90, -90, 135, -135, 180])


def name_points(
    ax: Axes,
    points: Array,
    names: Sequence[Any],
    colours: str | Sequence[str] = "0.15",
    with_leaders: bool = False,
    arrows: Array | None = None,
) -> None:
    """Write names beside points (N, 2), outermost first, leaving out any that would hide another.

    `with_leaders`, a crowded name moves further off, with a line to its point. No name crosses
    the `arrows`, given as tips (n, 2) that are reached from the origin.
    Call it last, when the limits are settled.
    """
    ax.get_figure(root=True).draw_without_rendering()  # type: ignore[union-attr]
    taken = [text.get_window_extent() for text in ax.texts]
    pixels = ax.transData.transform(points)
    offsets = pixels - ax.transData.transform((0, 0))
    tips = np.empty((0, 2)) if arrows is None else arrows
    shafts = [Path(ax.transData.transform([(0, 0), tip])) for tip in tips]
    pixels_a_point = ax.figure.dpi / 72
    order = np.argsort(-np.hypot(*offsets.T), kind="stable")[:_MOST_TRIED]
    gaps = pixels_a_point * (_GAPS_IN_POINTS if with_leaders else _GAPS_IN_POINTS[:1])
    for place, name in zip(order, literals([names[at] for at in order], _LONGEST), strict=True):
        text = ax.annotate(
            name,
            points[place],
            (0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            size="small",
            color=colours if isinstance(colours, str) else colours[place],
            path_effects=[withStroke(linewidth=2, foreground="white")],
            in_layout=False,
        )
        centred = text.get_window_extent()
        angles = np.arctan2(*offsets[place, ::-1]) + _TURNS
        ways = np.column_stack([np.cos(angles), np.sin(angles)])
        shifts = ways / np.abs(ways).max(axis=1, keepdims=True) * centred.size / 2
        for gap in gaps:
            free = [
                box
                for box in (Bbox(centred.get_points() + shift) for shift in shifts + gap * ways)
                if ax.bbox.count_contains(box.corners()) == 4
                and not box.count_overlaps(taken)
                and not any(shaft.intersects_bbox(box, filled=False) for shaft in shafts)
            ]
            if free:
                break
        else:
            text.remove()
            continue
        taken.append(min(free, key=lambda box: box.padded(pixels_a_point).count_contains(pixels)))
        text.set_position(tuple((taken[-1].p0 - centred.p0) / pixels_a_point))
        if gap > gaps[0]:
            end = ax.transData.inverted().transform(pixels[place].clip(*taken[-1].get_points()))
            ax.add_artist(Line2D(*np.c_[points[place], end], color="0.4", linewidth=0.8, ls=":"))


def add_note(ax: Axes, note: str) -> None:
    """Say at the top right what has been left out."""
    ax.set_title(note, loc="right", size="small", color="0.3")
