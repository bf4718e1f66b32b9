"""Made-up configs, and a real socket for the browser."""

import io
import socket
import zipfile
from contextlib import contextmanager

import uvicorn

from fusetune_schemas.config import Accuracy, FusionConfig, FusionKind, Timing, Trial
from fusetune_store import cache
from tests.fleet.fakes import TARGET, Script, make_config

MARKUP = """<img src=x onerror="document.title='run'"></title><b id=injected>&amp;'{{ 7*7 }}"""

TRIALS = (
    Trial(knobs={"rows": 1}, verdict="timed", seconds=3e-3),
    Trial(knobs={"rows": 2}, verdict="pruned", seconds=0.9),
    Trial(knobs={"rows": 3}, verdict="wrong", reason="output 0 has a NaN"),
    Trial(knobs={"rows": 4}, verdict="timed", seconds=1e-3),
)


def fusion(name, *after, **fields):
    usual = {
        "fingerprint": name.encode().hex()[:64],
        "kind": "loop",
        "ops": ("add", "exponential"),
        "sources": (f"{name}/add", f"{name}/exp"),
        "knobs": {"rows": 4},
        "stock_seconds": 4e-3,
        "tuned_seconds": 1e-3,
        "roofline_seconds": 8e-4,
        "error": Accuracy(tuned=1e-7, stock=2e-7),
        "trials": TRIALS,
        "launches": 1,
    }
    return FusionConfig(name=name, after=after, **usual | fields)


def deep_network(count):
    """A chain with skip connections, in which each fusion is slower than the one before."""
    kinds = list(FusionKind)
    return [
        fusion(
            f"fusion.{index}",
            *(f"fusion.{index - back}" for back in (1, 3) if index >= back),
            kind=kinds[index % len(kinds)],
            tuned_seconds=1e-3 + index * 1e-6,
        )
        for index in range(count)
    ]


def timing(median):
    return Timing(median=median, low=0.95 * median, high=1.1 * median, samples=9)


def config_of(name="module", fusions=(), *, program=None, target=TARGET, speedup=2, **fields):
    config = make_config(Script(program=program or name, name=name, speedup=speedup), target, fusions=fusions)
    return config.model_copy(update={"stock": timing(6e-3), "tuned": timing(6e-3 / speedup), **fields})


def store(site, config, source="launch 8 programs"):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for fingerprint in {each.fingerprint for each in config.fusions if each.knobs is not None}:
            archive.writestr(f"sources/{fingerprint}.txt", source)
    site.add_target(config.target)
    shelf = cache.Shelf(config.target.id)
    with site.database.write() as connection:
        cache.save_config(connection, shelf, config, file.getvalue())
        cache.serve(connection, shelf, config)
    return f"/configs/{config.id}"


@contextmanager
def listening(site):
    """The site's URL on loopback, served on the event loop that it already has."""
    server = uvicorn.Server(uvicorn.Config(site.http.app, lifespan="off", log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = site.http.portal.start_task_soon(server.serve, [listener])
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            serving.result()
