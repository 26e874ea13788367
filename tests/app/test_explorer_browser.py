"""The explorer as a person uses it. Any error in the page or in its server fails a test."""

import logging
import re
import socket
import threading
from contextlib import ExitStack, closing, suppress
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest

import ppca_tfp as pt
from tests.app import browsers
from tests.app.browsers import until

pytest.importorskip("bokeh")

from ppca_tfp.app.explorer import session, transfer

pytestmark = pytest.mark.filterwarnings("error::bokeh.util.warnings.BokehUserWarning")

MARKUP = '<img src="x" onerror="window.ran = true">'
BANDS = [MARKUP, r"$$\alpha$$", "r", "i"]
OPTIONS = "all('input[type=text]')[0]"

in_both = pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)
in_chromium = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


@pytest.fixture(scope="module")
def browser(request, tmp_path_factory):
    if not browsers.PROGRAMS[request.param]:
        pytest.skip(f"{request.param} is not on PATH")
    with getattr(browsers, request.param)(tmp_path_factory.mktemp("profile")) as new_tab:
        yield new_tab


@pytest.fixture
def servers():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def explore(servers):
    """Start explorers that outlive the tabs, which would otherwise complain of losing them."""
    return lambda *table, **options: servers.enter_context(pt.explore(*table, **options))


@pytest.fixture
def visit(browser, servers, tmp_path, caplog):
    tabs = {}

    def visit(url, width=1440, height=1000):
        (tmp_path / "downloads").mkdir(exist_ok=True)
        tab = browser(tmp_path / "downloads", width, height)
        tabs[tab] = url.split("?")[0]
        tab.opens(url)
        return tab

    yield visit
    for tab, home in tabs.items():
        tab.close()
        assert not tab.errors
        assert tab.requests
        assert all(url.startswith((home, "data:", "blob:")) for url in tab.requests)
    assert not [line for line in caplog.get_records("call") if line.levelno >= logging.ERROR]


@pytest.fixture
def table(rng):
    groups = np.arange(400) // 200
    frame = pd.DataFrame(rng.normal(size=(400, 4)) + 14 * groups[:, None], columns=BANDS).round(4)
    frame.loc[::8, "i"] = np.nan
    return frame.assign(kind=np.array([MARKUP, "=1+1"])[groups])


def as_csv(table, gap=""):
    return table.to_csv(index=False, na_rep=gap).encode()


def lasso_rows(tab, explorer, rows, axes=("z1", "z2")):
    tab.lasso(tab.pixels(explorer.coordinates[list(axes)].iloc[rows]))


def highlighted(tab):
    return tab.read("points", "it.selected.indices.length")


@in_both
def test_from_a_bad_file_to_downloads(visit, explore, table):
    explorer = explore()
    tab = visit(explorer.url)
    tab.upload("empty.csv", b"")
    tab.sees("Reading empty.csv failed.")
    tab.upload("sky.csv", as_csv(table, "<b>lost</b>"))
    tab.sees("Column 'i' holds '<b>lost</b>'")
    tab.fill("Reading options for sky.csv", "--na '<b>lost</b>'\n")
    tab.sees("sky.csv: 400 rows, 5 columns")
    tab.sees("50 cell(s), or 2%, in 1 of 5 columns and 50 of 400 rows")
    assert "i · 12% gaps" in tab.texts("label")
    tab.tick("r")
    tab.sees("3 of 4 columns ticked")

    tab.fit("SOM", {"Grid, as 20,30": "5,6"})
    assert explorer.model.feature_names_in_.tolist() == [*BANDS[:2], "i"]
    tab.sees(re.compile(r"<img src=.* \(200\)"))
    assert MARKUP in tab.texts(".slick-column-name")

    node_of_row = explorer.coordinates["node"]
    node = node_of_row.iloc[-1]
    tab.drag(tab.places("nodes")[node])
    tab.sees_selected((node_of_row == node).sum())
    assert explorer.selection.index.equals(node_of_row.index[node_of_row == node])
    tab.sees_cell(str(explorer.selection.index[0]))
    assert min(tab.read("profile", "[...it.data.median]")) > 0.5

    tab.choose("Colour by", "share of missing cells")
    tab.sees("0.333")
    tab.waits("new Set(model('points').data.colour).size == 2")
    handle, track = (tab.js("box(all(a)[0])", css) for css in (".noUi-handle", ".noUi-base"))
    tab.hold((handle["x"] + 5, handle["y"] + 5), (track["right"] + 5, handle["y"] + 5))
    tab.sees("1 cluster at")
    assert explorer.coordinates["cluster"].nunique() > 1  # The count ran ahead of the server.
    tab.release()
    tab.sees("0 (400)")

    selection = pd.read_csv(tab.download("Selection"))
    assert selection["row"].tolist() == explorer.selection.index.tolist()
    assert set(selection["kind"]) == {"'=1+1"}
    tab.sees("An apostrophe was put before")
    assert set(pd.read_csv(tab.download("Coordinates"))["cluster"]) == {0}
    assert pd.read_csv(tab.download("Filled table"))["i"].notna().all()
    assert pt.load(tab.download("Model")).grid_ == (5, 6)
    tab.press("Clear selection")
    tab.sees_selected(0)
    assert not tab.js("window.ran || all('img').length")

    assert not tab.errors
    tab.js("setTimeout(() => { throw Error('heard') })")  # Or no test could fail on an error.
    until(lambda: tab.js("true") and tab.errors)
    assert "heard" in str(tab.errors.pop())


