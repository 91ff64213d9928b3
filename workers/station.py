"""The benches and artifacts of a device's trial process, and the calls that reach them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from tunesmith.devices import device_type
from tunesmith.workers import memory
from tunesmith.workers.bench import Bench
from tunesmith.workers.errors import TrialError
from tunesmith.workers.protocol import Candidate, Problem
from tunesmith.workers.worker import Split

_LARGE = 0.1  # of the free memory; moving less to the host would rarely make a candidate fit

_benches: dict[int, Bench] = {}
_artifacts: dict[int, bytes] = {}


def receive(
    artifacts: Mapping[int, bytes],
    afresh: bool,
    evicted: Collection[int],
    wanted: Mapping[int, Collection[str]],
) -> None:
    """Take new artifacts, drop the `evicted` benches, and unload what a bench does not want."""
    if afresh:
        _artifacts.clear()
    _artifacts.update(artifacts)
    for number in evicted:
        _benches.pop(number, None)
    for number in wanted.keys() & _benches.keys():
        _benches[number].keep_only(wanted[number])


def set_up(number: int, problem: Problem, artifact: bytes, is_cramped: bool) -> bool:
    """Whether the bench takes much of the device's memory."""
    _benches.pop(number, None)
    free = memory.free_bytes(problem.device)
    _benches[number] = Bench(problem, artifact, is_cramped=is_cramped)
    return is_cramped or memory.free_bytes(problem.device) < (1 - _LARGE) * free


def load(number: int, loads: Sequence[tuple[Candidate, int]]) -> Split:
    return use(number, Bench.load, [(candidate, _artifacts[at]) for candidate, at in loads])


def use(number: int, method: Callable[..., Any], *args: object) -> Split:
    """An error that leaves the device sound is returned, not raised, to spare the process.

    A fifth of a space may need too much shared memory, and a new process on a GPU takes seconds.
    """
    bench = _benches[number]
    checked_for = bench.checking_seconds
    try:
        answer = method(bench, *args)
    except Exception as error:
        answer = TrialError.of(error)
        if answer.is_out_of_memory or not _is_sound(bench.device):
            raise
    return Split(answer, {"checking": bench.checking_seconds - checked_for})


def _is_sound(device: str) -> bool:
    """After a fault on a GPU, every later call fails too."""
    try:
        device_type(device).synchronize()
    except RuntimeError:
        return False
    return True
