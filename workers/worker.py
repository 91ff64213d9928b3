"""The coordinator's handle on one Ray actor."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import cloudpickle

from tunesmith.workers.errors import ClusterError, TrialError, describe
from tunesmith.workers.sandbox import Report, Sandbox

Activity = Literal["building", "setting up", "loading", "checking", "timing", "surveying"]
ACTIVITIES: tuple[Activity, ...] = get_args(Activity)

# Compiled modules cannot be unloaded, so processes are retired. A device's runs many brief calls.
_CALLS_PER_BUILDER, _CALLS_PER_DEVICE = 400, 800
# A GPU's takes seconds to replace, so after those calls it stays until it has grown by this much.
_GROWTH_BYTES = 2 << 30


class Call(NamedTuple):
    activity: Activity
    limit: float
    function: Callable[[], Any]


class Split(NamedTuple):
    """An answer from a call that spent some of its seconds on other activities than its own."""

    answer: Any
    seconds: Mapping[Activity, float]


class Reply(NamedTuple):
    answer: Any  # a TrialError if it failed
    seconds: float
    is_fatal: bool  # to the trial process


class Worker:
    """Calls functions in an actor's trial process, and knows when that process was replaced."""

    def __init__(
        self,
        resources: Mapping[str, float],
        device: str,
        preload: Sequence[str],
        path: Sequence[str],
    ) -> None:
        import ray

        actor_class: Any = ray.remote(Sandbox)
        self._start = partial(actor_class.options(**resources).remote, device, preload, path)
        self._actor = self._start()
        self._is_stopped = False
        self._has_gpu = bool(resources.get("num_gpus"))
        self._most_calls = _CALLS_PER_DEVICE if "num_gpus" in resources else _CALLS_PER_BUILDER
        self._bytes = self._bytes_when_young = 0
        self.generation = 0  # of the trial process; what it held is gone when this changes
        self.calls = 0  # made to the present trial process
        self.forks_warm = False  # a new trial process has its compilers imported
        self.spent: defaultdict[Activity, float] = defaultdict(float)

    async def call(
        self, activity: Activity, limit: float, function: Callable[..., Any], *args: object
    ) -> Any:
        """`function(*args)` in the trial process. Raises TrialError if it does not return."""
        (reply,) = await self.call_each([Call(activity, limit, partial(function, *args))])
        if isinstance(reply.answer, TrialError):
            raise reply.answer
        return reply.answer

    async def call_each(self, calls: Sequence[Call]) -> list[Reply]:
        """In order, and as one call to the actor. The replies end at the first that is fatal."""
        report = await self._send([(cloudpickle.dumps(c.function), c.limit) for c in calls])
        self.calls += len(calls)
        self.forks_warm, self._bytes = report.forks_warm, report.resident_bytes
        if self.calls < self._most_calls:
            self._bytes_when_young = self._bytes
        replies: list[Reply] = []
        for call, (status, data, seconds) in zip(calls, report.replies, strict=False):
            self.spent[call.activity] += seconds
            if isinstance(data, str):
                self._forget()
                return [*replies, Reply(TrialError(status, data), seconds, is_fatal=True)]
            if isinstance(answer := pickle.loads(data), Split):
                for activity, part in answer.seconds.items():
                    self.spent[activity] += part
                    self.spent[call.activity] -= part
                answer = answer.answer
            replies.append(Reply(answer, seconds, is_fatal=False))
        return replies

    def retire_if_old(self) -> None:
        has_grown = self._bytes - self._bytes_when_young > _GROWTH_BYTES
        if self.calls >= self._most_calls and (has_grown or not self._has_gpu):
            self.retire()

    def retire(self) -> None:
        self._actor.replace_process.remote()
        self._forget()

    def stop(self) -> None:
        import ray

        self._is_stopped = True
        ray.kill(self._actor)

    async def _send(self, calls: list[tuple[bytes, float]]) -> Report:
        import ray

        try:
            report: Report = await self._actor.call_each.remote(calls)
            return report
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
            if self._is_stopped:
                raise ClusterError("The workers have been stopped.") from None
            self._actor = self._start()
            return Report([("crashed", f"its Ray actor died ({type(error).__name__})", 0.0)])
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            message = str(cause) if isinstance(cause, ClusterError) else describe(cause)
            raise ClusterError(message) from None

    def _forget(self) -> None:
        self.generation += 1
        self.calls = 0
