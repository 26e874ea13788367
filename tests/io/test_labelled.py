"""SPSS, Stata, SAS and ARFF, checked against their libraries' own view of each file."""

import sys

import arff
import numpy as np
import pandas as pd
import pyreadstat
import pytest

import ppca_tfp as pt
from ppca_tfp.io import read_sheet, write_sheet, write_table

SURVEY = pd.DataFrame(
    {"age": [31.5, 999, 40, 58], "mood": [3, 1, 9, 2], "often": [1, 4, 7, 2], "note": list("abcd")}
)
LABELS = {"mood": {1: "low", 2: "fair", 3: "high", 9: "refused"}, "often": {1: "never", 7: "daily"}}
ARFF = """% A study
@relation liver
@attribute 'age (y)' real
@attribute sex {male, female}
@attribute seen date "yyyy-MM-dd"
@data
30.5,female,2024-01-02
?,?,2024-01-03
41,male,2024-01-09
"""


@pytest.fixture
def survey(tmp_path):
    pyreadstat.write_sav(
        SURVEY,
        tmp_path / "in.sav",
        column_labels={"age": "Age in years"},
        variable_value_labels=LABELS,
        missing_ranges={"age": [999], "mood": [9]},
        variable_measure={"mood": "ordinal"},
    )
    return tmp_path / "in.sav"


def test_labels_are_levels_and_declared_codes_are_gaps(survey):
    frame = pt.read_table(survey)
    np.testing.assert_array_equal(frame[["age", "often"]].T, [[31.5, np.nan, 40, 58], SURVEY.often])
    wanted = pd.Categorical(["high", "low", None, "fair"], ["low", "fair", "high"], ordered=True)
    pd.testing.assert_extension_array_equal(frame.mood.array, wanted)
    np.testing.assert_array_equal(pt.read_table(survey, numeric="mood").mood, [3, 1, np.nan, 2])


@pytest.mark.parametrize("kind", ["sav", "dta"])
def test_codes_and_labels_are_written_back(survey, tmp_path, kind):
    write_sheet(output := tmp_path / f"out.{kind}", read_sheet(survey), np.full((4, 2), 44.0))
    frame, meta = getattr(pyreadstat, f"read_{kind}")(output, user_missing=True)
    np.testing.assert_array_equal(frame.mood, [3, 1, 9 if kind == "sav" else np.nan, 2])
    assert (frame.age[1], meta.column_labels[0]) == (44, "Age in years")
    assert meta.variable_value_labels == LABELS
    assert kind != "sav" or meta.missing_ranges["age"] == [{"lo": 999, "hi": 999}]


@pytest.mark.parametrize("name", ["a.sav", "a.dta", "a.xpt", "a.arff"])
def test_a_frame_comes_back(tmp_path, name):
    frame = pd.DataFrame({"x": [1.5, None, 3], "g": pd.Categorical(["b", "a", "b"])})
    write_table(tmp_path / name, frame.assign(key=2**62 + np.arange(3)))
    found = pt.read_table(tmp_path / name)
    np.testing.assert_array_equal(found.x, frame.x)
    assert found.g.tolist() == ["b", "a", "b"]
    assert list(map(int, found.key)) == [2**62, 2**62 + 1, 2**62 + 2]


def test_arff(tmp_path):
    (tmp_path / "in.arff").write_text(ARFF)
    sheet = read_sheet(tmp_path / "in.arff")
    assert sheet.frame().sex.cat.categories.tolist() == ["male", "female"]
    write_sheet(tmp_path / "out.arff", sheet, np.full((3, 1), 35.0))
    written = arff.loads((tmp_path / "out.arff").read_text())
    assert written["data"][1] == [35, None, "2024-01-03"]
    assert written["attributes"][:2] == [("age (y)", "NUMERIC"), ("sex", ["male", "female"])]


@pytest.mark.parametrize("name", ["a.sav", "a.dta", "a.sas7bdat", "a.xpt", "a.arff", "a.ods"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    (tmp_path / name).write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match=name):
        pt.read_table(tmp_path / name)


def test_the_extra_is_named_if_it_is_absent(survey, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(ValueError, match=r"ppca_tfp\[formats\]"):
        pt.read_table(survey)


@pytest.mark.parametrize(("kind", "code"), [("dta", "a"), ("sav", None)])
def test_statas_lettered_gaps_are_no_levels(tmp_path, kind, code):
    pyreadstat.write_dta(
        pd.DataFrame({"x": [1.5, 2, 4], "mood": [1, "a", 2]}),
        tmp_path / "in.dta",
        variable_value_labels={"mood": {1: "low", 2: "high", "a": "refused"}},
        missing_user_values={"mood": ["a"]},
        variable_format={"x": "%6.1f"},
    )
    sheet = read_sheet(tmp_path / "in.dta")
    assert sheet.frame().mood.cat.categories.tolist() == ["low", "high"]
    write_sheet(output := tmp_path / f"out.{kind}", sheet)
    frame, meta = getattr(pyreadstat, f"read_{kind}")(output, user_missing=True)
    assert frame.mood.dropna().tolist() == list(filter(None, [1, code, 2]))
    assert (meta.original_variable_types["x"] == "%6.1f") == (kind == "dta")