@in_both
def test_a_turned_sphere_is_lassoed_and_survives_a_reload(visit, explore, table):
    explorer = explore(table)
    tab = visit(explorer.url)
    assert "Most steps" not in tab.texts("label")
    tab.press("More settings")
    tab.fit("SphericalPPS", {"Nodes": "60", "Most steps": "5"})
    tab.sees(re.compile(r"did not converge.*\(Most steps\)"))
    before = tab.places("nodes")
    tab.drag(*tab.pixels([(0, 0), (0.3, 0), (0.6, 0)]))
    moves = tab.places("nodes") - before
    assert np.nanmin(moves[:, 0]) > 0
    assert np.nanmax(np.abs(moves[:, 1])) < 0.1
    turned = tab.places("points")
    tab.choose("Colour by", "nothing")
    tab.sees("all rows (400)")
    np.testing.assert_allclose(tab.places("points"), turned, atol=1)

    tab.reloads()
    tab.sees_fitted("SphericalPPS")
    np.testing.assert_allclose(tab.places("points"), turned, atol=1)
    assert (tab.value("Colour by"), tab.value("Most steps")) == ("nothing", "5")

    tab.click("all('.bk-tool-icon-lasso-select')[0]")
    tab.lasso(tab.pixels([(-1, 1), (1, -1)]))
    is_near = ~np.isnan(turned[:, 0])
    tab.sees_selected(is_near.sum())
    centre = np.array(tab.read("points", "[...'xyz'].map(axis => [...it.data[axis]])"))
    selected = explorer.coordinates.loc[explorer.selection.index, ["z1", "z2", "z3"]]
    np.testing.assert_allclose(selected.mean(), centre[:, is_near].mean(axis=1), atol=0.03)


@in_chromium
def test_tabs_and_reloads_all_show_the_same_work(visit, explore, table, monkeypatch):
    may_fit, fit_map = threading.Event(), session.fit_map
    monkeypatch.setattr(session, "fit_map", lambda *form: may_fit.wait(60) and fit_map(*form))
    explorer = explore(table)
    tab = visit(explorer.url)
    visit(explorer.url).close()
    tab.choose_model("PCA")
    tab.fill("Dimensions", "3")
    tab.press("Fit")
    tab.sees("Fitting…")
    tab.reloads()
    tab.sees("Fitting…")
    may_fit.set()
    tab.sees_fitted("PCA")

    lasso_rows(tab, explorer, slice(200, None))
    tab.sees_selected(200)
    tab.sees_cell("200")
    tab.page.keyboard.down("Shift")
    lasso_rows(tab, explorer, slice(200))
    tab.page.keyboard.up("Shift")
    tab.sees_selected(400)
    tab.sees_cell("0")  # The list is as long as at first, yet is redrawn.
    top = explorer.coordinates["z2"].idxmax()
    tab.drag(tab.pixels(explorer.coordinates.loc[top, ["z1", "z2"]].astype(float)))
    tab.sees(re.compile(r"^[1-9] of 400"))
    assert top in explorer.selection.index

    tab.choose("Up", "z3")
    tab.waits(
        "model('map').left[0].axis_label == 'z3' && Bokeh.index.find_one(model('map'))?.is_idle"
    )
    whole = tab.places("points")
    tab.page.mouse.move(*whole[0])
    tab.page.mouse.wheel(0, -200)
    until(lambda: np.abs(tab.places("points") - whole).max() > 20)
    other = visit(explorer.url)
    other.sees_fitted("PCA")
    assert (other.value("Up"), other.value("Dimensions")) == ("z3", "3")
    assert highlighted(other) == len(explorer.selection)
    until(lambda: np.abs(other.places("points") - tab.places("points")).max() < 2)
    other.click("all('.bk-tool-icon-reset')[0]")
    until(lambda: np.abs(tab.places("points") - whole).max() < 2)
    other.press("Clear selection")
    tab.sees_selected(0)
    assert highlighted(tab) == 0


