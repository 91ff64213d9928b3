"""Timing checked candidates again, on new inputs and beside a program that never changes.

Laps that lie apart in time show the noise that back-to-back samples hide. The yardstick shows
whether the machine itself has become slower since another run.
"""

import ctypes
import functools
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from tunesmith.devices import device_type, is_accelerator
from tunesmith.workers import timers
from tunesmith.workers.jobs import Job
from tunesmith.workers.pool import Pool
from tunesmith.workers.protocol import Candidate, Outcome, Problem, Programs
from tunesmith.workers.race import Race
from tunesmith.workers.track import Track

_FEWEST_ROUNDS = 2
_MOST_HOST_ROUNDS, _MOST_ACCELERATOR_ROUNDS = 9, 3
_SECONDS = 0.1  # for each program, within those bounds
_HOST_SIDE, _ACCELERATOR_SIDE = 96, 2048  # of the yardstick's matrices
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_libc = ctypes.CDLL(None)


def warm_up(device: str) -> None:
    """glibc hands freed pages back by thresholds that move, so equal code can time 3x apart."""
    _libc.mallopt(_M_MMAP_MAX, 0)
    _libc.mallopt(_M_TRIM_THRESHOLD, -1)


async def lap(
    pool: Pool,
    problem: Problem,
    entrants: Sequence[tuple[Candidate, bytes]],
    number: int,
    limit: float,
) -> list[Outcome]:
    """Each one's `baseline_seconds` are the yardstick's. Raises TrialError.

    On a GPU, successive laps of one `number` share a reading of it.
    """
    async with pool.seat() as seat:
        outcomes: list[Outcome] = await seat.submit(
            Job(partial(_timed, problem, entrants, number), limit, "timing")
        )
    return outcomes


def _timed(
    problem: Problem, entrants: Sequence[tuple[Candidate, bytes]], number: int
) -> list[Outcome]:
    problem.activate()
    programs = [candidate.load(artifact) for candidate, artifact in entrants]
    if is_accelerator(problem.device):
        return _on_accelerator(problem, programs, number)
    return _on_host(problem, programs)


def _on_host(problem: Problem, programs: Sequence[Programs]) -> list[Outcome]:
    # Which pages a tensor gets decides its cache conflicts. Kept for good, they would bias a run.
    _libc.malloc_trim(0)
    track = Track(problem, _yardstick(problem.device), is_cramped=False)
    with track.final(programs) as race:
        outcomes = _outcomes(track, race, len(programs), _MOST_HOST_ROUNDS)
    # Other programs share a CPU, and only ever slow a sample.
    yardstick = min(race.samples[-1])
    return [replace(o, seconds=min(o.samples), baseline_seconds=yardstick) for o in outcomes]


def _on_accelerator(problem: Problem, programs: Sequence[Programs], number: int) -> list[Outcome]:
    """A sample is of one call, since each pays for a flush and there are many laps."""
    track = Track(problem, programs[-1], is_cramped=False)
    with track.final(programs[:-1], is_brief=True) as race:
        outcomes = _outcomes(track, race, len(programs), _MOST_ACCELERATOR_ROUNDS)
    # The timer's own cost is left in, so that times can be held against `do_bench`'s.
    timer = device_type(problem.device).timers.get(problem.timing)
    floor, yardstick = timer.floor if timer else 0.0, _shared_reading(problem.device, number)
    return [
        replace(outcome, seconds=race.median(lane) + floor, baseline_seconds=yardstick)
        for lane, outcome in enumerate(outcomes)
    ]


def _outcomes(track: Track, race: Race, lanes: int, most_rounds: int) -> list[Outcome]:
    enough = time.monotonic() + _SECONDS * lanes
    for rounds in range(_FEWEST_ROUNDS, most_rounds + 1):
        race.run_to(rounds)
        if time.monotonic() > enough:
            break
    return [track.outcome(race, lane, None) for lane in range(lanes)]


@functools.lru_cache(maxsize=1)
def _shared_reading(device: str, number: int) -> float:
    return timers.sampler(partial(_yardstick(device).timed, ()), device, "device")()


@functools.cache
def _yardstick(device: str) -> Programs:
    side = _ACCELERATOR_SIDE if is_accelerator(device) else _HOST_SIDE
    values = torch.linspace(-1, 1, side * side, dtype=torch.float32, device=device).view(side, side)
    product = torch.empty_like(values)

    def program(_: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [torch.mm(values, values, out=product).sin_()]

    return Programs(program, program)
