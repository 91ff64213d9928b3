"""Checking that this machine can tune, by doing a little of each part for real."""

import asyncio
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version

from tunesmith.devices import default_device
from tunesmith.errors import TunesmithError, explained
from tunesmith.storage import location
from tunesmith.storage.database import Database
from tunesmith.storage.errors import NoDatabaseError
from tunesmith.workers.errors import describe
from tunesmith.workspace import workspace

_WORKERS_SECONDS = 120


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    detail: str


def examine(db: str | None, ray: str | None) -> Iterator[Finding]:
    checks: dict[str, Callable[[], str]] = {
        "versions": _versions,
        "database": lambda: _database(db),
        "compiler": _compiler,
        "workers": lambda: _workers(ray),
    }
    for name, check in checks.items():
        try:
            with explained():
                finding = Finding(name, True, check())
        except TunesmithError as error:
            finding = Finding(name, False, str(error))
        except Exception as error:
            finding = Finding(name, False, describe(error))
        yield finding


def _versions() -> str:
    packages = [f"{name} {version(name)}" for name in ("tunesmith", "torch", "ray")]
    return ", ".join([f"Python {platform.python_version()}", *packages])


def _database(db: str | None) -> str:
    url = location.resolve(db)
    try:
        return Database(db).name
    except NoDatabaseError:
        if file := location.file_of(url):
            location.require_writable(file)
        return f"{location.display(url)} (the first `tunesmith tune` creates it)"


def _compiler() -> str:
    """Compiles a product with its rule applied, as lookup does."""
    import torch

    from tunesmith.capture.call import capture_call
    from tunesmith.graph.problem import GraphProblem
    from tunesmith.lookup.plan import Plan
    from tunesmith.rules.alternatives import tunable_sites

    a = torch.randn(64, 4, 4, device=default_device())
    workload = capture_call(lambda a: torch.bmm(a, a), [a], {})
    (captured,) = workload.graphs
    if captured.graph is None:
        raise TunesmithError(f"A test graph was skipped: {captured.skipped}")
    (tunable,) = tunable_sites(captured.graph, workload.rules)
    problem = GraphProblem(captured.graph, captured.target, captured.options, {}, "wall")
    plan = Plan({tunable.site.key: next(iter(tunable.space))})
    (product,) = problem.candidate(plan, workload.rules).load(b"").timed([a])
    torch.testing.assert_close(product, torch.bmm(a, a), atol=1e-2, rtol=1e-2)
    return f"a rule compiles and runs on {captured.target.model}"


def _workers(ray: str | None) -> str:
    from tunesmith.target import Target
    from tunesmith.workers.cluster import cluster
    from tunesmith.workers.pool import Pool

    async def try_pool() -> str:
        with Pool(Target.current(default_device()), say=lambda _: None) as pool:
            trial = asyncio.ensure_future(pool.inspect(platform.node))
            await asyncio.wait([trial], timeout=_WORKERS_SECONDS)
            if not trial.done():
                trial.cancel()
                raise TunesmithError(f"No trial ran within {_WORKERS_SECONDS} s. {pool.account()}")
            for _ in range(_WORKERS_SECONDS):
                if trial.exception() or not pool.is_starting:
                    break
                await asyncio.sleep(1)
            return f"{ray or 'embedded Ray'}: a trial ran on {trial.result()}. {pool.account()}"

    with workspace() as folder, cluster(ray, folder):
        return asyncio.run(try_pool())