@in_chromium
def test_one_file_leaves_nothing_behind_for_the_next(visit, explore, table, rng):
    explorer = explore(na="lost")
    tab = visit(explorer.url)
    tab.upload("sky.csv", as_csv(table, "lost"))
    tab.sees("sky.csv: 400 rows")
    tab.fit("PCA")
    model = explorer.model
    tab.fill("Reading options", "--header 2")
    tab.tick("r")
    tab.sees("3 of 4 columns ticked")
    assert explorer.model is model

    ids = [f"{'0123456789' * 6}-{row}" for row in range(30)]
    people = pd.DataFrame({"id": ids, "town": "Ely", "age": 20 + rng.integers(50, size=30)})
    tab.upload("people.csv", as_csv(people.assign(income=["lost", *range(100, 390, 10)])))
    tab.sees("Column 'income' holds 'lost'")
    assert (tab.js(f"{OPTIONS}.value"), explorer.model) == ("", model)
    tab.click("all('button').find(it => /^Read with --na.*lost/.test(it.textContent))")
    tab.sees("people.csv: 30 rows")
    tab.sees_cell("Ely")
    cut = "(it => it.scrollWidth > it.clientWidth && getComputedStyle(it).textOverflow)"
    assert tab.js(f"{cut}(named('.slick-cell > div', a))", ids[0]) == "ellipsis"


class Tunnel:
    """Forwards a port of its own to an explorer's, as SSH would, except while it is cut."""

    def __init__(self, url):
        self._port, self._ends, self.is_cut = urlsplit(url).port, [], False
        self._door = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}/", f":{self._door.getsockname()[1]}/")
        threading.Thread(target=self._admit, daemon=True).start()

    def _admit(self):
        with suppress(OSError):
            while near := self._door.accept()[0]:
                if self.is_cut:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._port))
                self._ends += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target):
        with suppress(OSError):
            while data := source.recv(2**16):
                target.sendall(data)

    def cut(self, *more):
        self.is_cut = True
        for end in [*self._ends, *more]:
            with suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut(self._door)


@in_chromium
def test_a_cut_connection_locks_the_page_until_it_agrees_again(visit, explore, servers, table):
    explorer = explore(table)
    tunnel = servers.enter_context(closing(Tunnel(explorer.url)))
    tab = visit(tunnel.url)
    tab.fit("PCA")
    lasso_rows(tab, explorer, slice(200))
    tab.sees_selected(200)
    tunnel.cut()
    tab.page.get_by_text("The explorer does not answer").wait_for()
    lasso_rows(tab, explorer, slice(None))
    assert highlighted(tab) == 200
    with tab.page.expect_navigation():
        tunnel.is_cut = False
    tab.errors[:] = [error for error in tab.errors if "net::ERR_" not in str(error)]
    tab.sees_fitted("PCA")
    assert highlighted(tab) == len(pd.read_csv(tab.download("Selection"))) == 200


@in_chromium
def test_a_small_window_keeps_messages_the_map_and_fit_in_sight(visit, explore, table, monkeypatch):
    def is_in_sight(element):
        return tab.js(
            f"(it => it.top >= 0 && it.bottom <= 640 && it.right <= 1024)(box({element}))"
        )

    monkeypatch.setenv("BOKEH_ALLOW_WS_ORIGIN", "other.example")
    monkeypatch.setenv("BOKEH_RESOURCES", "cdn")
    tab = visit(explore(table).url, 1024, 640)
    tab.press("More settings")
    tab.fit("MixturePPCA", {"Clusters": "2"})
    assert is_in_sight("Bokeh.index.find_one(model('map')).el")
    assert is_in_sight("all('.noUi-base')[0]")
    assert is_in_sight("named('button', 'Fit')")
    tab.fill("Random seed", "soon")
    tab.js("all('main')[0].scrollTo(0, 9999)")
    tab.press("Fit")
    tab.sees("Fitting failed. random_state (Random seed)")
    assert is_in_sight("Bokeh.index.find_one(model('message')).el")
    with (path := tab.downloads.parent / "huge.csv").open("wb") as file:
        file.truncate(transfer.MOST_UPLOAD_BYTES + 1)
    tab.choose_file(path)
    tab.sees("huge.csv is over 200 MB")


@in_chromium
def test_in_a_notebooks_width_the_slider_is_beside_the_map(visit, explore, table):
    tab = visit(f"{explore(table).url}?inline", 980, 960)
    tab.fit("PCA")
    slider = tab.js("box(all('.noUi-base')[0])")
    assert tab.places("points")[:, 0].max() < slider["x"] < 980 - slider["width"]
    assert slider["y"] < 700
    assert tab.read("map", "it.toolbar.active_scroll") is None
