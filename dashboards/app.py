"""The web application. It only reads."""

import ipaddress
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import sqlalchemy as sa
from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, PlainTextResponse, StreamingResponse

from tunesmith.dashboards import downloads
from tunesmith.dashboards.pages.start import start_view
from tunesmith.dashboards.reader import Place, Reader
from tunesmith.dashboards.rendering import ASSETS, POLICY, Served, rendered
from tunesmith.dashboards.routes import OF_BENCHMARKS, VIEWS
from tunesmith.dashboards.view import Parameters, RequestError, View
from tunesmith.storage import location
from tunesmith.storage.errors import NoDatabaseError, StorageError

_READING = ["GET", "HEAD"]
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; script-src 'self'; connect-src 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def application(place: Place, *, host: str | None = "localhost") -> FastAPI:
    """It answers to `host` and to loopback's own names; with None, to any name."""
    url = place if isinstance(place, sa.URL) else location.resolve(place)
    app = FastAPI(openapi_url=None)  # which also drops the docs pages, with their outside assets

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        # Otherwise any web page could read this one, by pointing its own name at 127.0.0.1.
        if host and not _is_own(request.headers.get("host", ""), host):
            return PlainTextResponse("This dashboard answers only as localhost.", 400)
        response = await answer(request)
        response.headers.update(_HEADERS)
        return response

    @app.api_route("/static/{name}", methods=_READING)
    def asset(name: str) -> Response:
        if name not in ASSETS:
            return PlainTextResponse("There is no such file.", 404)
        return FileResponse(str(ASSETS[name]), headers={"Cache-Control": "max-age=600"})

    @app.api_route("/", methods=_READING)
    @app.api_route("/{page}", methods=_READING)
    def view(request: Request) -> Response:
        served = Served(request.path_params.get("page", ""), Parameters(request.query_params))
        try:
            return _answer(url, served)
        except RequestError as error:
            return _refusal(url, served, str(error), error.status)
        except StorageError as error:
            return _refusal(url, served, str(error), 503)

    return app


def _is_own(header: str, host: str) -> bool:
    try:
        name = urlsplit(f"//{header}").hostname or ""
        return name in ("localhost", host.lower()) or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _answer(url: sa.URL, served: Served) -> Response:
    if served.page not in VIEWS:
        raise RequestError("There is no such page.")
    if (form := served.parameters.get("format", "html")) not in ("html", "csv", "json"):
        raise RequestError("`format` is one of html, csv and json.", 400)
    try:
        # Afresh each time: a run may have made it, or migrated it, since the last request.
        view = VIEWS[served.page](Reader(url), served.parameters)
    except NoDatabaseError:
        view = start_view()
    return _page(url, served, view) if form == "html" else _download(view, served, form)


def _page(url: sa.URL, served: Served, view: View, status: int = 200) -> Response:
    file = location.file_of(url)
    html = rendered(
        "page.html",
        view=view,
        at=served,
        database=file.name if file else location.display(url),
        in_benchmarks=served.page in OF_BENCHMARKS,
    )
    return HTMLResponse(html, status, {"Cache-Control": "no-store"})


def _download(view: View, served: Served, form: str) -> Response:
    tables, wanted = view.downloads(), served.parameters.get("data")
    if wanted is not None and wanted not in tables:
        raise RequestError(f"`data` is one of: {', '.join(tables)}.")
    if form == "json":
        chosen = {wanted: tables[wanted]} if wanted else tables
        return StreamingResponse(downloads.as_json(chosen), media_type="application/json")
    name = wanted or next(iter(tables))
    headings = [c.key for each in view.sections if each.name == name for c in each.columns]
    file = f'attachment; filename="{served.page or "overview"}-{name}.csv"'
    content = downloads.as_csv(tables[name], headings)
    return StreamingResponse(content, 200, {"Content-Disposition": file}, "text/csv")


def _refusal(url: sa.URL, served: Served, message: str, status: int) -> Response:
    if served.parameters.get("format") in ("csv", "json"):
        return PlainTextResponse(downloads.encoded(message), status)
    is_passing = status >= 500  # as a lock is, or a server's restart
    title = "The database cannot be read" if is_passing else "This cannot be shown"
    view = View(f"Error {status}", title, message, links={"Overview": "./"}, is_live=is_passing)
    return _page(url, served, view, status)
