import numpy as np
import pandas as pd
import pytest

import ppca_tfp as pt
from ppca_tfp.base.likelihood_argument import CONTINUOUS, column_likelihoods

FRAME = pd.DataFrame(
    {
        "size": [1.5, 2, 3, 4],
        "colour": ["red", "blue", None, "red"],
        "grade": pd.Categorical(list("abba"), ordered=True),
        "stray": ["1", "2", "3", "n/a"],
        "digits": ["1", "2", "3", "4"],
        "flag": [True, False, None, True],
    }
)


def test_a_frame_is_read_by_its_types():
    rest = ["categorical", "ordinal", "gaussian", "gaussian", "bernoulli"]
    assert column_likelihoods("auto", FRAME) == ["gaussian", *rest]
    assert column_likelihoods({"size": "poisson"}, pt.measured(FRAME)) == ["poisson", *rest]
    assert column_likelihoods("student_t", FRAME)[:3] == ["student_t", *rest[:2]]
    assert column_likelihoods("auto", FRAME, CONTINUOUS) == ["gaussian"] * 6


def test_many_limits_are_not_levels_and_an_empty_column_is_not_text():
    frame = pd.DataFrame({"lead": [f"<0.{n}" for n in range(1, 10)] + ["2"], "none": None})
    assert column_likelihoods("auto", frame.astype("string")) == ["gaussian"] * 2


def test_an_array_is_named_by_position():
    names = column_likelihoods({0: "student_t", "2": "ordinal"}, np.ones((4, 3)))
    assert names == ["student_t", "gaussian", "ordinal"]


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        ("normal", "likelihood must be one of 'auto', 'gaussian', 'student_t'; got 'normal'"),
        ({"size": "poisson"}, "likelihood of column 'size' must be one of"),
        ({"weight": "gaussian"}, "names column 'weight'"),
        ({6: "gaussian"}, "names column 6"),
    ],
)
def test_a_wrong_argument_is_named(likelihood, message):
    with pytest.raises(ValueError, match=message):
        column_likelihoods(likelihood, FRAME, CONTINUOUS)


def test_booleans_are_numbers_among_numbers_or_if_told():
    assert column_likelihoods("auto", FRAME[["size", "flag"]]) == ["gaussian"] * 2
    assert column_likelihoods({"flag": "gaussian"}, FRAME)[-1] == "gaussian"
    assert column_likelihoods("gaussian", FRAME)[-1] == "gaussian"
