"""Puts the application together."""

from importlib.metadata import version

from fastapi import FastAPI

from fusetune_schemas.problems import ProblemCode
from fusetune_schemas.settings import Settings
from fusetune_service import dashboard, problems
from fusetune_service.context import Context
from fusetune_service.metrics import Metrics, Timed
from fusetune_service.routes import configs, jobs, status
from fusetune_service.upkeep import upkeep
from fusetune_service.waiting import WaitingRoom
from fusetune_store.database import Database


def create_app(settings: Settings, database: Database, *, loopback: bool) -> FastAPI:
    """`loopback` says that only this machine can connect, the one case in which tokens may be off."""
    context = Context(settings, database, loopback=loopback)
    waiting, metrics = WaitingRoom(context), Metrics()
    app = FastAPI(
        title="fusetune",
        summary="Submit an XLA module; get back a faster one, checked to compute the same thing.",
        version=version("fusetune"),
        lifespan=lambda _: upkeep(context, waiting),
        responses=problems.documented(
            ProblemCode.UNAUTHORIZED,
            ProblemCode.FORBIDDEN,
            ProblemCode.INVALID_REQUEST,
            ProblemCode.UNAVAILABLE,
        ),
        generate_unique_id_function=lambda route: route.name,
        # These pages would load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
    )
    app.state.context, app.state.waiting, app.state.metrics = context, waiting, metrics
    for routes in (jobs, configs, status):
        app.include_router(routes.router)
    dashboard.install(app)
    app.add_middleware(Timed, metrics=metrics)
    problems.install(app)
    return app
