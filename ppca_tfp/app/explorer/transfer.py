"""Files into and out of the page. They travel on its websocket, so they have no address."""

import base64
from collections.abc import Callable

import numpy as np
from bokeh.models import ColumnDataSource, CustomJS, FileInput

MOST_UPLOAD_BYTES = 200 * 10**6

# The file input is not synchronised, since a file beyond the limit would close the websocket.
_SEND = """
if (!cb_obj.filename) return
const content = cb_obj.value.length * 3 / 4 <= limit ? cb_obj.value : null
inbox.data = {name: [cb_obj.filename], content: [content]}
"""

_SAVE = """
if (!cb_obj.data.bytes.length) return
const link = document.createElement("a")
link.href = URL.createObjectURL(new Blob([cb_obj.data.bytes]))
link.download = cb_obj.name
link.click()
setTimeout(() => URL.revokeObjectURL(link.href), 60000)
"""


class Upload:
    """A file chooser, which passes on a file's name and bytes, or None if there are too many."""

    def __init__(self, receive: Callable[[str, bytes | None], None]) -> None:
        self._receive = receive
        self._inbox = ColumnDataSource({"name": [], "content": []})
        self._inbox.on_change("data", self._arrived)
        self.widget = FileInput(title="Open a table", syncable=False, sizing_mode="stretch_width")
        send = CustomJS(args={"inbox": self._inbox, "limit": MOST_UPLOAD_BYTES}, code=_SEND)
        self.widget.js_on_change("filename", send)

    def _arrived(self, attr: str, old: object, new: dict[str, list[str]]) -> None:
        if new["name"]:
            name, content = new["name"][0], new["content"][0]
            self._inbox.data = {"name": [], "content": []}
            self.widget.clear()  # Or choosing the same file again, once mended, would do nothing.
            self._receive(name, None if content is None else base64.b64decode(content))


class Download:
    """Makes the browser save a file. `outbox` must be a root of the document."""

    def __init__(self) -> None:
        self.outbox = ColumnDataSource({"bytes": []})
        self.outbox.js_on_change("data", CustomJS(code=_SAVE))

    def send(self, name: str, content: bytes) -> None:
        """Save `content` under `name`."""
        self.outbox.name = name
        self.outbox.data = {"bytes": np.frombuffer(content, np.uint8)}
        self.outbox.data = {"bytes": []}
