"""Serving a page's files, with those that all pages share."""

from pathlib import Path

from fastapi import FastAPI, Response

from motes.web import SHARED_ASSETS

_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_page(app: FastAPI, folder: Path) -> None:
    """Serve the page.html of `folder` at /, and its scripts and styles beside it."""
    for file in (*SHARED_ASSETS.iterdir(), *folder.iterdir()):
        if file.suffix in _TYPES:
            _add_file(app, "/" if file.name == "page.html" else f"/{file.name}", file)


def _add_file(app: FastAPI, route: str, file: Path) -> None:
    content = file.read_bytes()

    @app.get(route, include_in_schema=False)
    async def send() -> Response:
        return Response(content, headers=_HEADERS, media_type=_TYPES[file.suffix])
