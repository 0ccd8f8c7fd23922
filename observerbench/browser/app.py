"""The server's routes, and the worker that answers each."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from observerbench.browser import pages, queries
from observerbench.browser.access import Access
from observerbench.browser.episode_list import EpisodeList
from observerbench.browser.episode_reader import EpisodeReader
from observerbench.browser.guard import guarded
from observerbench.browser.overview import Overview
from observerbench.browser.scalar_charts import ScalarCharts
from observerbench.browser.workers import StoppedError, Worker, WorkerSetup
from observerbench.schemas.errors import InputError, ObenchError

Endpoint = Callable[[Request], Awaitable[Response]]

SECONDS = {"filter": 15, "read": 60, "replay": 120}
_SIMPLER = "Try a simpler filter, or fewer runs. For a long query, use: obench sql"
_VERIFY = (
    "An episode that depends on the earlier ones of its run replays them first. Verify the run once, "
    "or make the episode's page with no limit: obench view EPISODE"
)


class _WorkerCall(NamedTuple):
    """A method for a worker to call. A `lasting` one goes on if its caller leaves, as the next needs the same."""

    worker: Worker
    method: Callable[[Any, Any], str]
    query: type[msgspec.Struct]
    lasting: bool = False


def make_app(setup: WorkerSetup, access: Access) -> ASGIApp:
    overview, scalars = (
        Worker(kind, setup, seconds=SECONDS["replay"], advice="Check that the store can be reached.")
        for kind in (Overview, ScalarCharts)
    )
    lists = Worker(EpisodeList, setup, seconds=SECONDS["filter"], advice=_SIMPLER)
    steps = Worker(EpisodeReader, setup, seconds=SECONDS["read"], advice=_VERIFY)
    # Two, for episodes side by side: OpenGL would mix up two environments in one process.
    left, right = (Worker(EpisodeReader, setup, seconds=SECONDS["replay"], advice=_VERIFY) for _ in range(2))
    data = {
        "runs": _WorkerCall(overview, Overview.runs, queries.OfRuns, lasting=True),
        "runs/chart": _WorkerCall(overview, Overview.chart, queries.ChartQuery, lasting=True),
        "playing": _WorkerCall(overview, Overview.playing, queries.PlayingQuery, lasting=True),
        "branches": _WorkerCall(overview, Overview.branches, queries.EpisodeQuery, lasting=True),
        "scalars": _WorkerCall(scalars, ScalarCharts.catalog, queries.OfRuns, lasting=True),
        "scalars/chart": _WorkerCall(scalars, ScalarCharts.chart, queries.ChartQuery, lasting=True),
        "steps": _WorkerCall(overview, Overview.step_catalog, queries.OfRuns, lasting=True),
        "steps/chart": _WorkerCall(overview, Overview.step_chart, queries.ChartQuery, lasting=True),
        "episodes": _WorkerCall(lists, EpisodeList.page, queries.ListQuery),
        "diff": _WorkerCall(steps, EpisodeReader.diff, queries.PairQuery),
        "timeline": _WorkerCall(steps, EpisodeReader.timeline, queries.StepsQuery),
        "rows": _WorkerCall(steps, EpisodeReader.rows, queries.StepsQuery),
        "pictures/a": _WorkerCall(left, EpisodeReader.pictures, queries.PictureQuery),
        "pictures/b": _WorkerCall(right, EpisodeReader.pictures, queries.PictureQuery),
    }
    home = setup.home
    failure_page = partial(pages.failure_page, home=home)
    routes = [
        *(Route(home + path, _fixed(*found)) for path, found in pages.fixed_files(str(setup.store.path), home).items()),
        *(Route(home + path, _unchanging(text)) for path, text in pages.chart_library().items()),
        *(Route(f"{home}data/{name}", _answering(job, "application/json", str)) for name, job in data.items()),
        Route(
            home + "episode/{episode}",
            _answering(_WorkerCall(steps, EpisodeReader.page, queries.EpisodeQuery), "text/html", failure_page),
        ),
    ]

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        try:
            overview.start()
            scalars.start()
            yield
        finally:
            for job in data.values():
                job.worker.stop()

    missing = _fixed(failure_page("There is no page at this address."), "text/html", 404)
    return guarded(Starlette(routes=[*routes, Route("/{other:path}", missing)], lifespan=lifespan), access)


def _fixed(text: str, kind: str, status: int = 200) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        return _response(text, kind, status)

    return endpoint


def _unchanging(script: bytes) -> Endpoint:
    """Serve a script whose address has its version, so that a browser may keep it compiled."""

    async def endpoint(request: Request) -> Response:
        headers = {"cache-control": "private, max-age=31536000, immutable"}
        return Response(script, headers=headers, media_type="text/javascript")

    return endpoint


def _answering(job: _WorkerCall, kind: str, failure: Callable[[str], str]) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        async def gone() -> bool:
            return not job.lasting and await request.is_disconnected()

        try:
            return _response(await job.worker.call(job.method, _query_of(request, job.query), gone), kind, 200)
        except ObenchError as error:
            return _response(failure(str(error)), kind if kind == "text/html" else "text/plain", _status_of(error))

    return endpoint


def _status_of(error: ObenchError) -> int:
    if isinstance(error, InputError):
        return 400
    return 503 if isinstance(error, StoppedError) else 500


def _query_of(request: Request, kind: type[msgspec.Struct]) -> msgspec.Struct:
    try:
        return msgspec.convert({**request.query_params, **request.path_params}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"The address is not valid: {error}.") from None


def _response(text: str, kind: str, status: int) -> Response:
    return Response(text.encode(errors="replace"), status, media_type=kind)
