"""What every request passes before it reaches a route, as ASGI middleware."""

import asyncio
import ipaddress
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from motes.serving.settings import Limits

SLOWEST_BYTES_A_SECOND = 20_000
_LINGER_SECONDS = 5
_OTHER_SITES = ("cross-site", "same-site")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def host_name(address: str) -> str:
    """The lower-case name in a URL or in `name:port`, or nothing if there is none."""
    try:
        return urlsplit(address if "//" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


@dataclass
class OwnPagesOnly:
    """Keeps other web pages from using the server through a visitor's browser.

    Such a page gives itself away by its Origin or, if it has pointed its own name at this machine, by the Host.

    Attributes:
        names: under which the server may be reached besides those of loopback. None allows any.
    """

    app: ASGIApp
    names: Collection[str] | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        fault = self._fault(Headers(scope=scope)) if scope["type"] == "http" else None
        await (JSONResponse({"detail": fault}, 403) if fault else self.app)(scope, receive, send)

    def _fault(self, headers: Headers) -> str | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        if self.names is not None and not (is_loopback(name := host_name(host)) or name in self.names):
            return f"this server does not answer to the name {name!r}: use localhost, or start it with --allow-host"
        # An <img> or a <script> sends no Origin, but the browser still says whose it is. A link to the page is fine.
        embedded = headers.get("sec-fetch-site") in _OTHER_SITES and headers.get("sec-fetch-dest") != "document"
        foreign = origin.partition("://")[2] != host if origin else embedded
        if foreign and host_name(origin) not in (self.names or ()):
            return "other web pages may not use this server"
        return None


@dataclass
class BoundedBodies:
    """Ends a request whose body is too long or comes too slowly, whatever its headers promised."""

    app: ASGIApp
    limits: Limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            exchange = _Exchange(Headers(scope=scope), receive, send, self.limits)
            receive, send = exchange.receive, exchange.send
        await self.app(scope, receive, send)


class _Exchange:
    def __init__(self, headers: Headers, receive: Receive, send: Send, limits: Limits) -> None:
        self._receive, self._send, self._limits = receive, send, limits
        self._promised, self._received = int(headers.get("content-length", 0)), 0
        self._unread = self._promised > 0 or "transfer-encoding" in headers
        self._patience = limits.stall_seconds

    async def receive(self) -> Message:
        if not self._unread:
            return await self._receive()
        self._check_length(self._promised)
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._patience):
                message = await self._receive()
        except TimeoutError:
            raise HTTPException(408, f"the upload stalled after {self._received:,} bytes") from None
        count, self._unread = len(message.get("body", b"")), message.get("more_body", False)
        # Waiting spends patience and bytes earn it back, so a trickle runs out of it just as silence does.
        earned = count / SLOWEST_BYTES_A_SECOND - (time.monotonic() - began)
        self._patience = min(self._patience + earned, self._limits.stall_seconds)
        self._received += count
        self._check_length(self._received)
        return message

    async def send(self, message: Message) -> None:
        if self._unread and message["type"] == "http.response.start":
            MutableHeaders(scope=message)["connection"] = "close"
        elif self._unread and not message.get("more_body"):
            # Closing on unread bytes resets the connection, and a client that is still sending would lose the answer.
            await self._send({**message, "more_body": True})
            with suppress(TimeoutError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    while (await self._receive()).get("more_body"):
                        pass
            message = {"type": "http.response.body"}
        await self._send(message)

    def _check_length(self, length: int) -> None:
        if length > self._limits.megabytes * 1e6:
            raise HTTPException(413, f"the upload is over this server's limit of {self._limits.megabytes:g} MB")
