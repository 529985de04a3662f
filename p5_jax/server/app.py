"""The server's paths."""

import asyncio
import functools
import json
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import prometheus_client
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from p5_jax.answers.kind import Line
from p5_jax.errors import P5Error
from p5_jax.server import calls, guards, lookup, openapi
from p5_jax.server.batcher import Batcher, Overloaded
from p5_jax.server.calls import CALLS, Body, Call
from p5_jax.server.metrics import Metrics
from p5_jax.server.service import Service

_log = logging.getLogger(__name__)
Handler = Callable[[Request], Awaitable[Response]]
_STATIC = Path(__file__).with_name("static")
_FILES = {"/": "page.html", "/page.js": "page.js", "/page.css": "page.css"}
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_MOST_BYTES, _MOST_ITEMS_BYTES = 1 << 20, 16 << 20
_MOST_ERRANDS = 32  # changes and look-ups that are under way
_NOTED = ("unknown_user", "unknown_items", "fallback")
_SOON = {"Retry-After": "1"}


class App:
    """`starlette` is the application. Text has a queue of its own, so that it holds up no list."""

    def __init__(self, service: Service, metrics: Metrics, token: str | None, batch: int, queue: int) -> None:
        self._service, self._metrics, self._token, self._errands = service, metrics, token, 0
        self._queues = {may_write: Batcher(self._answer, batch, queue) for may_write in (False, True)}
        metrics.waiting.set_function(lambda: sum(map(len, self._queues.values())))
        posts: dict[str, Handler] = {
            name: functools.partial(self._call, call) for name, call in CALLS.items()
        }
        posts |= {"items": self._items, "reload": self._reload, "lookup": self._lookup}
        routes = [self._route(f"/{name}", "POST", handler) for name, handler in posts.items()]
        routes += [self._route("/info", "GET", self._info), self._route("/metrics", "GET", self._measure)]
        self.starlette = Starlette(
            routes=[*routes, Route("/health", self._health), *_pages()],
            exception_handlers={HTTPException: _refusal},
        )

    def _route(self, path: str, method: str, handler: Handler) -> Route:
        """Guarded and counted."""
        seconds = self._metrics.seconds.labels(path)

        async def endpoint(request: Request) -> Response:
            start = time.perf_counter()
            try:
                guards.check_access(request, self._token)
                if method == "POST":
                    self._check_ready()
                response = await handler(request)
            except Exception as error:
                response = _refusal(request, error)
            seconds.observe(time.perf_counter() - start)
            self._metrics.requests.labels(path, response.status_code).inc()
            return response

        return Route(path, endpoint, methods=[method])

    def _check_ready(self) -> None:
        if not self._service.is_ready:
            raise HTTPException(503, "The server is still compiling. Wait for /health.", _SOON)

    async def _health(self, request: Request) -> Response:
        self._check_ready()
        return _json({"status": "ok"})

    async def _call(self, call: Call, request: Request) -> Response:
        body = await guards.read_object(request, _MOST_BYTES)
        line = await self._queues[call.may_write].submit((call, body))
        for key in filter(line.__contains__, _NOTED):
            self._metrics.notes.labels(key).inc()
        return _json(line, 422 if "error" in line else 200)

    def _answer(self, asked: Sequence[tuple[Call, Body]]) -> list[Line]:
        self._metrics.batches.observe(len(asked))
        return calls.answer(self._service.current, asked)

    async def _items(self, request: Request) -> Response:
        """Like `add_items`, it also takes one item, or a bare list of them."""
        body = await guards.read_json(request, _MOST_ITEMS_BYTES)
        rows = body["items"] if isinstance(body, dict) and body.keys() == {"items"} else body
        return _json(await self._errand(self._service.add_items, rows if isinstance(rows, list) else [rows]))

    async def _reload(self, request: Request) -> Response:
        if await guards.read_object(request, _MOST_BYTES):
            raise P5Error("/reload takes no fields. It reads the paths that the server was started with.")
        return _json({"swapped": await self._errand(self._service.reload)})

    async def _lookup(self, request: Request) -> Response:
        body = await guards.read_object(request, _MOST_BYTES)
        return _json(await self._errand(lookup.look_up, self._service.current.catalogue, body))

    async def _errand(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._errands >= _MOST_ERRANDS:
            raise Overloaded
        self._errands += 1
        try:
            return await asyncio.to_thread(function, *arguments)
        finally:
            self._errands -= 1

    async def _info(self, request: Request) -> Response:
        loaded = self._service.current
        data = loaded.catalogue
        run = {
            "run": loaded.run.path.name,
            "step": loaded.step,
            "users": data.num_users,
            "items": data.num_items,
        }
        return _json(run | {"columns": data.items.column_names, "last_error": self._service.last_error})

    async def _measure(self, request: Request) -> Response:
        text = prometheus_client.generate_latest(self._metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)


def _pages() -> list[Route]:
    """They hold nothing of the run, so they need no token."""
    document = openapi.document()
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    docs = environment.from_string((_STATIC / "docs.html").read_text("utf-8")).render(document)
    pages = {
        path: ((_STATIC / name).read_text("utf-8"), _TYPES[Path(name).suffix])
        for path, name in _FILES.items()
    }
    pages |= {"/docs": (docs, "text/html"), "/openapi.json": (json.dumps(document), "application/json")}
    return [
        Route(path, Response(text, headers=_PAGE_HEADERS, media_type=kind), methods=["GET"])
        for path, (text, kind) in pages.items()
    ]


def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        advice = ". /docs lists the paths and their methods." if error.status_code in (404, 405) else ""
        return _json({"error": error.detail + advice}, error.status_code, error.headers)
    if isinstance(error, Overloaded):
        return _json({"error": "Too many requests are waiting. Try again shortly."}, 503, _SOON)
    if isinstance(error, P5Error):
        return _json({"error": str(error)}, 422)
    if isinstance(error, RecursionError):
        return _json({"error": "The body is nested too deeply."}, 400)
    _log.error(f"{request.url.path} failed.", exc_info=error)
    return _json({"error": "The server failed. Its log has the cause."}, 500)


def _json(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    text = json.dumps(content, ensure_ascii=False).encode("utf-8", "backslashreplace")
    return Response(text, status, headers, "application/json")
