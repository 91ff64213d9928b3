"""Timing stock's compiled code. Nothing is checked, so no reference is computed."""

from functools import partial

from tunesmith.graph.problem import GraphProblem
from tunesmith.workers.pool import Pool
from tunesmith.workers.race import Race
from tunesmith.workers.timers import sampler

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 15
_SECONDS = 0.3  # to spend on one program, within those bounds


async def stock_seconds(pool: Pool, problem: GraphProblem) -> float:
    """Raises TrialError if it cannot be built or run."""
    build, _ = await pool.build(problem.baseline)
    seconds: float = await pool.inspect(_timed, problem, build.artifact)
    return seconds


def _timed(problem: GraphProblem, artifact: bytes) -> float:
    problem.activate()
    call = partial(problem.baseline.load(artifact).timed, problem.inputs(0, timed=True))
    race = Race([sampler(call, problem.device, problem.timing)])
    race.run_to(_FEWEST_ROUNDS)
    race.run_to(min(_MOST_ROUNDS, int(_SECONDS / race.median(0))))
    return race.median(0)
