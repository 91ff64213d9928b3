"""Checking the address of an existing Ray cluster, without importing Ray."""

import ipaddress
import os
import socket
from urllib.parse import urlsplit

from tunesmith.workers.errors import ClusterError

AUTO = "auto"
_CONNECT_SECONDS = 3


def resolved(address: str) -> str:
    """Under `ray job submit`, RAY_ADDRESS is the head's. Without it, Ray looks on this machine."""
    return (os.environ.get("RAY_ADDRESS") or AUTO) if address == AUTO else address


def _split(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address and "@" not in address:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise ClusterError(
        "The Ray address must be HOST:PORT of the head node, such as 127.0.0.1:6379, or auto, "
        "which takes it from RAY_ADDRESS or from the Ray that runs on this machine."
    )


def require_reachable(address: str) -> None:
    """Fail in seconds where Ray itself would retry for minutes."""
    if (address := resolved(address)) == AUTO:
        return
    try:
        socket.create_connection(_split(address), _CONNECT_SECONDS).close()
    except OSError as error:
        raise ClusterError(
            f"Nothing answers at the Ray address {address} ({error}). Start Ray there, or leave "
            "the address out to use this machine."
        ) from None


def is_loopback(address: str) -> bool:
    if address == AUTO:
        return False
    host, _ = _split(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
