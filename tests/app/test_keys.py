"""--time and --groups."""

import numpy as np
import pandas as pd
import pytest

import ppca_tfp as pt
from tests.app.test_cli import run

QUICK = "-s effort=0.05"


@pytest.fixture(autouse=True)
def walk(tmp_path, monkeypatch):
    """Write a shuffled random walk with gaps, and return the error of a file's fills."""
    monkeypatch.chdir(tmp_path)
    rng, times = np.random.default_rng(0), pd.date_range("2024-01-10", periods=200, freq="h")
    level = rng.normal(size=200).cumsum().round(2)
    frame = pd.DataFrame({"Date": times.strftime("%d/%m/%Y"), "Time": times.strftime("%H.%M.%S")})
    frame = frame.assign(level=level, noise=rng.normal(size=200)).sample(frac=1, random_state=0)
    gappy = frame.assign(level=frame["level"].mask(rng.random(200) < 0.2))
    gappy.to_csv("in.csv", index=False)
    numbers = gappy[["level", "noise"]]
    numbers.assign(step=frame.index / 2, leg=frame.index // 20).to_csv("steps.csv", index=False)
    numbers.assign(when=times[frame.index]).to_csv("iso.csv", index=False)
    return lambda: np.abs(pd.read_csv("out.csv")["level"] - frame["level"].to_numpy()).sum() / 40


def test_a_date_and_a_time_are_used_by_default_and_by_the_saved_model(walk):
    output = run(f"impute in.csv -o out.csv {QUICK} --save m.ppca --std --draws 1 --interval 0.9")
    assert "time from 'Date and Time'" in output
    assert (error := walk()) < 1
    run("impute in.csv -o out.csv -m m.ppca")
    assert walk() == error
    run(f"impute in.csv -o out.csv {QUICK} --time none")
    assert walk() > 2 * error


def test_numbers_may_be_named_as_the_times_and_the_groups(walk):
    output = run(f"impute steps.csv -o out.csv {QUICK} --time step --groups leg")
    assert "time from 'step', groups from 'leg'" in output
    assert walk() < 1
    run("embed steps.csv -o z.csv -m DynamicPPCA -k 1 --time step --groups leg")
    assert pd.read_csv("z.csv")["z1"].notna().all()


def test_a_model_from_python_gets_its_date_column(walk):
    frame = pd.read_csv("iso.csv", parse_dates=["when"])
    pt.Imputer(effort=0.05, random_state=0).fit(frame).save("m.ppca")
    run("impute iso.csv -o out.csv -m m.ppca")
    assert walk() < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [("-m PPCA --time step", "are for an Imputer"), ("--groups leg --stream", "--no-stream")],
)
def test_times_and_groups_that_cannot_be_used_are_refused(options, message):
    assert message in run(f"impute steps.csv -o out.csv {options}", fails=True)
