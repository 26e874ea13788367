"""What a column holds: numbers or categories to model, or IDs, free text or dates to pass on."""

import re
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

NUMBER, CATEGORY, ID, TEXT, DATE, EMPTY = "number", "category", "ID", "free text", "date", "empty"

#: A column with more levels than this is one of groups, such as subjects or towns.
FEW_LEVELS = 12
#: With more than this, it cannot be imputed.
MOST_LEVELS = 2000
#: Floats would spoil IDs of 16 digits.
SHORTEST_LONG_ID = 1e15
# The words in a cell of prose, on average.
_PROSE_WORDS = 6

_THINGS = "subject|participant|patient|respondent|sample|specimen|record|row|case|serial|user"
_ID_NAME = re.compile(
    r"(.* )?(id|ids|uid|uuid|identifier|key|barcode|phone|email)|id .*"
    r"|accession( no| number)?|pid|eid|seqn|mrn|((first|last|full|patient) ?|sur)?name"
    rf"|({_THINGS}|customer|account) ?(id|no|nr|num|number)?|order ?(id|no|nr|num|number)"
    r"|index|idx|rownames|index level \d+|unnamed 0"
)
_CODE_NAME = re.compile(
    r"(.* )?(code|zip|zipcode|postcode)|fips|geoid|(station|site|plot) ?(id|no|nr|num|number)?"
)
_DATE_NAME = re.compile(r"(.* )?(date|datetime|timestamp|yyyymmdd)|date .*")
DATE_CELL = re.compile(
    r"\d{1,4}([-/.:])\d{1,2}\1\d{1,4}(\b|T).*|\d{1,2}:\d\d|\d{1,2}[- ]\w{3}[- ]\d{2,4}"
    r"|\d{4}[- ]([QHWM]\d\d?|(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*)"
)


def words_of(name: str) -> str:
    """Split a name such as patientID or patient_id into words in lower case."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def kind_by_name(name: str) -> str | None:
    """Return what a name suggests of whole numbers or text: ID, DATE, CATEGORY or nothing."""
    words = words_of(name)
    if _CODE_NAME.fullmatch(words):
        return CATEGORY
    if name == "#" or _ID_NAME.fullmatch(words):
        return ID
    return DATE if _DATE_NAME.fullmatch(words) else None


def kind_of(name: str, column: pd.Series) -> str:
    """Name the kind of a column, whose numbers are held as numbers."""
    dtype = column.dtype
    if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype):
        return DATE
    if dtype.kind == "b":
        return CATEGORY
    if dtype.kind in "fiuc" or _is_decimal(dtype):
        return _kind_of_numbers(name, column)
    cells = column.dropna()
    if cells.empty:
        return NUMBER if pd.api.types.is_object_dtype(dtype) else EMPTY
    if pd.api.types.is_object_dtype(dtype):
        held = pd.api.types.infer_dtype(cells)
        if held in ("date", "datetime", "time", "timedelta", "period"):
            return DATE
        if held == "boolean":
            return CATEGORY
        if held != "string":
            is_number = (isinstance(cell, int | float | Decimal | np.number) for cell in cells)
            return NUMBER if any(is_number) else TEXT
    return kind_of_labels(name, cells)


def kind_of_labels(name: str, cells: pd.Series) -> str:
    """Tell categories from IDs, free text and dates, given the cells that are not gaps.

    The share of cells whose value occurs once is the chance that the next value is new (Good,
    1953). If that is likelier than not, no level can be predicted.
    """
    counts = cells.value_counts()
    counts = counts[counts > 0]
    has_many = len(counts) > FEW_LEVELS
    if isinstance(cells.dtype, pd.CategoricalDtype) and not has_many:
        return CATEGORY
    probed = [str(level).strip() for level in counts.index[:100]]
    if has_many and all(map(DATE_CELL.fullmatch, probed)):
        return DATE
    n_words = np.mean([len(level.split()) for level in probed])
    n_single = (counts == 1).sum()
    if n_words >= _PROSE_WORDS and (has_many or n_single > 1):
        return TEXT
    if (len(counts) > 2 and 2 * n_single > len(cells)) or len(counts) > MOST_LEVELS:
        return DATE if all(map(DATE_CELL.fullmatch, probed)) else TEXT if n_words > 3 else ID
    return ID if has_many and kind_by_name(name) == ID else CATEGORY


def _kind_of_numbers(name: str, column: pd.Series) -> str:
    """Whole numbers are labels if their name says so. A few values, as of `case`, are not IDs."""
    named, is_integer = kind_by_name(name), column.dtype.kind in "iu"
    if named not in (ID, CATEGORY) and not is_integer:
        return NUMBER
    values = column.to_numpy(np.float64, na_value=np.nan)
    values = values[~np.isnan(values)]
    if len(values) == 0 or (values != np.round(values)).any():
        return NUMBER
    if is_integer and values.min() >= SHORTEST_LONG_ID:
        return ID
    if named == CATEGORY:
        return kind_of_labels(name, pd.Series(values))
    return (
        ID if named == ID and len(np.unique(values)) > min(FEW_LEVELS, len(values) - 1) else NUMBER
    )


def _is_decimal(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and pa.types.is_decimal(dtype.pyarrow_dtype)
