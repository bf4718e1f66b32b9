import socket
import sys
import threading
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
import uvicorn
from starlette.requests import Request
from starlette.responses import Response
from structlog.testing import capture_logs

from fusetune import Local
from fusetune.cli import main
from fusetune_worker.contract import Device
from tests.fleet.fakes import TARGET, FakeTuner, module
from tests.service.site import open_site
from tests.store.fixtures import *  # noqa: F403


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture
def site(database):
    """A site with a `url`, whose worker gets to work when a client asks after a job.

    Each of its `tampers` in turn answers one request, given the real answer.
    """
    with capture_logs(), open_site(database) as site, socket.create_server(("127.0.0.1", 0)) as listener:
        site.url, site.tampers, site.requests = f"http://127.0.0.1:{listener.getsockname()[1]}", [], []

        async def proxy(scope, receive, send):
            request = Request(scope, receive)
            site.requests.append(request)
            if request.method == "GET":
                site.work()
            answer = site.http.request(
                request.method, str(request.url), content=await request.body(), headers=request.headers
            )
            response = Response(answer.content, answer.status_code, answer.headers)
            await (site.tampers.pop(0)(response) if site.tampers else response)(scope, receive, send)

        server = uvicorn.Server(uvicorn.Config(proxy, lifespan="off", log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield site
        server.should_exit = True
        thread.join()


@pytest.fixture
def fusetune(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, in a folder that holds `m.hlo`, and gives what it printed."""
    local = partial(
        Local, find_devices=lambda: [Device(TARGET)], open_tuner=lambda _: nullcontext(FakeTuner())
    )
    monkeypatch.setattr("fusetune.local.Local", local)
    monkeypatch.chdir(tmp_path)
    Path("m.hlo").write_bytes(module(name="[bold]\x1b[2J"))

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["fusetune", *arguments])
        with pytest.raises(SystemExit) as raised:
            main()
        printed = capsys.readouterr()
        assert raised.value.code == status, printed
        return printed.err if status else printed.out

    return run


@pytest.fixture(params=["local", "server"])
def tune(request, fusetune):
    where = ["--server", request.getfixturevalue("site").url] if request.param == "server" else []
    return partial(fusetune, "tune", *where)
