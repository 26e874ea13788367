"""Categories, codes and bounds from the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import ppca_tfp as pt
from ppca_tfp.io import streaming
from tests.app.test_cli import run

QUICK = "-s effort=0.05"


def read(name):
    return pd.read_csv(name, dtype=str, keep_default_na=False)


@pytest.fixture(autouse=True)
def truth(tmp_path, monkeypatch, rng):
    """Every column follows from `size` and `depth`, and the first twelve rows have only those."""
    monkeypatch.chdir(tmp_path)
    group = np.arange(150) % 3
    frame = pd.DataFrame(
        {
            "id": [f"P{row}" for row in range(150)],
            "size": (10 * group + rng.normal(size=150)).round(2),
            "depth": (10 * (group == 1) + rng.normal(size=150)).round(2),
            "town": np.array(["Köln", "Oslo, N", "NA"])[group],
            "smokes": np.where(group == 1, "TRUE", "FALSE"),
            "race": np.array([1, 7, 2])[group],
        }
    ).astype(str)
    table = frame.copy()
    table.loc[:11, ["id", "town", "smokes", "race"]] = ""
    table.to_csv("in.csv", index=False)
    return frame


@pytest.mark.parametrize("mode", ["--no-stream", "--stream"])
def test_categories_are_filled_as_the_file_spells_them(truth, monkeypatch, mode):
    monkeypatch.setattr(streaming, "PART_CELLS", 200)
    said = run(f"impute in.csv -o out.csv --categorical race --valid NA --draws 1 {mode} {QUICK}")
    pd.testing.assert_frame_equal(read("out.csv").iloc[:, 1:], truth.iloc[:, 1:])
    assert set(read("out.draw1.csv").town) == set(truth.town)
    assert "Filled 36 gaps" in said
    assert "pass through: 12 gap(s) in 'id'" in said


def test_a_saved_model_matches_levels_across_formats(truth):
    said = run(f"impute in.csv -o out.csv --categorical race --save model.ppca {QUICK}")
    assert "include 'NA'" in said
    new = pd.DataFrame(
        {"race": [7, None], "smokes": [None, False], "size": [10, 0.5], "town": None}
    )
    new.assign(depth=[10, 0.5]).to_parquet("new.parquet")
    run("impute new.parquet -o out.parquet -m model.ppca")
    filled = pd.read_parquet("out.parquet")[new.columns]
    assert filled.to_numpy().tolist() == [[7, True, 10, "Oslo, N"], [1, False, 0.5, "Köln"]]


def test_codes_are_filled_with_codes_even_in_a_later_file():
    line = "impute in.csv -o out.csv -m PPCA -k 1"
    assert "codes: 12 gap(s) in 'race'" in run(f"{line} --draws 1 --save model.ppca")
    Path("new.csv").write_text("size,depth,race\n-3,1,\n11.5,5.5,\n40,0,\n")
    run("impute new.csv -o later.csv -m model.ppca")
    for name in ("out.csv", "out.draw1.csv", "later.csv"):
        assert set(read(name).race) <= {"1", "2", "7"}
    run(f"{line} --numeric race")
    assert read("out.csv").race.nunique() > 10


def test_bounds_and_a_measurement_with_the_name_of_an_id(rng):
    x = rng.normal(size=80)
    table = pd.DataFrame({"x": x, "key": (50 + 20 * x).round()})
    table.mask(table > [9, 65]).to_csv("in.csv", index=False)
    run(f"impute in.csv -o out.csv --numeric key --bounds key=:66 {QUICK}")
    filled = pd.read_csv("out.csv").key
    assert filled.notna().all() and 60 < filled.max() <= 66
    assert "LOW:HIGH" in run("impute in.csv -o out.csv --bounds x=3", fails=True)
    assert "Imputer" in run("impute in.csv -o out.csv -m PPCA --bounds x=0:", fails=True)


def test_labelled_codes_are_filled_and_written_back(truth):
    table = read("in.csv")[["size", "depth", "race"]].replace("", np.nan).astype(float)
    labels = {"race": {1: "one", 2: "two", 7: "seven"}}
    pyreadstat.write_sav(table, "in.sav", variable_value_labels=labels)
    run(f"impute in.sav -o out.sav {QUICK}")
    filled, meta = pyreadstat.read_sav("out.sav")
    assert filled.race.tolist() == truth.race.astype(float).tolist()
    assert meta.variable_value_labels == labels


def test_a_linear_model_takes_declared_categories(truth):
    table = pd.read_csv("in.csv").astype({"race": "Int64"}).astype({"race": "category"})
    table.to_parquet("in.parquet")
    run("fit in.parquet -o model.ppca -k 2 --categorical smokes")
    run("impute in.csv -o out.csv -m model.ppca")
    run("impute in.parquet -o out.parquet -m model.ppca")
    assert read("out.csv")[["smokes", "race"]].equals(truth[["smokes", "race"]])
    assert pd.read_parquet("out.parquet").race.tolist() == truth.race.astype(int).tolist()
    assert pt.read_table("in.parquet", numeric="race").race.dtype == float


def test_limits_beside_categories():
    table = read("in.csv")
    table.loc[12, "size"] = "<-1"
    table.to_csv("in.csv", index=False)
    run(f"impute in.csv -o out.csv {QUICK}")
    filled = pt.read_table("out.csv")
    assert filled["size"][12] < -1 and filled.smokes.notna().all()


def test_a_sample_has_the_tables_columns_and_spellings(truth):
    table = truth.assign(box=np.where(truth.race == "7", "x", "")).rename(columns={"race": " race"})
    table.astype({"size": float, "depth": float}).to_csv(
        "in.csv", index=False, sep=";", decimal=","
    )
    said = run(f"sample in.csv -o rows.csv -n 100 --valid NA {QUICK}")
    rows = pd.read_csv("rows.csv", sep=";", dtype=str, keep_default_na=False)
    assert rows.columns.tolist() == table.columns[1:].tolist()
    for name in rows.columns[2:]:
        assert set(rows[name]) == set(table[name])
    assert rows["size"].str.contains(",").any()
    assert "AUC" in said and "not modelled: 'id'" in said


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_sample_has_new_dates_and_times_in_the_tables_form(truth, kind):
    moments = pd.Series(pd.date_range("2021-11-03", periods=150, freq="2410min"))
    table = truth[["size"]].astype("float32").assign(day=moments.dt.date, at=moments.dt.time)
    layouts = {"day": "%d.%m.%Y", "at": "%H:%M", "stamp": "%Y%m%d", "sent": "%m/%d/%Y %I:%M %p"}
    table.to_parquet("in.parquet")
    table.assign(**{n: moments.dt.strftime(f) for n, f in layouts.items()}).to_csv(
        "in.csv", index=False
    )
    run(f"sample in.{kind} -o rows.{kind} -n 15 {QUICK}")
    if kind == "parquet":
        rows = pd.read_parquet("rows.parquet")
        assert list(map(type, rows.iloc[0])) == list(map(type, table.iloc[0]))
        return
    rows = read("rows.csv")
    for name, layout in layouts.items():
        assert pd.to_datetime(rows[name], format=layout).dt.strftime(layout).equals(rows[name])
    assert pd.to_datetime(rows.day, dayfirst=True).between(moments.min(), moments.max()).all()
    assert not rows.day.isin(read("in.csv").day).all()


def test_bands_with_units_are_filled_as_categories(truth):
    bands = np.array(["<12 yrs", "12 yrs", "13-15 yrs"])[np.arange(150) % 3]
    table = truth[["size", "depth"]].assign(school=bands)
    table.loc[:11, "school"] = ""
    table.to_csv("bands.csv", index=False)
    run(f"impute bands.csv -o out.csv {QUICK}")
    assert read("out.csv").school.tolist() == bands.tolist()
