"""Files into and out of the page."""

import numpy as np
from bokeh.models import ColumnDataSource, CustomJS
from tornado.web import RequestHandler

from ppca_tfp.app.explorer.catalogue import TableFile
from ppca_tfp.app.explorer.session import Download, Status
from ppca_tfp.app.explorer.workspace import Workspace

MOST_UPLOAD_BYTES = 200 * 10**6

_SAVE = """
if (!cb_obj.data.bytes.length) return
const link = document.createElement("a")
link.href = URL.createObjectURL(new Blob([cb_obj.data.bytes]))
link.download = cb_obj.name
link.click()
setTimeout(() => URL.revokeObjectURL(link.href), 60000)
"""


class UploadHandler(RequestHandler):
    """Takes a file as the body of a request. Of one that is too large, the page sends no body."""

    def initialize(self, workspace: Workspace) -> None:
        """Open files in this workspace."""
        self._workspace = workspace

    def post(self) -> None:
        """Start to read the file."""
        name = self.get_query_argument("name")
        if not self.get_query_arguments("too_large"):
            return self._workspace.open(TableFile(name, self.request.body))
        message = (
            f"{name} is over {MOST_UPLOAD_BYTES // 10**6} MB, the most that the page takes. "
            "Name it on the command line instead: ppca-tfp explore FILE"
        )
        self._workspace.say(Status(message, is_fault=True))


class Outbox:
    """Makes the browser save a file. `source` must be a root of the document."""

    def __init__(self) -> None:
        self.source = ColumnDataSource({"bytes": []})
        self.source.js_on_change("data", CustomJS(code=_SAVE))

    def send(self, download: Download) -> None:
        """Send it on the page's websocket, so that it has no address."""
        self.source.name = download.name
        self.source.data = {"bytes": np.frombuffer(download.content, np.uint8)}
        self.source.data = {"bytes": []}
