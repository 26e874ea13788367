"""A tab that a test uses as a person would, in Chromium or in Firefox.

Playwright drives Chromium. It cannot drive a stock Firefox, which is spoken to in WebDriver BiDi
(https://w3c.github.io/webdriver-bidi/). Each gives the few primitives that `Tab` is written on.
"""

import json
import re
import shutil
import subprocess
import time
from contextlib import closing, contextmanager
from itertools import count

import numpy as np
import pytest

PROGRAMS = {
    "chromium": shutil.which("chromium"),
    "firefox": shutil.which("firefox-esr") or shutil.which("firefox"),
}
TIMEOUT = 60

# Bokeh keeps its elements in shadow roots.
_HELPERS = """
const all = (css, root = document, found = []) => {
  for (const it of root.querySelectorAll("*")) {
    if (it.matches(css) && it.checkVisibility()) found.push(it)
    if (it.shadowRoot) all(css, it.shadowRoot, found)
  }
  return found
}
const named = (css, text) => all(css).find(it => it.textContent.trim() == text)
const field = label => named("label", label)?.control
const model = name => window.Bokeh?.documents[0]?.roots()
  .flatMap(root => [...root.references()]).find(it => it.name == name)
const box = it => it && it.getBoundingClientRect().toJSON()
"""


