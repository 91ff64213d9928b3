import ipaddress
import os
import socket

import psutil
import pytest

from tunesmith.workers.address import require_reachable, resolved
from tunesmith.workers.errors import ClusterError


def test_embedded_ray_listens_on_loopback_only_behind_a_token_and_probes_nothing(pool, run):
    run(pool.inspect(os.getpid))
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [c for c in psutil.net_connections("inet") if c.pid in {p.pid for p in processes}]
    assert any(connection.status == psutil.CONN_LISTEN for connection in sockets)
    for end in (
        end for connection in sockets for end in (connection.laddr, connection.raddr) if end
    ):
        assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback
    (server,) = (process for process in processes if process.name() == "gcs_server")
    assert server.environ()["RAY_AUTH_MODE"] == "token"
    assert len(server.environ()["RAY_AUTH_TOKEN"]) >= 32
    # The process that would ask cloud metadata addresses.
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in processes)


def test_uv_run_does_not_make_ray_upload_the_current_folder(pool, monkeypatch):
    from ray._private import worker
    from ray._private.runtime_env import uv_runtime_env_hook

    monkeypatch.setattr(uv_runtime_env_hook, "_get_uv_run_cmdline", lambda: ["uv", "run", "x"])
    assert not worker._maybe_modify_runtime_env(None, _skip_env_hook=False)


@pytest.mark.parametrize(
    "address", ["", "localhost", "127.0.0.1:port", "http://127.0.0.1:1", "u:p@127.0.0.1:1"]
)
def test_a_malformed_address_is_refused(address):
    with pytest.raises(ClusterError, match="must be HOST:PORT"):
        require_reachable(address)


def test_an_address_where_nothing_listens_is_refused():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ClusterError, match="Nothing answers"):
            require_reachable(f"127.0.0.1:{unused.getsockname()[1]}")


def test_auto_takes_the_address_that_ray_gives_its_jobs(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    assert resolved("auto") == "auto"
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:6379")
    assert (resolved("auto"), resolved("127.0.0.1:1")) == ("127.0.0.1:6379", "127.0.0.1:1")
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:8265")
    with pytest.raises(ClusterError, match="must be HOST:PORT"):
        require_reachable("auto")
