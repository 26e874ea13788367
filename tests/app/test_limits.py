"""Limits, errors and logarithms in the commands, the configs and the explorer."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ppca_tfp as pt
from ppca_tfp.app.commands import job
from ppca_tfp.app.commands.config import read_config
from ppca_tfp.app.commands.models import build_model
from ppca_tfp.app.explorer import downloads
from ppca_tfp.app.explorer.catalogue import TableFile, as_typed, from_table
from ppca_tfp.app.explorer.fitted_map import fit_map
from ppca_tfp.app.explorer.session import Session
from ppca_tfp.app.options import parse_value
from ppca_tfp.io import ReadOptions, streaming
from tests.app.test_cli import run

NAMES = list("abcd")
PPCA = "-m ppca -k 1"


def read(name):
    return pd.read_csv(name)[NAMES]


def fit(X):
    return pt.PPCA(1, scale=True, random_state=0).fit(X)


@pytest.fixture(autouse=True)
def X(tmp_path, monkeypatch):
    """Write in.csv, with limits in the cells of a and errors for b, and return what it means."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    cells = 5 + rng.normal(size=(90, 1)) + rng.normal(0, 0.4, (90, 4))
    table = pd.DataFrame(cells.round(3), columns=NAMES)
    below, errors = np.full((2, 90, 4), np.nan)
    limits, errors[:, 1] = rng.choice([4.25, 4.75], 90), rng.uniform(0.1, 0.4, 90).round(2)
    limits[:20] = 0  # So that the first part of a stream shows none.
    is_low = (table.a < limits).to_numpy()
    below[is_low, 0] = limits[is_low]
    table.loc[is_low, "a"] = table.loc[table.c < 4.5, "c"] = table.loc[0, "a"] = np.nan
    written = table.assign(a=table.a.astype(object).mask(is_low, "<" + limits.astype(str)))
    written.assign(b_err=errors[:, 1], site="s").to_csv("in.csv", index=False)
    below[:, 2] = table.c.min()
    return pt.measured(table, below=below, errors=errors)


OPTIONS = "--below c=min --errors '{}_err'"


def test_the_commands_answer_as_the_model_of_the_measured_table(X):
    output = run(f"impute in.csv -o out.csv {PPCA} {OPTIONS} --interval --draws 1 --std")
    run(f"embed in.csv -o z.csv {PPCA} {OPTIONS} --scores")
    model = fit(X)
    expected = [model.impute(X), model.impute_std(X), *model.impute_interval(X)]
    expected += model.sample_imputations(X, 1, 0)
    for tag, cells in zip(["", "std.", "low.", "high.", "draw1."], expected, strict=True):
        np.testing.assert_allclose(read(f"out.{tag}csv"), cells, rtol=1e-6)
    np.testing.assert_allclose(pd.read_csv("z.csv").log_density, model.score_samples(X))
    assert pd.read_csv("out.csv").b_err.tolist() == X.errors[:, 1].tolist()
    assert f"{X.table.isna().sum().sum() - 1} gap(s) lie below a limit, in 'a', 'c'" in output
    assert "Passed through (errors): 'b_err'" in output


def test_a_saved_model_keeps_its_limits_and_its_columns_of_errors(X):
    run(f"fit in.csv -o model.ppca {PPCA} {OPTIONS}")
    rows = np.flatnonzero(X.table.c.isna())[:2]
    new, model = pd.read_csv("in.csv").iloc[rows, ::-1], pt.load("model.ppca")
    new.to_csv("new.csv", index=False)
    run("impute new.csv -o out.csv -m model.ppca")
    np.testing.assert_allclose(read("out.csv"), model.impute(X[rows]), rtol=1e-6)
    run("impute new.csv -o out.csv -m model.ppca --below c=2")
    assert (read("out.csv").c < 2).all()
    new.drop(columns="b_err").to_csv("new.csv", index=False)
    line = "impute new.csv -o out.csv -m model.ppca"
    assert "--errors none" in run(line, fails=True)
    run(f"{line} --errors none")
    assert "without --log in 'b'" in run(f"{line} --errors none --log b", fails=True)
    assert "takes as measured" in run(f"{line} --errors b=d", fails=True)


def test_streaming_gives_the_loaded_result(monkeypatch):
    monkeypatch.setattr(streaming, "PART_CELLS", 60)
    monkeypatch.setattr(job, "MOST_SAMPLE_ROWS", 10)
    for options in ("", f"{OPTIONS} --log d,c"):
        run(f"embed in.csv -o whole.csv {PPCA} {options}")
        run(f"embed in.csv -o parts.csv {PPCA} {options} --stream")
        pd.testing.assert_frame_equal(pd.read_csv("parts.csv"), pd.read_csv("whole.csv"), atol=1e-3)


def test_a_sample_of_a_stream_keeps_its_limits(X, monkeypatch):
    monkeypatch.setattr(streaming, "PART_CELLS", 60)
    monkeypatch.setattr(pt.PPCA, "_fits_by_blocks", False)
    run(f"impute in.csv -o out.csv {PPCA} {OPTIONS} --stream")
    np.testing.assert_allclose(read("out.csv"), fit(X).impute(X), rtol=1e-6)


