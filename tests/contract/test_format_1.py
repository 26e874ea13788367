"""Files of format version 1 must open, and give their recorded answers, in every later release.

Never rewrite them. They were written by release 0.1.0.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ppca_tfp as pt
from tests.contract.cases import answers, assert_same_answers, fitted, models

FOLDER = Path(__file__).with_name("format_1")
NEWER = ["DynamicPPCA"]


@models(without=NEWER)
def test_an_old_file_gives_its_recorded_answers(name):
    model = pt.load(FOLDER / f"{name}.ppca")
    with np.load(FOLDER / f"{name}.npz") as file:
        recorded = dict(file)
    got = answers(model, recorded.pop("rows"))
    assert type(model).__name__ == name
    assert_same_answers({call: got[call] for call in recorded}, recorded, 1e-6)


@pytest.mark.parametrize("name", ["Imputer-domains", "Imputer-local", "PPCA-vi"])
def test_rarer_parts_of_an_old_file_give_their_recorded_answers(name):
    """The Imputer's levels, knots, categories and local Gaussians; and a variational fit."""
    model = pt.load(FOLDER / f"{name}.ppca")
    with np.load(FOLDER / f"{name}.npz") as file:
        recorded = dict(file)
    rows = recorded.pop("rows")
    got = dict(zip(["low", "high"], model.impute_interval(rows), strict=True))
    got |= {"impute": model.impute(rows), "impute_std": model.impute_std(rows)}
    got["draws"] = model.sample_imputations(rows, 2, random_state=0)
    assert_same_answers(got, recorded, 1e-6)


@models(without=NEWER)
def test_an_old_file_gains_all_the_state_of_a_new_fit_and_saves_again(name, tmp_path):
    old = pt.load(FOLDER / f"{name}.ppca")
    assert [held for held in vars(fitted(name)) if not hasattr(old, held)] == []
    old.save(tmp_path / "new.ppca")
    rows = np.load(FOLDER / f"{name}.npz")["rows"]
    assert_same_answers(answers(pt.load(tmp_path / "new.ppca"), rows), answers(old, rows))


@models("partial_fit")
def test_an_old_file_carries_on_with_a_stream(name):
    model = pt.load(FOLDER / f"{name}.ppca")
    density = model.density_.point_estimate()
    np.testing.assert_allclose(model._marginals_.mean, density.mean)
    np.testing.assert_allclose(model._marginals_.variance, density.variance)
    rows = np.load(FOLDER / f"{name}.npz")["rows"]
    assert model.partial_fit(rows)._memory_.n_seen == 40 + len(rows)


def fitted_to_a_frame(name):
    """Return an old model, some rows with its columns, and the answer that it gave for them."""
    with np.load(FOLDER / f"{name}.npz") as file:
        rows, answer = pd.DataFrame(file["rows"], columns=list("abcd")), file["answer"]
    return pt.load(FOLDER / f"{name}.ppca"), rows, answer


def test_an_old_stream_keeps_its_columns_and_its_output_setting():
    model, rows, answer = fitted_to_a_frame("BayesianPCA-stream")
    np.testing.assert_allclose(model.transform(rows).to_numpy(), answer, atol=1e-6)
    with pytest.raises(ValueError, match="column"):
        model.transform(rows.rename(columns={"a": "z"}))


def test_an_old_frozen_model_is_migrated_within_another():
    model, rows, answer = fitted_to_a_frame("NegentropyClustering-frozen")
    np.testing.assert_array_equal(model.predict(rows), answer)
    assert model.base.estimator._memory_.n_seen == 60


def test_an_old_imputer_still_passes_text_through():
    model, rows, answer = fitted_to_a_frame("Imputer-text")
    filled = model.impute(rows.assign(site="x"))
    assert (filled.pop("site") == "x").all()
    np.testing.assert_allclose(filled, answer, atol=1e-6)


def test_a_fresh_process_knows_the_records_of_the_model_that_it_opens():
    script = "import sys, ppca_tfp; [ppca_tfp.load(path) for path in sys.argv[1:]]"
    paths = [FOLDER / f"{name}.ppca" for name in ("PPCA-vi", "Imputer-local", "Imputer-domains")]
    subprocess.run([sys.executable, "-c", script, *paths], cwd=FOLDER.parents[2], check=True)
