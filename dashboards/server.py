"""Serving the application from this process."""

import ipaddress
import socket

import uvicorn

from tunesmith.dashboards.app import application
from tunesmith.dashboards.reader import Place

_GRACE = 2  # seconds that a download gets after Ctrl-C


def listen(host: str, port: int) -> socket.socket:
    """Raises OSError. Port 0 is any that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family)


def is_private(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"


def server(place: Place, listener: socket.socket, host: str) -> uvicorn.Server:
    """Its `run([listener])` serves until a signal, or until `should_exit` is set."""
    app = application(place, host=host if is_private(listener) else None)
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=_GRACE)
    return uvicorn.Server(config)
