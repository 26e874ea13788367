"""Which columns of a frame give the Imputer its times and groups."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppca_tfp.arguments import is_auto
from ppca_tfp.data import kinds
from ppca_tfp.data.readings import PartlyKnown, Readings
from ppca_tfp.dynamic import Clock, Timeline, timeline
from ppca_tfp.dynamic.layout import Place, check_distinct, find_place, find_time
from ppca_tfp.dynamic.times import read_times
from ppca_tfp.imputer.context.neighbours import explained_shares
from ppca_tfp.records import record
from ppca_tfp.typing import Array, TableLike

# Of the rows of a panel, so many may repeat a series' time.
_REPEATED_SHARE = 0.01
# Even two series that share their occasions repeat nearly half of them.
_SHARED_TIMES = 0.4
_TIME_NAME = re.compile(
    r"(study |follow ?up )?(year|yr|quarter|month|week|day|hour|time|period|wave|visit|occasion)s?"
    r" ?(no|nr|num|number|point)?"
)


@record("context_layout")
class Layout(NamedTuple):
    """Where the times and the groups are."""

    time: Place | None
    groups: Place | None

    def line(self, table: TableLike, clock: Clock | None = None) -> Timeline:
        """Arrange the rows of a table. Without times, a group's keep their order."""
        times = self.time.read(table, "times") if self.time else None
        groups = self.groups.read(table, "groups") if self.groups else None
        return timeline(times, groups, clock if self.time else None)


class Arranged(PartlyKnown):
    """Rows that carry their timeline."""

    def __init__(self, rows: Array | PartlyKnown, line: Timeline) -> None:
        held = rows if isinstance(rows, PartlyKnown) else Readings(rows).table()
        super().__init__(held.cells, held.read, held.shape[1])
        self.line = line


def find_layout(
    table: TableLike, time: Any, groups: Any, excluded: list[int], numbers: Callable[[], Array]
) -> Layout:
    """Find what the arguments name. "auto" passes over the `excluded` columns, and never fails.

    If several columns could be the groups, it takes that in which the `numbers` (N, D) are most
    alike.
    """
    found = Layout(
        None if is_auto(time) else find_place(table, "time", time),
        None if is_auto(groups) else find_place(table, "groups", groups),
    )
    check_distinct(*found)
    if not isinstance(table, pd.DataFrame):
        return found
    kept = [place for place in range(table.shape[1]) if place not in excluded]
    if is_auto(time):
        with suppress(ValueError):  # Several columns hold dates, or the dates cannot be read.
            if place := find_time(table.iloc[:, kept], time):
                place = place if place.is_index else place._replace(position=kept[place.position])
                read_times(place.read(table, "times"))
                found = found._replace(time=place)
    places = [Place(False, place, str(table.columns[place])) for place in kept]
    places += [Place(True, k, name and str(name)) for k, name in enumerate(table.index.names)]

    def with_groups(layout: Layout) -> Layout:
        if not is_auto(groups):
            return layout
        times = layout.time.read(table, "times") if layout.time else None
        labels = [p for p in places if p != layout.time and _may_be_groups(p, table, times)]
        if len(labels) > 1:
            labels = [max(labels, key=lambda place: _likeness(place, table, numbers()))]
        return layout._replace(groups=labels[0] if labels else None)

    if is_auto(time) and not found.time:
        for place in places:
            if place != found.groups and _may_count_time(place, table):
                layout = with_groups(found._replace(time=place))
                if _tells_rows_apart(layout, table):
                    return layout
    return with_groups(found)


def _may_count_time(place: Place, table: pd.DataFrame) -> bool:
    if not _TIME_NAME.fullmatch(kinds.words_of(place.name or "")):
        return False
    values = place.read(table, "times")
    return values.dtype.kind in "fiu" and bool(pd.notna(values).all())


def _tells_rows_apart(layout: Layout, table: pd.DataFrame) -> bool:
    """Whether numbers count a panel's occasions or a series' years, and are not durations."""
    assert layout.time
    keys = pd.DataFrame({"time": np.asarray(layout.time.read(table, "times"))})
    if not layout.groups:
        return kinds.words_of(layout.time.name or "") == "year" and keys["time"].is_unique
    keys["group"] = pd.factorize(layout.groups.read(table, "groups"))[0]
    is_shared = keys.duplicated("time").mean() > _SHARED_TIMES
    return bool(is_shared and keys.duplicated().mean() <= _REPEATED_SHARE)


def _may_be_groups(place: Place, table: pd.DataFrame, times: Any) -> bool:
    """Labels are groups if they are many and recur, or if they tell apart rows of the same time."""
    labels = pd.Series(place.read(table, "groups")).reset_index(drop=True)
    if place.is_index:
        # Joining frames repeats their plain indexes.
        is_label = labels.dtype.kind == "O" or place.name is not None
    else:
        is_label = kinds.kind_of(place.name or "", labels) in (kinds.CATEGORY, kinds.ID)
    is_numbered = times is not None and labels.dtype.kind in "fiu" and (labels % 1 == 0).all()
    if not (is_label or is_numbered) or labels.dtype.kind in "mM":
        return False
    codes = pd.factorize(labels)[0]
    sizes = np.bincount(codes[codes >= 0])
    if is_label and len(sizes) > kinds.FEW_LEVELS:
        return bool(2 * (sizes == 1).sum() <= sizes.sum())
    if times is None or len(sizes) < 2:
        return False
    pairs = pd.DataFrame({"time": pd.factorize(times)[0], "group": codes})
    # A measurement of very many values would seldom repeat at one time either.
    if not is_label and len(sizes) > 2 * pairs["time"].value_counts().max():
        return False
    return bool(
        pairs.duplicated().mean() <= _REPEATED_SHARE < pairs["time"].duplicated().mean() / 10
    )


def _likeness(place: Place, table: pd.DataFrame, numbers: Array) -> float:
    """Add up the shares of the columns' variances that the rest of a row's group explains."""
    line = Layout(None, place).line(table)
    return float(explained_shares(numbers[line.order], line.steps, False).sum())
