"""Joining a Ray cluster that the user has started.

Motes never starts one, so it never runs Ray's dashboard, or its usage reporter, which asks clouds' metadata services
where it is even when reporting is off.
"""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from urllib.parse import urlsplit

from motes.utils.errors import MotesError, import_extra

_CONNECT_SECONDS = 3
# Ray reads these when it is imported or first connects. The user's own values win.
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On any system, this keeps Ray from finding its own address by a socket towards a public name server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Left to itself it tries a dead address for minutes.
    "RAY_NUM_REDIS_GET_RETRIES": "1",
    "RAY_py_gcs_connect_timeout_s": str(_CONNECT_SECONDS),
    "RAY_gcs_server_request_timeout_seconds": "10",
}


def check_address(address: str) -> None:
    """Raise if nothing listens there, which takes no time to find out."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port) or parts.scheme not in ("", "ray"):
        raise MotesError(f"a cluster's address is HOST:PORT, ray://HOST:PORT or auto, not {address!r}")
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise MotesError(f"cannot reach a Ray cluster at {address}: {error}") from error


@contextmanager
def joined(address: str) -> Iterator[ModuleType]:
    """Ray, connected. A connection that the program already has is used, and left open."""
    check_address(address)
    added = {name: value for name, value in _SETTINGS.items() if name not in os.environ}
    os.environ.update(added)
    try:
        ray = import_extra("ray", "cluster")
        if own := not ray.is_initialized():
            _connect(ray, address)
    finally:
        for name in added:
            del os.environ[name]
    try:
        yield ray
    finally:
        if own:
            ray.shutdown()


def _connect(ray: ModuleType, address: str) -> None:
    try:
        ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
    except Exception as error:  # Ray's errors here have no narrower base.
        cause = " ".join(str(error).split())
        hint = "" if "://" in address else "; the address must be its head's, and this machine one of its nodes"
        raise MotesError(f"cannot join the Ray cluster at {address} ({cause}){hint}") from error
