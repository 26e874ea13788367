"""The explorer as a person uses it, in headless Chromium."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

import ppca_tfp as pt

pytest.importorskip("bokeh")
playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")

MARKUP = '<img src="x" onerror="window.ran = true">'
BANDS = [MARKUP, r"$$\alpha$$", "r", "i"]
MODEL = (
    "name => Bokeh.documents[0].roots().flatMap(root => [...root.references()])"
    ".find(model => model.name == name)"
)
TIMEOUT_MS = 60_000


class Tab:
    def __init__(self, page):
        self.page, self.errors, self.requests = page, [], []
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("request", lambda request: self.requests.append(request.url))

    def sees(self, text):
        self.page.get_by_text(text).first.wait_for()

    def read(self, name, expression):
        """Evaluate an expression of `it`, the Bokeh model of that name."""
        return self.page.evaluate(f"name => (it => {expression})(({MODEL})(name))", name)

    def press(self, label):
        self.page.get_by_role("button", name=label, exact=True).click()

    def upload(self, name, content):
        file = {"name": name, "mimeType": "text/csv", "buffer": content}
        self.page.locator("input[type=file]").set_input_files(file)

    def fit(self, model, **arguments):
        self.page.get_by_label("Model", exact=True).select_option(model)
        for name, text in arguments.items():
            self.page.get_by_label(name, exact=True).fill(text)
        self.press("Fit")
        self.sees(re.compile(rf"^Fitted {model} (?!.*Finding)"))
        self.sees("at negentropy")

    def download(self, label):
        with self.page.expect_download() as download:
            self.press(label)
        return download.value.path()

    def places(self, source):
        """Return the pixels (n, 2) of the map's points or nodes; NaN on a sphere's far side."""
        data = self.read(source, "[[...it.data.across], [...it.data.up]]")
        return self.pixels(np.array(data, float).T)

    def pixels(self, places):
        ends = self.read(
            "map",
            "{const view = Bokeh.index.find_one(it), {x, y} = view.el.getBoundingClientRect();"
            "return [0, 1].map(at => "
            "[x + view.frame.x_scale.compute(at), y + view.frame.y_scale.compute(at)])}",
        )
        return ends[0] + np.array(places) * np.subtract(ends[1], ends[0])

    def drag(self, *pixels):
        self.page.mouse.move(*pixels[0])
        self.page.mouse.down()
        for pixel in pixels[1:]:
            self.page.mouse.move(*pixel, steps=2)
        self.page.mouse.up()

    def lasso(self, low, high):
        self.drag(low, (high[0], low[1]), high, (low[0], high[1]), low)

    def sees_selected(self, count):
        self.sees(re.compile(f"^{count:,} of "))

    def first_cell(self):
        return playwright.expect(self.page.locator(".slick-cell").first)


@pytest.fixture(scope="module")
def browser():
    # Emulating WebGL on the processor is several times slower than Bokeh's plain canvas.
    flags = ["--disable-3d-apis", "--disable-background-networking"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def tab(browser):
    with browser.new_context(viewport={"width": 1440, "height": 1000}) as context:
        tab = Tab(context.new_page())
        yield tab
        assert not tab.errors
        assert not tab.page.evaluate("window.ran")
        assert not tab.page.locator("img").count()
        assert all(
            tab.page.url.split("?")[0] in url or url.startswith(("data:", "blob:"))
            for url in tab.requests
        )


@pytest.fixture
def table(rng):
    groups = np.arange(1200) // 600
    frame = pd.DataFrame(rng.normal(size=(1200, 4)) + 14 * groups[:, None], columns=BANDS).round(4)
    frame.loc[::7, "i"] = np.nan
    return frame.assign(kind=np.array([MARKUP, "=1+1"])[groups])


def test_from_a_bad_file_to_downloads(tab, table):
    with pt.explore() as explorer:
        tab.page.goto(explorer.url)
        tab.upload("empty.csv", b"")
        tab.sees("Reading empty.csv failed.")
        tab.upload("sky.csv", table.to_csv(index=False, na_rep="<b>lost</b>").encode())
        tab.sees("Column 'i' holds '<b>lost</b>'")
        tab.page.get_by_label("Reading options").fill("--na '<b>lost</b>'")
        tab.page.keyboard.press("Enter")
        tab.sees("sky.csv: 1,200 rows, 5 columns")
        tab.page.get_by_label("r", exact=True).uncheck()

        tab.fit("SOM", topology="rectangular", grid="5,6")
        assert explorer.model.feature_names_in_.tolist() == [*BANDS[:2], "i"]
        tab.sees(re.compile(r"<img src=.* \(600\)"))
        assert MARKUP in tab.page.locator(".slick-column-name").all_text_contents()

        node_of_row = explorer.coordinates["node"]
        node = node_of_row.iloc[-1]
        tab.page.mouse.click(*tab.places("nodes")[node])
        tab.sees_selected((node_of_row == node).sum())
        assert explorer.selection.index.equals(node_of_row.index[node_of_row == node])
        tab.first_cell().to_have_text(str(explorer.selection.index[0]))
        assert min(tab.read("profile", "[...it.data.median]")) > 0.5

        tab.page.get_by_label("Colour by").select_option(label="share of missing cells")
        tab.sees("0.333")
        assert tab.read("points", "new Set(it.data.colour).size") == 2
        slider = tab.page.locator(".noUi-base")
        slider.click(position={"x": slider.bounding_box()["width"] - 2, "y": 2})
        tab.sees("1 cluster at")
        tab.sees("0 (1,200)")

        selection = pd.read_csv(tab.download("Selection"))
        assert selection["row"].tolist() == explorer.selection.index.tolist()
        assert set(selection["kind"]) == {"'=1+1"}
        tab.sees("An apostrophe was put before")
        assert set(pd.read_csv(tab.download("Coordinates"))["cluster"]) == {0}
        assert pd.read_csv(tab.download("Filled table"))["i"].notna().all()
        assert pt.load(tab.download("Model")).grid_ == (5, 6)

        tab.page.reload()
        tab.sees_selected(len(selection))
        tab.press("Clear selection")
        tab.sees_selected(0)


def test_lasso_on_a_plane_and_on_a_turned_sphere(tab, table):
    with pt.explore(table) as explorer:
        tab.page.goto(explorer.url)
        tab.fit("PCA", whiten="False", n_components="3")
        corners = tab.pixels(explorer.coordinates[["z1", "z2"]][600:])
        tab.lasso(corners.min(axis=0) - 4, corners.max(axis=0) + 4)
        tab.sees_selected(600)
        tab.first_cell().to_have_text("600")  # The list is as long as before, yet is redrawn.
        tab.page.keyboard.down("Shift")
        corners = tab.pixels(explorer.coordinates[["z1", "z2"]][:600])
        tab.lasso(corners.min(axis=0) - 4, corners.max(axis=0) + 4)
        tab.page.keyboard.up("Shift")
        tab.sees_selected(1200)
        tab.page.mouse.click(*corners[corners[:, 1].argmax()])
        tab.sees(re.compile(r"^[1-9] of "))
        assert corners[:, 1].argmax() in explorer.selection.index
        tab.page.get_by_label("Up", exact=True).select_option("z3")
        tab.page.wait_for_function(f"({MODEL})('map').left[0].axis_label == 'z3'")

        tab.fit("SphericalPPS", n_nodes="60", max_iter="5")
        tab.sees("did not converge")
        before = tab.places("nodes")
        tab.drag(*tab.pixels([(0, 0), (0.3, 0), (0.6, 0)]))
        moves = tab.places("nodes") - before
        assert np.nanmin(moves[:, 0]) > 0
        assert np.nanmax(np.abs(moves[:, 1])) < 0.01
        turned = tab.places("points")
        tab.page.get_by_label("Colour by").select_option(label="nothing")
        tab.sees("all rows (1,200)")
        tab.page.wait_for_function(f"new Set(({MODEL})('points').data.colour).size == 1")
        np.testing.assert_allclose(tab.places("points"), turned, atol=1)

        tab.page.locator(".bk-tool-icon-lasso-select").first.click()
        tab.lasso(*tab.pixels([(-1.02, 1.02), (1.02, -1.02)]))
        is_near = ~np.isnan(tab.places("points")[:, 0])
        tab.sees_selected(is_near.sum())
        centre = np.array(tab.read("points", "[...'xyz'].map(axis => [...it.data[axis]])"))
        selected = explorer.coordinates.loc[explorer.selection.index, ["z1", "z2", "z3"]]
        np.testing.assert_allclose(selected.mean(), centre[:, is_near].mean(axis=1), atol=0.02)


def test_in_a_notebooks_width_the_slider_is_beside_the_map(tab, table):
    tab.page.set_viewport_size({"width": 980, "height": 960})
    with pt.explore(na="lost") as explorer:
        tab.page.goto(f"{explorer.url}?inline")
        tab.upload("sky.csv", table.to_csv(index=False, na_rep="lost").encode())
        tab.sees("sky.csv: 1,200 rows, 5 columns")
        tab.fit("PCA")
        slider = tab.page.locator(".noUi-base").bounding_box()
        assert tab.places("points")[:, 0].max() < slider["x"] < 980 - slider["width"]
        assert slider["y"] < 700
