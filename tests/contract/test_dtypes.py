"""A completed frame keeps each column's dtype wherever the fills fit it."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import ppca_tfp as pt
from ppca_tfp.data.filled_types import with_dtypes_of
from tests.contract.cases import fit, models, table_with_gaps

PRICE = pd.ArrowDtype(pa.decimal128(8, 2))
PLAIN = pd.DataFrame(table_with_gaps()[:60], range(60, 0, -1), list("abcde")).round(2)
PLAIN["count"] = np.arange(60.0) % 7
TYPED = PLAIN.astype(
    {"a": "float32", "b": "Float32", "c": "Float64", "d": "float[pyarrow]", "e": PRICE}
).astype({"count": "int16"})


def numbers(frame):
    return np.column_stack([frame[name].to_numpy(float, na_value=np.nan) for name in frame])


@models("impute")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_fills_take_their_columns_dtypes(name):
    model = fit(name, TYPED)
    tables = [model.impute(TYPED)]
    if hasattr(model, "impute_interval"):
        tables += [*model.impute_interval(TYPED), *model.sample_imputations(TYPED, 1)]
    for table in tables:
        assert table.notna().all(axis=None)
        pd.testing.assert_frame_equal(table.mask(TYPED.isna()), TYPED, check_exact=True)
    wanted = model.impute(pd.DataFrame(numbers(TYPED), columns=TYPED.columns))
    errors = np.abs(numbers(tables[0]) - wanted).max()
    assert errors["e"] <= 0.005 and errors.drop("e").max() < 1e-6


@pytest.mark.parametrize(
    "options", [{"covariates": ["count"]}, {"likelihood": {"count": "poisson"}}]
)
def test_so_do_those_beside_covariates_and_counts(options):
    assert pt.PPCA(1, **options).fit(TYPED).impute(TYPED).dtypes.equals(TYPED.dtypes)


def test_a_polars_frame_keeps_its_schema():
    table = pl.from_pandas(TYPED)
    assert table.schema["e"] == pl.Decimal(8, 2)
    filled = pt.PPCA(2).fit(table).impute(table)
    assert filled.schema == table.schema and not filled["e"].has_nulls()


@pytest.mark.parametrize(
    ("cell", "dtype", "fill", "stored"),
    [
        (2**60 + 1, "Int64", 3.0, 3),
        (1, "Int64", 2.5, None),
        (1, "UInt8", -1.0, None),
        (1, "int8[pyarrow]", 300.0, None),
        (True, "boolean", 0.0, False),
        (True, "boolean", 0.7, None),
        (1.5, "float32", 1e60, None),
        (Decimal("1.25"), PRICE, 0.126, Decimal("0.13")),
        (Decimal("1.25"), PRICE, 1e6, None),
        (Decimal(1), pd.ArrowDtype(pa.decimal128(8, 0)), 2.5, None),
        (Decimal("0.12345678901234567890123"), object, 0.1, Decimal("0.1")),
    ],
)
def test_a_column_becomes_float64_only_if_a_fill_does_not_fit(cell, dtype, fill, stored):
    given = pd.DataFrame({"a": pd.Series([cell, None], dtype=dtype)})
    found = with_dtypes_of(given, pd.DataFrame({"a": [float(cell), fill]})).a
    if stored is None:
        assert found.dtype == np.float64
        assert_allclose(found, [float(cell), fill])
    else:
        assert (found.dtype, found.tolist()) == (given.a.dtype, [cell, stored])
