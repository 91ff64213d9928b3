"""The coordinator's handle on one Ray actor."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import cloudpickle

from tunesmith.workers.errors import ClusterError, TrialError, describe
from tunesmith.workers.sandbox import Sandbox

# Compiled modules cannot be unloaded, so processes are retired. A GPU's is slow to replace.
_CALLS_PER_PROCESS, _CALLS_PER_GPU_PROCESS = 400, 2000


class Worker:
    """Calls functions in an actor's trial process, and knows when that process was replaced."""

    def __init__(
        self,
        resources: Mapping[str, float],
        preload: Sequence[str],
        environment: Mapping[str, str],
        path: Sequence[str],
    ) -> None:
        import ray

        actor_class: Any = ray.remote(Sandbox)
        self._start = partial(actor_class.options(**resources).remote, preload, environment, path)
        self._actor = self._start()
        self._most_calls = (
            _CALLS_PER_GPU_PROCESS if resources.get("num_gpus") else _CALLS_PER_PROCESS
        )
        self.generation = 0  # of the trial process; what it held is gone when this changes
        self.calls = 0  # made to the present trial process

    async def call(self, limit: float, function: Callable[..., Any], *args: object) -> Any:
        """`function(*args)` in the trial process. Raises TrialError if it does not return."""
        import ray

        pickled = cloudpickle.dumps(partial(function, *args))
        self.calls += 1
        try:
            status, answer = await self._actor.call.remote(pickled, limit)
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
            self._actor = self._start()
            status, answer = "crashed", f"its Ray actor died ({type(error).__name__})"
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            message = str(cause) if isinstance(cause, ClusterError) else describe(cause)
            raise ClusterError(message) from None
        if status == "ok":
            return pickle.loads(answer)
        self._forget()
        raise TrialError(status, answer)

    def retire_if_old(self) -> None:
        if self.calls >= self._most_calls:
            self._actor.replace_process.remote()
            self._forget()

    def stop(self) -> None:
        import ray

        ray.kill(self._actor)

    def _forget(self) -> None:
        self.generation += 1
        self.calls = 0
