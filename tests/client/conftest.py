import socket
import threading

import pytest
import uvicorn
from starlette.requests import Request
from starlette.responses import Response
from structlog.testing import capture_logs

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
