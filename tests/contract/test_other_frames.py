"""Polars frames and Arrow tables give pandas' answers, in their own form."""

import pickle
from datetime import date

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ppca_tfp as pt
from ppca_tfp.app.explorer.catalogue import from_table
from tests.contract.cases import answers, assert_same_answers, fit, models, table_with_gaps

FRAME = pd.DataFrame(table_with_gaps(), columns=list("abcde"))
libraries = pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])


@models(without=["Imputer", "Autoencoder"])
def test_columns_go_by_name(name):
    frame = pl.from_pandas(FRAME[:40])
    model = fit(name, frame)
    assert model.feature_names_in_.tolist() == frame.columns
    assert_same_answers(answers(model, frame), answers(model, FRAME[:40]), 1e-12)
    with pytest.raises(ValueError, match="another order"):
        answers(model, frame.select(list("edcba")))


@libraries
def test_answers_come_back_in_the_same_library(convert, tmp_path):
    table = convert(FRAME)
    model = pickle.loads(pickle.dumps(pt.PPCA(2).fit(X=table)))
    model.save(tmp_path / "model.ppca")
    limited = pt.measured(table, below=20)
    found = [model.impute(table), *model.impute_interval(table), pt.hide_at_random(table, 0.1)]
    found += [*model.sample_imputations(table, 2), model.impute(limited[5:9])]
    assert {type(answer) for answer in found} == {type(table)}
    pd.testing.assert_frame_equal(found[0].to_pandas(), pt.PPCA(2).fit(FRAME).impute(FRAME))
    assert isinstance(model.impute(FRAME), pd.DataFrame)
    assert isinstance(model.set_output(transform="pandas").transform(table), pd.DataFrame)


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_arrow])
def test_columns_without_fills_keep_their_types_and_digits(convert):
    n = len(FRAME)
    kept = pl.DataFrame(
        {
            "id": 2**62 + np.arange(n),
            "day": [date(2024, 1, 1 + row % 28) for row in range(n)],
            "grade": pl.Series(["low", "high"] * (n // 2), dtype=pl.Enum(["low", "high"])),
        }
    )
    table = convert(pl.from_pandas(FRAME).hstack(kept))
    filled = pt.Imputer(effort=0.05).fit_transform(table)
    assert type(filled) is type(table)
    given, filled = nw.from_native(table), nw.from_native(filled)
    assert filled.schema == given.schema
    assert filled[kept.columns].rows() == given[kept.columns].rows()
    assert filled["a"].null_count() == 0


def test_a_long_id_beside_a_gap_is_not_rounded():
    table = pt.measured(pl.DataFrame({"id": [2**62 + 1, None], "a": [0.5, 1.5]})).table
    assert table.id[0] == 2**62 + 1 and table.id.dtype == "Int64"


def test_the_explorer_takes_one():
    assert from_table(pl.from_pandas(FRAME)).measurements == list("abcde")


def test_a_lazy_frame_must_be_collected():
    with pytest.raises(TypeError, match="collect"):
        pt.PPCA(1).fit(pl.from_pandas(FRAME).lazy())
