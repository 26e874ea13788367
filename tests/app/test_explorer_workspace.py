"""The owner of the explorer's state, with no page."""

from dataclasses import replace
from queue import SimpleQueue

import numpy as np
import pandas as pd
import pytest

from ppca_tfp.app.explorer.catalogue import TableFile, suggested_options
from ppca_tfp.app.explorer.session import Session
from ppca_tfp.app.explorer.workspace import Workspace


class Desk(Workspace):
    """Plays the server's thread."""

    def __init__(self, **state):
        self.posted = SimpleQueue()
        super().__init__(Session(model="PCA", **state), self.posted.put)

    def settled(self):
        while self.session.is_busy:
            self.posted.get(timeout=60)()
        return self.session

    def edit(self, **state):
        self.adopt(replace(self.session, **state))


@pytest.fixture
def heights(rng):
    table = pd.DataFrame(rng.normal(0, 150, (40, 3)).round(1), columns=list("abc"))
    table.loc[3, "a"] = -200
    return table


def as_file(table, name="a.csv", **how):
    return TableFile(name, table.to_csv(index=False, **how).encode())


@pytest.fixture
def desk(heights):
    desk = Desk(options="--na -200")
    desk.open(as_file(heights))
    desk.settled()
    desk.fit()
    assert desk.settled().clustering is not None
    return desk


def test_options_apply_to_the_first_file_alone(desk, heights):
    assert np.isnan(desk.session.table.loc[4, "a"])
    desk.open(as_file(heights))
    np.testing.assert_array_equal(desk.settled().table, heights)
    assert (desk.session.options, desk.session.map, desk.session.model) == ("", None, "PCA")


@pytest.mark.parametrize("options", ["--na=-200 ", "--nonsense", "--columns absent"])
def test_a_reading_that_fails_or_changes_nothing_keeps_the_work(desk, options):
    fitted = desk.session.map
    desk.edit(options=options)
    desk.read()
    assert desk.settled().map is fitted
    assert desk.session.status.is_fault == ("200" not in options)


@pytest.mark.parametrize(("answer", "n_gaps"), [(0, 5), (1, 0)])
def test_a_suspected_code_is_settled_once_either_way(heights, answer, n_gaps):
    heights.loc[:4, "b"] = -9999
    desk = Desk()
    desk.open(as_file(heights))
    remedies = desk.settled().status.remedies
    assert remedies == ("--na=-9999", "--valid=-9999")
    desk.read(remedies[answer])
    assert desk.settled().table["b"].isna().sum() == n_gaps
    desk.fit()
    assert desk.settled().status.text.startswith("Fitted")
    assert "9999" not in desk.session.status.text


def test_kept_numbers_stay_numbers_and_kept_labels_stay_labels(heights):
    heights.loc[5, "c"] = np.nan
    table = heights.assign(zip=[f"{n:05}" for n in range(40)], big=2**60 + np.arange(40))
    catalogue = as_file(table, sep=";", decimal=",").read("--keep c,zip,big")
    assert catalogue.measurements == ["a", "b"]
    np.testing.assert_array_equal(catalogue.table["c"], heights["c"])
    assert catalogue.table.iloc[1, 3:].tolist() == ["00001", str(2**60 + 1)]


def test_a_fit_that_was_overtaken_by_a_file_is_never_shown(desk, heights):
    desk.fit()
    desk._job.join()
    desk.open(as_file(heights[:20]))
    assert (len(desk.settled().table), desk.session.map) == (20, None)
    assert desk.session.status.text.startswith("Opened")


def test_a_download_waits_for_a_tab_and_goes_to_only_one(desk):
    desk.save("coordinates")
    desk.settled()
    assert desk.collect().name == "coordinates.csv"
    assert desk.collect() is None


def test_only_complete_options_are_offered_from_a_message():
    message = (
        "Add --na 'not seen' or --na=-1e+30; --sheet picks another; --sep must be short; "
        "--skip 3 --skip 4. Or --decimal ',', --stream 1, or --errors none."
    )
    offered = "--na 'not seen'", "--na=-1e+30", "--skip 3 --skip 4", "--decimal ','"
    assert suggested_options(message) == (*offered, "--errors none")
