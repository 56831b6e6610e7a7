"""Starts the real server on this machine's loopback address."""

import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def web(studies):
    """A client of a server for the module's `studies`."""
    httpx = pytest.importorskip("httpx")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("teeth-ops"), "label-server", "--studies", studies, "--port", str(port)]
    with (
        subprocess.Popen(command) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=200, trust_env=False) as web,
    ):
        try:
            for _ in range(400):
                assert server.poll() is None
                with suppress(httpx.ConnectError):
                    web.get("/info/")
                    break
                time.sleep(0.3)
            yield web
        finally:
            server.terminate()
