"""The Imputer's report on its columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ppca_tfp.base.warning import warn
from ppca_tfp.data import frames
from ppca_tfp.gaussian.table import Table
from ppca_tfp.typing import Array, Mask


def column_report(
    table: Table, findings: dict[str, Array], is_modelled: Mask, labels: Sequence[Any]
) -> pd.DataFrame:
    """Lay out the findings for the modelled columns (D,), and warn of any observed only once."""
    index = pd.RangeIndex(table.n_columns, name="column")
    report = pd.DataFrame(findings, index[is_modelled]).reindex(index)
    counted = ["hidden", "outliers"]
    report[counted] = report[counted].fillna(0).astype(int)
    report["beyond"] = report["beyond"].fillna(0)
    report.index = pd.Index(labels, name="column")
    if lone := np.flatnonzero((table.counts == 1) & (report["beyond"] == 0)).tolist():
        warn(
            f"Column {frames.listing(report.index[lone].tolist())} is observed only once. Its gaps "
            "take that value, and its error bars are a guess."
        )
    report.insert(0, "missing", 1 - table.seen_counts / table.n_rows)
    return report
