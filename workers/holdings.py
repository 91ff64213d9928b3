"""What a device's trial process holds already, so that nothing is sent to it twice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tunesmith.workers import station
from tunesmith.workers.jobs import UNSCALED_LIMIT, Job, Tenant
from tunesmith.workers.worker import Activity

# A binary is screened on all of its shapes within seconds, so a few hundred are plenty.
_ARTIFACT_BYTES, _MOST_ARTIFACTS = 64 << 20, 1024


@dataclass(frozen=True)
class Step:
    """One call in the trial process, under its own limit."""

    call: Callable[[], Any]
    limit: float
    activity: Activity
    jobs: Sequence[Job]  # that fail if it does
    finish: Callable[[Any, float], None] = lambda answer, seconds: None

    @classmethod
    def of(cls, job: Job) -> "Step":
        return cls(job.call, job.limit, job.activity, [job], lambda answer, _: job.settle(answer))


class Holdings:
    def __init__(self, generation: int) -> None:
        self.generation = generation  # of the process
        self._benches: dict[int, bool] = {}  # whether each is cramped, by its tenant's number
        self._evicted: set[int] = set()
        self._artifacts: dict[bytes, int] = {}  # each with the number that it goes by
        self._artifact_bytes = 0

    def evict(self, tenant: Tenant) -> None:
        self._evicted.add(tenant.number)

    def preparations(self, jobs: Sequence[Job], *, tidy: bool) -> list[Step]:
        """The steps to take before `jobs`. With `tidy`, what they do not need may be dropped."""
        tenants: dict[Tenant, list[Job]] = {}
        for job in jobs:
            if job.tenant:
                tenants.setdefault(job.tenant, []).append(job)
        steps = [self._delivery(jobs, tenants, tidy)]
        for tenant, own in tenants.items():
            if self._benches.get(tenant.number) != tenant.is_cramped:
                steps.append(self._setup(tenant, own))
            for job in (job for job in own if job.loads):
                loads = [(candidate, self._artifacts[data]) for candidate, data in job.loads]
                load = partial(station.load, tenant.number, loads)
                steps.append(Step(load, job.load_limit, "loading", [job]))
        return steps

    def _delivery(self, jobs: Sequence[Job], tenants: dict[Tenant, list[Job]], tidy: bool) -> Step:
        is_full = self._artifact_bytes > _ARTIFACT_BYTES or len(self._artifacts) > _MOST_ARTIFACTS
        if afresh := tidy and is_full:
            self._artifacts, self._artifact_bytes = {}, 0
        new = {}
        for _, artifact in (load for job in jobs for load in job.loads):
            if artifact not in self._artifacts:
                new[self._artifacts.setdefault(artifact, len(self._artifacts))] = artifact
                self._artifact_bytes += len(artifact)
        wanted = {
            tenant.number: {candidate.key for job in own for candidate, _ in job.loads}
            for tenant, own in (tenants.items() if tidy else ())
        }
        evicted, self._evicted = self._evicted, set()
        for number in evicted:
            self._benches.pop(number, None)
        call = partial(station.receive, new, afresh, evicted, wanted)
        return Step(call, UNSCALED_LIMIT, "loading", jobs)

    def _setup(self, tenant: Tenant, jobs: Sequence[Job]) -> Step:
        is_cramped = tenant.is_cramped

        def finish(is_large: bool, seconds: float) -> None:
            self._benches[tenant.number] = is_cramped
            tenant.setup_seconds, tenant.is_large = seconds, is_large

        call = partial(station.set_up, tenant.number, tenant.problem, tenant.artifact, is_cramped)
        return Step(call, UNSCALED_LIMIT, "setting up", jobs, finish)