def test_a_streamed_column_may_start_with_nothing_but_limits(monkeypatch):
    monkeypatch.setattr(streaming, "PART_CELLS", 60)
    Path("sorted.csv").write_text(
        "a,b,c,d\n" + "<4.25,3.5,4.5,3.75\n" * 40 + read("in.csv").to_csv(header=False, index=False)
    )
    run(f"impute sorted.csv -o out.csv {PPCA} --stream")
    assert (read("out.csv").a[:40] < 4.25).all()


def test_intensities_with_zeros_are_filled_on_a_log_scale(X):
    amounts = (10 ** X.table[["b", "d"]]).round()
    amounts = amounts.where(amounts > 3e4).assign(a=lambda table: table.b + table.d)
    amounts.fillna(0).to_csv("lfq.csv", index=False)
    line = f"impute lfq.csv -o out.csv {PPCA} --na=0 --below min"
    for option in "", "--stream":
        assert "Warning" not in run(f"{line} {option}")
        assert (pd.read_csv("out.csv") > 0).all(axis=None)
    assert "Warning" not in run(f"{line} --log '*' --stream")
    assert "Warning" not in run(f"{line} --log '*' --save model.ppca")
    logs = pt.measured(np.log(amounts), below=np.log(amounts.min()))
    model = fit(logs)
    np.testing.assert_allclose(pd.read_csv("out.csv"), np.exp(model.impute(logs)), rtol=1e-6)
    run("sample model.ppca -o rows.csv -n 5")
    np.testing.assert_allclose(pd.read_csv("rows.csv"), np.exp(model.sample(5, 0)))


def test_negative_fills_from_a_model_that_has_no_floors_are_reported(X):
    amounts = (10 ** X.table[["b", "d"]]).round()
    amounts.where(amounts > 3e4).assign(a=amounts.b + amounts.d).to_csv("lfq.csv", index=False)
    run(f"fit lfq.csv -o model.ppca {PPCA}")
    assert "add --log" in run("impute lfq.csv -o out.csv -m model.ppca --below min")


def test_a_model_that_cannot_use_limits_says_so():
    error = run("embed in.csv -o z.csv -m PCA", fails=True)
    assert "PCA cannot use limits" in error
    assert "--na='<*'" in error
    run("fit in.csv -o model.ppca -m PCA --na='<*'")
    run("embed in.csv -o z.csv -m model.ppca")
    assert "cannot use" in run("embed in.csv -o z.csv -m model.ppca --below 3", fails=True)


def test_an_experiment_takes_limits_and_tells_of_those_that_it_makes(X):
    config = (
        'data = { file = "in.csv", below = { c = "min" }, errors = "{}_err" }\n'
        'models.a = { model = "PPCA", n_components = 1 }\n'
    )
    Path("plain.toml").write_text(config + 'models.b = { model = "PPCA", n_components = 1 }\n')
    run("run plain.toml -o plain")
    np.testing.assert_allclose(read("plain/a.filled.csv"), fit(X).impute(X), rtol=1e-6)
    gaps = 'gaps = { pattern = "below_limit", fraction = 0.2, told = true }\n'
    Path("told.toml").write_text(config + gaps)
    run("run told.toml -o told")
    hidden = pt.hide_below_limit(X.table, 0.2)
    assert (read("told/a.filled.csv") < hidden.min()).sum().d == hidden.d.isna().sum() > 0


def test_a_likelihood_is_set_for_all_columns_or_by_column():
    by_column = {"n-seen": "poisson", "model": "ordinal"}
    assert parse_value("n-seen=poisson, model=ordinal") == by_column
    assert build_model("PPCA", {"likelihood": by_column}, 0).likelihood == by_column
    Path("trial.toml").write_text(
        'data.file = "in.csv"\n[models.a]\nmodel = "PPCA"\n'
        'likelihood = { n-seen = "poisson", model = "ordinal" }\n'
    )
    assert read_config(Path("trial.toml")).models["a"].likelihood == by_column
    assert "likelihood=a=VALUE" in run("fit in.csv -o m -s likelihood.a=poisson", fails=True)


@pytest.mark.parametrize("is_file", [True, False])
def test_the_explorer_fits_and_downloads_with_limits(X, is_file):
    typed = as_typed(ReadOptions(below={"c": "min"}, errors="{}_err"))
    catalogue = TableFile("in.csv").read(typed) if is_file else from_table(X)
    table = catalogue.table[catalogue.measurements]
    session = Session().with_table(catalogue).with_selection(np.arange(20, 90))
    session = session.with_map(
        fit_map(table, "PPCA", {"n_components": "1"}, True, catalogue.qualifiers)
    )
    session = session.with_clustering(session.map.fit_clustering())
    filled, selection = (
        read(io.BytesIO(downloads.make_file(session, kind).content))
        for kind in ("filled table", "selection")
    )
    np.testing.assert_allclose(filled, pt.Imputer(random_state=0).fit(X).impute(X))
    assert selection.a.tolist() == read("in.csv").a[20:].tolist()
    with pytest.raises(ValueError, match="SOM cannot use limits"):
        fit_map(table, "SOM", {}, True, catalogue.qualifiers)
    if is_file:
        Path("model.ppca").write_bytes(downloads.make_file(session, "model").content)
        run("impute in.csv -o out.csv -m model.ppca")
        np.testing.assert_allclose(read("out.csv"), fit(X).impute(X), rtol=1e-6)


def test_the_report_says_which_fills_it_could_not_test():
    output = run("impute in.csv -o out.csv --columns a,b,d --set effort=0.05")
    assert "The fills of 1 column(s) are untested" in output
