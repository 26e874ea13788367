"""The explorer's server, which answers only this machine, its own page and its secret address."""

import asyncio
import secrets
import threading
from concurrent.futures import Future
from socket import socket
from typing import Any, Self

import pandas as pd
from bokeh.document import Document
from bokeh.resources import Resources
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from bokeh.server.views.static_handler import StaticHandler
from bokeh.server.views.ws import WSHandler
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.netutil import bind_sockets
from tornado.routing import AnyMatches, Matcher, Rule, RuleRouter
from tornado.web import Application, ErrorHandler

from ppca_tfp.app.explorer.page import Page
from ppca_tfp.app.explorer.session import Session
from ppca_tfp.app.explorer.transfer import MOST_UPLOAD_BYTES, UploadHandler
from ppca_tfp.app.explorer.workspace import Workspace
from ppca_tfp.arguments import check_count

_LOOPBACK = "127.0.0.1"
_OWN_NAMES = (_LOOPBACK, "localhost")


class Explorer:
    """A running explorer. What is picked in the page can be read back from here.

    Attributes
    ----------
    url : the page. It holds a secret, which keeps out the other users of a shared machine.
    """

    def __init__(self, session: Session, port: int) -> None:
        try:
            sockets = bind_sockets(check_count("port", port, 0, 65535), _LOOPBACK)
        except OSError as error:
            raise OSError(f"Cannot listen on port {port}: {error.strerror}.") from None
        secret = secrets.token_hex(16)
        self.url = f"http://{_LOOPBACK}:{sockets[0].getsockname()[1]}/{secret}/"
        started: Future[Any] = Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(session, sockets, secret, started)], daemon=True
        )
        self._thread.start()
        self._request_stop = started.result()

    @property
    def selection(self) -> pd.DataFrame:
        """The selected rows of the table."""
        return self._workspace.session.selection()

    @property
    def coordinates(self) -> pd.DataFrame:
        """Each row's place on the map, with its node and cluster where it has them."""
        return self._workspace.session.coordinates()

    @property
    def model(self) -> Any:
        """The fitted model."""
        return self._workspace.session.require_map().model

    def wait(self) -> None:
        """Block until the explorer is closed."""
        while self._thread.is_alive():
            self._thread.join(0.5)  # On Windows, Ctrl-C cannot interrupt a join without a limit.

    def close(self) -> None:
        """Stop serving, and free the port."""
        if self._thread.is_alive():
            self._request_stop()
            self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Explorer at {self.url}>"

    def _repr_html_(self) -> str:
        return (
            f'<a href="{self.url}" target="_blank">Open the explorer in its own tab</a>. '
            "If it does not load, run the cell again, or forward its port from a remote kernel."
            f'<iframe src="{self.url}?inline" title="Explorer" '
            'style="width: 100%; height: 960px; border: 0"></iframe>'
        )

    async def _serve(
        self, session: Session, sockets: list[socket], secret: str, started: Future[Any]
    ) -> None:
        self._workspace = Workspace(session, IOLoop.current().add_callback)
        try:
            server = self._start(sockets, secret)
        except Exception as error:
            return started.set_exception(error)
        stopping = asyncio.Event()
        started.set_result(lambda: server.io_loop.add_callback(stopping.set))
        await stopping.wait()
        self._workspace.stop()
        server.stop()

    def _start(self, sockets: list[socket], secret: str) -> BaseServer:
        application = _Application(self._workspace, secret)
        refusal = Application([(".*", ErrorHandler, {"status_code": 403})])
        router = RuleRouter([Rule(_OwnPage(), application), Rule(AnyMatches(), refusal)])
        http = HTTPServer(router, max_buffer_size=MOST_UPLOAD_BYTES)
        http.add_sockets(sockets)
        server = BaseServer(IOLoop.current(), application, http)
        server.start()
        return server


class _Application(BokehTornado):
    """Bokeh's application, deaf to the environment variables that are meant for other servers."""

    def __init__(self, workspace: Workspace, secret: str) -> None:
        def open_tab(document: Document) -> None:
            Page(document, workspace)

        super().__init__(
            open_tab,
            prefix=secret,
            extra_patterns=[("/upload", UploadHandler, {"workspace": workspace})],
            websocket_max_message_size_bytes=MOST_UPLOAD_BYTES,
        )
        path = f"{self.prefix}/ws"
        context = {"application_context": self.applications["/"], "bokeh_websocket_path": path}
        self.add_handlers(".*", [(path, _Socket, context)])

    def resources(self, absolute_url: Any = None) -> Resources:
        """Serve the scripts from here, whatever BOKEH_RESOURCES says."""
        versioner = StaticHandler.append_version
        return Resources("server", root_url=f"{self.prefix}/", path_versioner=versioner)


class _Socket(WSHandler):
    def check_origin(self, origin: str) -> bool:
        """Apply the page's own rule, which BOKEH_ALLOW_WS_ORIGIN neither widens nor narrows."""
        return _OwnPage().match(self.request) is not None


class _OwnPage(Matcher):
    """Matches a request that names this machine and comes from no other site's page.

    A site can point its own name at 127.0.0.1, so the Host header matters as much as the Origin.
    The port is left free, for SSH tunnels.
    """

    def match(self, request: HTTPServerRequest) -> dict[str, Any] | None:
        own_origin = f"http://{request.headers.get('Host')}"
        is_own = request.headers.get("Origin", own_origin) == own_origin
        return {} if is_own and request.host_name in _OWN_NAMES else None
