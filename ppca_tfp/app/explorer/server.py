"""The explorer's server, which answers only this machine, its own page and its secret address."""

import asyncio
import copy
import secrets
import threading
from concurrent.futures import Future
from socket import socket
from typing import Any, Self

import pandas as pd
from bokeh.document import Document
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.netutil import bind_sockets
from tornado.routing import AnyMatches, Matcher, Rule, RuleRouter
from tornado.web import Application, ErrorHandler

from ppca_tfp.app.explorer.page import Page
from ppca_tfp.app.explorer.session import Session
from ppca_tfp.app.explorer.transfer import MOST_UPLOAD_BYTES
from ppca_tfp.arguments import check_count

_LOOPBACK = "127.0.0.1"
_OWN_NAMES = (_LOOPBACK, "localhost")


class Explorer:
    """A running explorer. What is picked in the newest tab can be read back from here.

    Attributes
    ----------
    url : the page. It holds a secret, which keeps out the other users of a shared machine.
    """

    def __init__(self, session: Session, port: int) -> None:
        self._session = session
        try:
            sockets = bind_sockets(check_count("port", port, 0, 65535), _LOOPBACK)
        except OSError as error:
            raise OSError(f"Cannot listen on port {port}: {error.strerror}.") from None
        secret = secrets.token_hex(16)
        self.url = f"http://{_LOOPBACK}:{sockets[0].getsockname()[1]}/{secret}/"
        started: Future[Any] = Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(sockets, secret, started)], daemon=True
        )
        self._thread.start()
        self._request_stop = started.result()

    @property
    def selection(self) -> pd.DataFrame:
        """The selected rows of the table."""
        return self._session.selection()

    @property
    def coordinates(self) -> pd.DataFrame:
        """Each row's place on the map, with its node and cluster where it has them."""
        return self._session.coordinates()

    @property
    def model(self) -> Any:
        """The fitted model."""
        return self._session.require_map().model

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

    def _open_tab(self, document: Document) -> None:
        # A new tab carries on from the last, so a reload loses nothing, and then goes its own way.
        self._session = copy.copy(self._session)
        Page(document, self._session)

    async def _serve(self, sockets: list[socket], secret: str, started: Future[Any]) -> None:
        try:
            server = self._start(sockets, secret)
        except Exception as error:
            return started.set_exception(error)
        stopping = asyncio.Event()
        started.set_result(lambda: server.io_loop.add_callback(stopping.set))
        await stopping.wait()
        server.stop()

    def _start(self, sockets: list[socket], secret: str) -> BaseServer:
        application = BokehTornado(
            self._open_tab,
            prefix=secret,
            extra_websocket_origins=[f"{name}:*" for name in _OWN_NAMES],
            websocket_max_message_size_bytes=2 * MOST_UPLOAD_BYTES,
        )
        refusal = Application([(".*", ErrorHandler, {"status_code": 403})])
        http = HTTPServer(RuleRouter([Rule(_OwnPage(), application), Rule(AnyMatches(), refusal)]))
        http.add_sockets(sockets)
        server = BaseServer(IOLoop.current(), application, http)
        server.start()
        return server


class _OwnPage(Matcher):
    """Matches a request that names this machine and comes from no other site's page.

    A site can point its own name at 127.0.0.1, so the Host header matters as much as the Origin.
    The port is left free, for SSH tunnels.
    """

    def match(self, request: HTTPServerRequest) -> dict[str, Any] | None:
        own_origin = f"http://{request.headers.get('Host')}"
        is_own = request.headers.get("Origin", own_origin) == own_origin
        return {} if is_own and request.host_name in _OWN_NAMES else None
