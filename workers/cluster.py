"""The one place where Ray is started or joined.

Ray reads its network and authentication settings at import, and its defaults listen on every
interface, unauthenticated, and ask cloud metadata addresses what it runs on. So nothing may
import Ray before `cluster` has run.
"""

import logging
import os
import secrets
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from tunesmith.workers.address import is_loopback, require_reachable, resolved
from tunesmith.workers.errors import ClusterError, describe
from tunesmith.workers.lifetime import kill_all

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_NICENESS = "RAY_worker_niceness"
_JOIN_SECONDS = 20
_UNWANTED = ("start_api_server", "start_monitor", "start_log_monitor")

_embedded_before = False


@contextmanager
def cluster(address: str | None, folder: Path) -> Iterator[None]:
    """Join the cluster at `address`, or run a private one whose files go in `folder`."""
    if address:
        require_reachable(address := resolved(address))
    _configure(address)
    import ray

    options = {"logging_level": logging.ERROR, "log_to_driver": False}
    others = set(psutil.Process().children(recursive=True))
    # Ray would report each death of a worker on standard output, in the middle of our JSON.
    with (
        mock.patch("ray._private.worker.print_to_stdstream", lambda *_, **__: None),
        mock.patch("ray._private.utils.set_sigterm_handler"),  # ours gives the usual exit code
    ):
        try:
            if address:
                _join(address, options)
            else:
                _embed(folder, options)
            yield
        finally:
            started = set(psutil.Process().children(recursive=True)) - others
            ray.shutdown()
            kill_all(started)  # Ray's shutdown returns before its workers and agents have gone


def _configure(address: str | None) -> None:
    global _embedded_before
    os.environ.update(_QUIET)
    # Or Ray's shutdown resets SIGTERM, which would then end us before we have cleaned up.
    os.environ["RAY_DISABLE_FAILURE_SIGNAL_HANDLER"] = "1"
    # Under `uv run`, Ray would copy the current folder and install a new environment from it.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    if address is None or is_loopback(address):
        os.environ.update(_LOOPBACK_ONLY)
    if address is None and not _embedded_before:
        if "ray" in sys.modules:
            raise ClusterError("Ray was imported too early to be kept to this machine.")
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
        # Under `ray job submit` this names files that only the outer cluster has.
        os.environ.pop("RAY_JOB_CONFIG_JSON_ENV_VAR", None)
        # At Ray's usual 15, a timing would lose its core to any other program.
        os.environ.setdefault(_NICENESS, "0")
        _embedded_before = True


def _embed(folder: Path, options: dict[str, Any]) -> None:
    import ray
    from ray._private.node import Node
    from ray._private.utils import get_num_cpus

    # Ray heeds a container's quota, but not the cores that Slurm or taskset allow.
    options = {"num_cpus": min(get_num_cpus(), len(os.sched_getaffinity(0))), **options}
    # The API server makes the metadata probe, and starts even with the dashboard off.
    # The autoscaler's and the logs' monitors would each take half a second of a core, for nothing.
    with mock.patch.multiple(Node, **dict.fromkeys(_UNWANTED, mock.DEFAULT)):
        try:
            ray.init(address="local", include_dashboard=False, _temp_dir=str(folder), **options)
        except Exception as error:
            raise ClusterError(f"Ray could not be started: {describe(error)}") from None


def _join(address: str, options: dict[str, Any]) -> None:
    import ray

    failures = []

    def connect() -> None:
        try:
            ray.init(address=address, **options)
        except Exception as error:
            failures.append(describe(error))

    # Ray cannot be told to give up on a port where something else listens.
    attempt = threading.Thread(target=connect, daemon=True)
    attempt.start()
    attempt.join(_JOIN_SECONDS)
    if failures or attempt.is_alive():
        cause = failures[0] if failures else f"no answer from Ray within {_JOIN_SECONDS} s"
        raise ClusterError(f"The Ray cluster at {address} cannot be joined: {cause}")
