import signal
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
from click.testing import CliRunner

import ppca_tfp as pt
from ppca_tfp.app.cli import main

pytest.importorskip("bokeh")

from ppca_tfp.app.explorer.workspace import Workspace

WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@pytest.fixture(scope="module")
def explorer():
    with pt.explore(np.eye(3) / 2) as running:
        yield running


def status(url, path=None, body=None, **headers):
    """Ask the explorer at `url` for a path, or post it a body."""
    address = urlsplit(url)
    headers = {name: value.format(port=address.port) for name, value in headers.items()}
    connection = HTTPConnection(address.hostname, address.port)
    try:
        path = (path or "{page}").format(page=address.path)
        connection.request("POST" if body else "GET", path, body, headers)
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.mark.parametrize("host", ["127.0.0.1:{port}", "localhost:{port}", "localhost:9000"])
def test_its_own_page_is_served_even_through_a_tunnel(explorer, host):
    assert status(explorer.url, Host=host) == 200
    assert status(explorer.url, "{page}ws", Host=host, Origin=f"http://{host}", **WEBSOCKET) == 101


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example:{port}"},
        {"Host": "other.example:{port}", "Origin": "http://other.example:{port}"},
        {"Host": "localhost.other.example:{port}"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_other_hosts_and_origins_are_refused(explorer, headers):
    for path in ("{page}", "{page}autoload.js", "{page}static/js/bokeh.min.js"):
        assert status(explorer.url, path, **headers) == 403
    assert status(explorer.url, "{page}ws", **headers, **WEBSOCKET) == 403
    assert status(explorer.url, "{page}upload?name=a.csv", b"1", **headers) == 403


@pytest.mark.parametrize("path", ["/", "/ws", "/0123456789abcdef/"])
def test_nothing_is_served_without_the_secret(explorer, path):
    assert status(explorer.url, path) == 404


def test_it_listens_on_loopback_only(explorer):
    psutil, port = pytest.importorskip("psutil"), urlsplit(explorer.url).port
    sockets = psutil.Process().net_connections()
    listening = {s.laddr.ip for s in sockets if s.status == "LISTEN" and s.laddr.port == port}
    assert listening == {"127.0.0.1"}


def test_the_handle_shows_the_page_in_jupyter_and_says_when_nothing_is_fitted(explorer):
    assert f'<iframe src="{explorer.url}?inline"' in explorer._repr_html_()
    assert explorer.selection.shape == (0, 3)
    with pytest.raises(ValueError, match="Nothing is fitted yet"):
        explorer.model  # noqa: B018


def test_an_upload_may_be_larger_than_tornados_own_limit(monkeypatch):
    opened = []
    monkeypatch.setattr(Workspace, "open", lambda self, file: opened.append(file))
    with pt.explore() as explorer:
        assert status(explorer.url, "{page}upload?name=a%20b.csv", bytes(110 * 10**6)) == 200
    assert [(file.name, len(file.content)) for file in opened] == [("a b.csv", 110 * 10**6)]


def test_a_port_is_held_until_the_explorer_closes():
    with pt.explore() as first:
        port = urlsplit(first.url).port
        with pytest.raises(OSError, match=f"Cannot listen on port {port}"):
            pt.explore(port=port)
    first.close()
    with pt.explore(port=port) as second:
        assert second.url != first.url
        assert status(second.url) == 200


def test_mistakes_in_the_call_raise_at_once(tmp_path):
    with pytest.raises(FileNotFoundError):
        pt.explore(tmp_path / "absent.csv")
    with pytest.raises(TypeError, match="only to a file"):
        pt.explore(np.eye(3), na=-200)


def test_without_the_extra_the_error_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "bokeh", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[explorer\]"'):
        pt.explore()
    result = CliRunner().invoke(main, ["explore"])
    assert result.exit_code == 1
    assert 'pip install ".[explorer]"' in result.output


def test_the_command_serves_until_it_is_interrupted(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1.5,2\n3,4.5\n")
    program = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from ppca_tfp.app.cli import main; assert 'bokeh' not in sys.modules; main()"
    )
    command = [sys.executable, "-c", program, "explore", tmp_path / "a.csv", "--no-browser"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            assert status(run.stdout.readline().split()[-1]) == 200
        finally:
            run.send_signal(signal.SIGINT)
        assert (run.communicate(timeout=60)[1], run.returncode) == ("", 0)
