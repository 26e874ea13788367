"""The check of a synthetic table, and the report that it returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ppca_tfp.analysis.synthetic_check import disclosure, likeness
from ppca_tfp.analysis.synthetic_check.tables import COMPARED, Tables, as_frames, comparable
from ppca_tfp.arguments import generator
from ppca_tfp.base.boundary import any_frame
from ppca_tfp.data import frames, kinds
from ppca_tfp.limits import FEWEST_ROWS_BEHIND
from ppca_tfp.typing import Array, Seed, TableLike


@dataclass(frozen=True, repr=False, eq=False)
class SyntheticReport:
    """What `check_synthetic` found. Print it for the headline figures.

    columns : a row a column, with its `kind`; the `distance` from 0 to 1 between its real and
        synthetic distributions; `new`, the share of synthetic values outside the real range or
        levels; and the shares of `real_gaps` and `synthetic_gaps`.
    associations : a row a pair of columns, worst first, with the `real` and `synthetic`
        association and the `distance` between them. Given unseen rows, both frames have an
        `unseen_distance`, which shows how much is chance.
    auc : of a classifier that tells synthetic rows from real ones. 0.5 is a guess.
    copies, unseen_copies : the shares of synthetic and of unseen rows that equal a real row.
    copied_text : for each column of IDs or free text, the share of its synthetic cells found in it.
    rare_levels : by column, the synthetic levels that under 5 real rows have. The synthetic rows
        with such a level may resemble those few.
    left_empty : the columns of numbers, dates or categories that have no synthetic value.
    nearer_to_training : the share of synthetic rows nearer to a real row than to any unseen one,
        as if both tables were of one size. 0.5 is no leak, and 1 is copying.
    nearest : distances to the nearest real row, from "synthetic" rows, and from "unseen" rows or
        failing those from other "real" ones.

    What needs unseen rows is NaN without them.
    """

    columns: pd.DataFrame
    associations: pd.DataFrame
    auc: float
    copies: float
    unseen_copies: float
    copied_text: dict[Any, float]
    rare_levels: dict[Any, list[Any]]
    left_empty: list[Any]
    nearer_to_training: float
    nearest: dict[str, Array]

    def __repr__(self) -> str:
        has_unseen = "unseen" in self.nearest
        lines = {}
        for title, table in [("Columns", self.columns), ("Associations", self.associations)]:
            if len(table):
                distance = table["distance"]
                worst = distance.index.tolist()[distance.argmax()]
                chance = (
                    f" (unseen rows: {table['unseen_distance'].mean():.3f})" if has_unseen else ""
                )
                lines[title] = (
                    f"mean distance {distance.mean():.3f}{chance}; "
                    f"most {distance.max():.3f}, in {worst!r}"
                )
        lines["Detection"] = f"AUC {self.auc:.2f} (0.5: cannot be told from real rows)"
        lines["Copies"] = f"{self.copies:.2%} of rows"
        if has_unseen:
            lines["Copies"] += f" (unseen rows: {self.unseen_copies:.2%})"
        for name, share in self.copied_text.items():
            lines["Copies"] += f"; {share:.2%} of {name!r}"
        lines["Nearness"] = (
            f"{self.nearer_to_training:.0%} of rows are nearer to a training row than to any "
            "unseen one (50%: no leak)"
            if has_unseen
            else "not tested: it needs real rows that the model has not seen"
        )
        if self.rare_levels:
            names = frames.listing(list(self.rare_levels))
            lines["Rare levels"] = f"in {names}; their rows may resemble the few real ones"
        if self.left_empty:
            lines["Left empty"] = frames.listing(self.left_empty)
        return "\n".join(f"{title:<14}{line}" for title, line in lines.items())


@any_frame
def check_synthetic(
    real: TableLike,
    synthetic: TableLike,
    unseen: TableLike | None = None,
    *,
    random_state: Seed = 0,
) -> SyntheticReport:
    """Measure how well a synthetic table resembles the real one, and what it discloses.

    Passing is no formal guarantee of privacy. `plots.synthetic_report` draws the result.

    Parameters
    ----------
    real : the rows that the model was fitted to.
    synthetic : rows drawn from it, any number of them. IDs and free text may be absent.
    unseen : real rows, set aside at random before the fit. They provide a baseline, and the
        classifier is evaluated on them. Without them, near copies can push its AUC below 0.5.
    """
    given = as_frames(
        real=real, synthetic=synthetic, **{} if unseen is None else {"unseen": unseen}
    )
    kind_of = {
        name: kinds.kind_of(str(name), column)
        for name, column in given["real"].items()
        if column.notna().any()
    }
    left_empty = [
        name
        for name, column in given["synthetic"].items()
        if kind_of.get(name) in COMPARED and column.isna().all()
    ]
    kind_of = {name: kind for name, kind in kind_of.items() if name not in left_empty}
    tables = comparable(given, kind_of)
    rng = generator(random_state, "check")
    nearer, nearest = disclosure.nearness(tables, rng)
    return SyntheticReport(
        columns=_columns(tables, kind_of),
        associations=_pairs(tables),
        auc=likeness.detection_auc(tables, rng),
        copies=disclosure.copies(tables, "synthetic"),
        unseen_copies=np.nan if unseen is None else disclosure.copies(tables, "unseen"),
        copied_text={
            name: float(column.isin(given["real"][name].dropna()).mean())
            for name, column in given["synthetic"].items()
            if kind_of.get(name) in (kinds.ID, kinds.TEXT)
        },
        rare_levels={
            name: rare
            for name, kind in kind_of.items()
            if kind == kinds.CATEGORY
            and (rare := _rare(given["real"][name], given["synthetic"][name]))
        },
        left_empty=left_empty,
        nearer_to_training=nearer,
        nearest=nearest,
    )


def _rare(real: pd.Series, synthetic: pd.Series) -> list[Any]:
    drawn, counts = set(synthetic.dropna().unique()), real.value_counts()
    return [
        n for n in counts.index[counts.between(1, FEWEST_ROWS_BEHIND - 1)].tolist() if n in drawn
    ]


def _columns(tables: Tables, kind_of: dict[Any, str]) -> pd.DataFrame:
    real, synthetic = tables.cells["real"].T, tables.cells["synthetic"].T
    found: dict[str, Any] = {"kind": [kind_of[name] for name in tables.names]}
    for title, role in [("distance", "synthetic"), ("unseen_distance", "unseen")]:
        if role in tables.cells:
            other = tables.cells[role].T
            found[title] = list(map(likeness.column_distance, real, other, tables.is_category))
    found["new"] = list(map(likeness.share_new, real, synthetic, tables.is_category))
    found["real_gaps"] = np.isnan(real).mean(axis=1)
    found["synthetic_gaps"] = np.isnan(synthetic).mean(axis=1)
    return pd.DataFrame(found, tables.names)


def _pairs(tables: Tables) -> pd.DataFrame:
    first, second = np.triu_indices(len(tables.names), 1)
    names = pd.Index(tables.names, tupleize_cols=False)
    found = {title: own[first, second] for title, own in likeness.associations(tables).items()}
    pairs = pd.DataFrame(found, pd.MultiIndex.from_arrays([names[first], names[second]]))
    return pairs.sort_values("distance", ascending=False)