def until(condition, describe=lambda: ""):
    """Wait for `condition()` to be true, and return its value."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Waited in vain. {describe()}"
        time.sleep(0.1)
    return value


class Tab:
    """`errors` gathers what the page throws or logs as an error, and `requests` what it loads."""

    def __init__(self, downloads):
        self.errors, self.requests, self.downloads = [], [], downloads

    def js(self, expression, *values):
        """Evaluate an expression, in which the values are a, b and c."""
        call = f"((a, b, c) => {expression})(...{json.dumps(values)})"
        return json.loads(self.evaluate(f"{{{_HELPERS}; JSON.stringify({call} ?? null)}}"))

    def waits(self, expression, *values):
        def holds():
            assert not self.errors
            return self.js(expression, *values)

        return until(holds, lambda: f"{expression} {values} in {self.texts()}")

    def opens(self, url):
        self.goto(url)
        self.waits("window.Bokeh?.documents[0]?.is_idle")

    def reloads(self):
        self.opens(self.js("location.href"))

    def texts(self, css=".bk-clearfix, .bk-slider-value"):
        return self.js("all(a).map(it => it.textContent)", css)

    def sees(self, pattern):
        """Wait for a message, caption or legend with this text or regular expression."""
        pattern = re.compile(re.escape(pattern)) if isinstance(pattern, str) else pattern

        def is_there():
            assert not self.errors
            return any(map(pattern.search, self.texts()))

        until(is_there, lambda: f"{pattern.pattern} in {self.texts()}")

    def sees_selected(self, count):
        self.sees(re.compile(f"^{count:,} of .* selected"))

    def sees_cell(self, text):
        self.waits("named('.slick-cell', a) && true", text)

    def read(self, name, expression):
        """Evaluate an expression of `it`, the Bokeh model of that name."""
        return self.js(f"(it => {expression})(model(a))", name)

    def value(self, label):
        return self.js("field(a)?.value", label)

    def click(self, element, *values):
        """Click the middle of the element that an expression gives, once it has come to rest."""
        reveal = "it => it && !it.disabled && (it.scrollIntoView({block: 'nearest'}), box(it))"
        find = f"({reveal})({element})"
        box = until(lambda: (box := self.waits(find, *values)) == self.js(find, *values) and box)
        self.drag((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2))

    def press(self, label):
        self.click("named('button', a)", label)

    def tick(self, label):
        self.click("named('label', a)", label)

    def fill(self, label, text):
        self.waits("field(a) && (field(a).focus(), field(a).select(), true)", label)
        self.type(text)

    def choose(self, label, option):
        """Pick the option that starts with this text."""
        self.waits(
            "{const it = field(a), pick = [...it?.options ?? []].find(o => o.text.startsWith(b));"
            "if (pick) { pick.selected = true; it.dispatchEvent(new Event('change')); return 1 }}",
            label,
            option,
        )

    def upload(self, name, content):
        (path := self.downloads.parent / name).write_bytes(content)
        self.choose_file(path)

    def choose_model(self, model):
        """Choose a model other than the present one, and wait for its fields."""
        old = self.read("random_state", "it.id")
        self.choose("Model", f"{model}:")
        self.waits("model('random_state').id != a", old)

    def fit(self, model, fields=None):
        self.choose_model(model)
        for label, text in (fields or {}).items():
            self.fill(label, text)
        self.press("Fit")
        self.sees_fitted(model)

    def sees_fitted(self, model):
        self.sees(re.compile(rf"^Fitted {model} (?!.*Finding)"))
        self.sees("at negentropy")
        self.waits("Bokeh.index.find_one(model('map'))?.is_idle")

    def download(self, label):
        """Press a button, and return the path of the file that the browser saves."""
        for path in self.downloads.iterdir():
            path.unlink()
        self.press(label)

        def saved():
            self.js("0")  # Playwright hears of a download only during a call.
            paths = list(self.downloads.iterdir())
            is_whole = len(paths) == 1 and paths[0].suffix != ".part" and paths[0].stat().st_size
            return is_whole and paths[0]

        return until(saved, self.texts)

    def places(self, source):
        """Return the pixels (n, 2) of the map's points or nodes; NaN on a sphere's far side."""
        data = self.read(source, "[[...it.data.across], [...it.data.up]]")
        return self.pixels(np.array(data, float).T)

    def pixels(self, places):
        ends = self.read(
            "map",
            "{const view = Bokeh.index.find_one(it), {x, y} = box(view.el);"
            "return [0, 1].map(at => "
            "[x + view.frame.x_scale.compute(at), y + view.frame.y_scale.compute(at)])}",
        )
        return ends[0] + np.array(places) * np.subtract(ends[1], ends[0])

    def drag(self, *pixels):
        self.hold(*pixels)
        self.release()

    def lasso(self, pixels):
        """Draw round these pixels (n, 2)."""
        low, high = np.min(pixels, axis=0) - 4, np.max(pixels, axis=0) + 4
        self.drag(low, (high[0], low[1]), high, (low[0], high[1]), low)


class ChromiumTab(Tab):
    def __init__(self, browser, downloads, width, height):
        super().__init__(downloads)
        self.page = page = browser.new_page(viewport={"width": width, "height": height})
        self.goto, self.close, self.release = page.goto, page.close, page.mouse.up
        page.on("pageerror", self.errors.append)
        page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("download", self._save)

    def _save(self, file):
        shutil.copy(file.path(), self.downloads / file.suggested_filename)

    def evaluate(self, script):
        return self.page.evaluate("script => eval(script)", script)

    def hold(self, start, *path):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        for pixel in path:
            self.page.mouse.move(*pixel, steps=2)

    def type(self, text):
        self.page.keyboard.type(text)

    def choose_file(self, path):
        with self.page.expect_file_chooser() as chooser:
            self.press("Open a table…")
        chooser.value.set_files(path)


class FirefoxTab(Tab):
    def __init__(self, browser, downloads, width, height):
        super().__init__(downloads)
        self._browser = browser
        self._id = browser.ask("browsingContext.create", type="window")["context"]
        browser.tabs[self._id] = self
        self._ask("browsingContext.setViewport", viewport={"width": width, "height": height})
        folder = {"type": "allowed", "destinationFolder": str(downloads)}
        browser.ask("browser.setDownloadBehavior", downloadBehavior=folder)

    def _ask(self, method, **parameters):
        return self._browser.ask(method, context=self._id, **parameters)

    def _run(self, script):
        target = {"context": self._id}
        reply = self._browser.ask(
            "script.evaluate", expression=script, target=target, awaitPromise=False
        )
        assert reply["type"] == "success", reply["exceptionDetails"]["text"]
        return reply["result"]

    def _act(self, device, actions):
        self._ask(
            "input.performActions", actions=[{"type": device, "id": device, "actions": actions}]
        )

    def goto(self, url):
        self._ask("browsingContext.navigate", url=url, wait="complete")

    def close(self):
        self._ask("browsingContext.close")

    def evaluate(self, script):
        return self._run(script)["value"]

    def hold(self, start, *path):
        first, *rest = (
            {"type": "pointerMove", "x": float(x), "y": float(y), "duration": 40}
            for x, y in (start, *path)
        )
        self._act("pointer", [first | {"duration": 0}, {"type": "pointerDown", "button": 0}, *rest])

    def release(self):
        self._act("pointer", [{"type": "pointerUp", "button": 0}])

    def type(self, text):
        keys = text.replace("\n", "\ue007")  # WebDriver's code for Enter
        self._act("key", [{"type": k, "value": key} for key in keys for k in ("keyDown", "keyUp")])

    def choose_file(self, path):
        element = {"sharedId": self._run("document.getElementById('chooser')")["sharedId"]}
        self._ask("input.setFiles", element=element, files=[str(path)])


class _Bidi:
    def __init__(self, socket):
        self._socket, self._ids, self.tabs = socket, count(), {}
        self.ask("session.new", capabilities={})
        self.ask("session.subscribe", events=["log.entryAdded", "network.beforeRequestSent"])

    def ask(self, method, **parameters):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": parameters}))
        while (reply := json.loads(self._socket.recv())).get("id") != number:
            event = reply["params"]
            if tab := self.tabs.get(event.get("source", event).get("context")):
                tab.errors += [event["text"]] if event.get("level") == "error" else []
                tab.requests += [event["request"]["url"]] if "request" in event else []
        assert reply["type"] == "success", reply
        return reply["result"]


@contextmanager
def chromium(profile):
    """Yield a function that opens a tab. Emulated WebGL is several times slower than a canvas."""
    flags = ["--disable-3d-apis", "--disable-background-networking"]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=PROGRAMS["chromium"], args=flags)
        yield lambda *arguments: ChromiumTab(browser, *arguments)


@contextmanager
def firefox(profile):
    """Yield a function that opens a tab."""
    websocket = pytest.importorskip("websocket")
    (profile / "user.js").write_text('user_pref("webgl.disabled", true);\n')
    command = [PROGRAMS["firefox"], "--headless", "--no-remote", "--profile", profile]
    announcement = profile / "WebDriverBiDiServer.json"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, "--remote-debugging-port=0"], **quiet) as process:
        try:
            address = json.loads(until(lambda: announcement.exists() and announcement.read_text()))
            url = "ws://{ws_host}:{ws_port}/session".format(**address)
            with closing(websocket.create_connection(url, TIMEOUT, suppress_origin=True)) as socket:
                browser = _Bidi(socket)
                yield lambda *arguments: FirefoxTab(browser, *arguments)
        finally:
            process.terminate()
