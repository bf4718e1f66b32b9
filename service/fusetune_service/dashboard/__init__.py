"""The dashboard: pages rendered on the server, from what the public API tells the visitor."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from fusetune_service.dashboard.pages import router


def install(app: FastAPI) -> None:
    app.include_router(router)
    app.mount("/static", StaticFiles(packages=[(__name__, "static")]), name="static")
