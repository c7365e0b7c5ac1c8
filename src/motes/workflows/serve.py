"""From a model to a running HTTP server."""

import errno
import logging
import os
import socket
from collections.abc import Collection
from typing import TYPE_CHECKING, Unpack

from motes.inference.config import BackendName, PredictConfig, PredictSettings, with_settings
from motes.inference.detector import Detector, as_detector
from motes.serving.settings import DEFAULT_HOST, DEFAULT_PORT, Limits
from motes.utils.errors import MotesError, import_extra

if TYPE_CHECKING:
    import uvicorn
    from fastapi import FastAPI

logger = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 30


def serve(
    model: Detector | str | os.PathLike[str] | None = None,
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    *,
    config: PredictConfig | None = None,
    limits: Limits | None = None,
    allowed_hosts: Collection[str] = (),
    device: str | None = None,
    backend: BackendName | None = None,
    **settings: Unpack[PredictSettings],
) -> None:
    """Serve a model over HTTP until interrupted.

    Args:
        model, device, backend: a detector, or the arguments of `motes.load`.
        port: 0 takes any free port.
        config, settings: see `PredictConfig`. A request may override the threshold, classes, scale and gsd.
        allowed_hosts: names under which the server may be reached, as through a proxy. Without any, a server on
            loopback answers only to loopback's names, and any other to every name.
    """
    config = with_settings(config, settings)
    if not 0 <= port < 2**16:
        raise MotesError(f"`port` must be from 0 to 65535, not {port}")
    for module in ("fastapi", "uvicorn", "python_multipart"):
        import_extra(module, "serve")
    # Before torch is loaded, so that a port in use is named at once.
    with listen(host, port) as listener:
        from motes.serving.app import create_app
        from motes.serving.guards import is_loopback

        address, port = listener.getsockname()[:2]
        private = is_loopback(address)
        detector = as_detector(model, device, backend)
        logger.info("model: %s", detector.name)
        # A named host is trusted on every port, which loopback must not be: other programs serve pages there.
        names = [*allowed_hosts] if is_loopback(host) else [*allowed_hosts, host]
        app = create_app(detector, config, limits, names if private or allowed_hosts else None)
        if not private:
            logger.warning("anyone who can reach this machine can use the model: there is no password or encryption")
        logger.info("serving on http://%s:%d (Ctrl+C stops)", f"[{address}]" if ":" in address else address, port)
        http_server(app).run([listener])


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        other = "`port`" if isinstance(error, OSError) and error.errno == errno.EADDRINUSE else "`host` or `port`"
        raise MotesError(f"cannot listen on {host}:{port}; choose another {other}: {error}") from error
    # Connections inherit this. Without it an answer's body can wait 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def http_server(app: FastAPI) -> uvicorn.Server:
    """It logs warnings and errors only, and finishes the open requests when it is told to stop."""
    import uvicorn

    return uvicorn.Server(
        uvicorn.Config(app, ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
    )
