"""The coordinator's handle on one Ray actor."""

import asyncio
import pickle
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, Literal, NamedTuple, NoReturn, get_args

import cloudpickle

from tunesmith.workers.errors import (
    CANNOT_IMPORT,
    ClusterError,
    DiskFull,
    Lost,
    Status,
    TrialError,
    Unfit,
    describe,
)
from tunesmith.workers.nodes import Node
from tunesmith.workers.sandbox import Recipe, Report, Sandbox

Activity = Literal["building", "setting up", "loading", "checking", "timing", "surveying"]
ACTIVITIES: tuple[Activity, ...] = get_args(Activity)

# Compiled modules cannot be unloaded, so processes are retired. A device's runs many brief calls.
_CALLS_PER_BUILDER, _CALLS_PER_DEVICE = 400, 800
# A GPU's takes seconds to replace, so after those calls it stays until it has grown by this much.
_GROWTH_BYTES = 2 << 30
# An actor is given up after this many beats with no answer. Beats are counted, not seconds, so
# that a coordinator that was held up itself gives up on nobody.
_BEAT_SECONDS, _MOST_BEATS = 10.0, 4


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
    """Calls functions in an actor's trial process, and knows when that process was replaced.

    Once the actor has gone, each method raises Lost.
    """

    def __init__(
        self,
        node: Node,
        needs: Mapping[str, Any],
        recipe: Recipe,
        spent: defaultdict[Activity, float],
        *,
        is_builder: bool,
    ) -> None:
        self._actor = _actor_class().options(**needs, **node.placement).remote(recipe)
        self.device = recipe.device
        self._node = node
        self._ended: asyncio.Future[Lost] = asyncio.get_running_loop().create_future()
        self._watching: asyncio.Task[None] | None = None
        self._spent = spent
        self._has_gpu = bool(needs.get("num_gpus"))
        self._most_calls = _CALLS_PER_BUILDER if is_builder else _CALLS_PER_DEVICE
        self._bytes = self._bytes_when_young = 0
        self.generation = 0  # of the trial process; what it held is gone when this changes
        self.calls = 0  # made to the present trial process
        self.forks_warm = False  # a new trial process has its compilers imported

    @property
    def is_lost(self) -> bool:
        return self._ended.done()

    async def placed(self) -> str:
        """Waits for Ray to have room for it. Returns the GPUs that Ray shows it."""
        gpus: str = await self._ask(self._actor.gpus)
        self._watching = asyncio.create_task(self._watch())
        return gpus

    async def warmed_up(self) -> None:
        """Raises Unfit if its node cannot import what it needs."""
        await self._ask(self._actor.warm_up)

    async def require_alive(self) -> None:
        try:
            await self._ask(self._actor.gpus)
        except Lost as lost:
            raise Lost(str(lost)) from None

    async def until_lost(self) -> NoReturn:
        raise await asyncio.shield(self._ended)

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
        if not (self.calls or self.is_lost):  # only now has the script's been added to it
            self._actor.use_path.remote(sys.path)
        pickled = [(cloudpickle.dumps(call.function), call.limit) for call in calls]
        report: Report = await self._ask(self._actor.call_each, pickled)
        self.calls += len(calls)
        self.forks_warm, self._bytes = report.forks_warm, report.resident_bytes
        if self.calls < self._most_calls:
            self._bytes_when_young = self._bytes
        replies = [self._reply(c, *each) for c, each in zip(calls, report.replies, strict=False)]
        if any(isinstance(answer, TrialError) and answer.is_disk_full for answer, *_ in replies):
            self._end(DiskFull("its disk is full"))
            raise self._ended.result()
        return replies

    def retire_if_old(self) -> None:
        has_grown = self._bytes - self._bytes_when_young > _GROWTH_BYTES
        if self.calls >= self._most_calls and (has_grown or not self._has_gpu):
            self.retire()

    def retire(self) -> None:
        if not self.is_lost:
            self._actor.replace_process.remote()
        self._forget()

    def stop(self, why: Lost | None = None) -> None:
        self._end(why or Lost("its worker was stopped"))

    def _reply(self, call: Call, status: Status, data: bytes | str, seconds: float) -> Reply:
        self._spent[call.activity] += seconds
        if isinstance(data, str):
            self._forget()
            if data.startswith(CANNOT_IMPORT):  # no fault of the variant's, so nothing is stored
                raise ClusterError(
                    f"The node {self._node} cannot run this job: {data}. Install what your rules "
                    "import on every node, or ship it with `ray job submit --working-dir`."
                )
            return Reply(TrialError(status, data), seconds, is_fatal=True)
        if isinstance(answer := pickle.loads(data), Split):
            for activity, part in answer.seconds.items():
                self._spent[activity] += part
                self._spent[call.activity] -= part
            answer = answer.answer
        return Reply(answer, seconds, is_fatal=False)

    async def _ask(self, method: Any, *args: object) -> Any:
        import ray

        if self.is_lost:
            raise Lost(str(self._ended.result()))
        answer = asyncio.wrap_future(method.remote(*args).future())
        try:
            await asyncio.wait([answer, self._ended], return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                return answer.result()
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, Unfit):
                raise Unfit(str(error.cause)) from None
            cause = str(error.cause) if isinstance(error.cause, Lost) else describe(error.cause)
            self._end(Lost(cause, is_suspicious=True))
        except ray.exceptions.RayError as error:
            self._end(Lost(f"its Ray actor died ({type(error).__name__})", is_suspicious=True))
        finally:
            answer.cancel()
        raise self._ended.result()

    async def _watch(self) -> None:
        """A question is always open, so a death is known at once, and a hang after some beats."""

        async def beat() -> None:
            with suppress(Lost):
                await self._ask(self._actor.beat, _BEAT_SECONDS)

        while not self.is_lost:
            beating = asyncio.create_task(beat())
            for _ in range(_MOST_BEATS):
                if (await asyncio.wait([beating], timeout=_BEAT_SECONDS))[0]:
                    break
            else:
                self._end(Lost("its worker stopped answering", is_suspicious=True))

    def _end(self, why: Lost) -> None:
        import ray

        if not self.is_lost:
            self._ended.set_result(why)
            ray.kill(self._actor)

    def _forget(self) -> None:
        self.generation += 1
        self.calls = 0


@cache
def _actor_class() -> Any:
    import ray

    class TunesmithWorker(Sandbox):
        @ray.method(concurrency_group="beats")
        def beat(self, seconds: float) -> None:
            time.sleep(seconds)

    remote: Any = ray.remote
    return remote(concurrency_groups={"beats": 1})(TunesmithWorker)
