"""Timing checked candidates again, on new inputs and beside a program that never changes.

Laps that lie apart in time show the noise that back-to-back samples hide. The yardstick shows
whether the machine itself has become slower since another run.
"""

import functools
import time
from collections.abc import Sequence
from functools import partial

import torch

from tunesmith.workers.jobs import Job
from tunesmith.workers.pool import Pool
from tunesmith.workers.protocol import Candidate, Outcome, Problem, Programs
from tunesmith.workers.track import Track

_FEWEST_ROUNDS = 2
_MOST_ROUNDS = {"cpu": 9, "cuda": 3}  # on a GPU, a sample is of up to 16 calls already
_SECONDS = 0.1  # for each program, within those bounds
_YARDSTICK_SIDE = {"cpu": 96, "cuda": 2048}


async def lap(
    pool: Pool, problem: Problem, entrants: Sequence[tuple[Candidate, bytes]], limit: float
) -> list[Outcome]:
    """Each one's `baseline_seconds` are the yardstick's. Raises TrialError."""
    async with pool.seat() as seat:
        outcomes: list[Outcome] = await seat.submit(
            Job(partial(_timed, problem, entrants), limit, "timing")
        )
    return outcomes


def _timed(problem: Problem, entrants: Sequence[tuple[Candidate, bytes]]) -> list[Outcome]:
    problem.activate()
    programs = [candidate.load(artifact) for candidate, artifact in entrants]
    track = Track(problem, _yardstick(problem.device), is_cramped=False)
    with track.final(programs) as race:
        enough = time.monotonic() + _SECONDS * len(programs)
        for rounds in range(_FEWEST_ROUNDS, _MOST_ROUNDS[problem.device] + 1):
            race.run_to(rounds)
            if time.monotonic() > enough:
                break
        return [track.outcome(race, lane, None) for lane in range(len(programs))]


@functools.cache
def _yardstick(device: str) -> Programs:
    side = _YARDSTICK_SIDE[device]
    values = torch.linspace(-1, 1, side * side, dtype=torch.float32, device=device).view(side, side)
    product = torch.empty_like(values)

    def program(_: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [torch.mm(values, values, out=product).sin_()]

    return Programs(program, program)
