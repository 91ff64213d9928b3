"""The last check of a configuration: many launches on fresh values, since a race shows rarely."""

import time
from collections.abc import Sequence

from torch import Tensor

from tunesmith.handwritten.candidate import ConfigCandidate, Loaded
from tunesmith.handwritten.problem import FRESH_SEED, LaunchProblem
from tunesmith.workers.compare import disagreement
from tunesmith.workers.errors import TrialError

UNLIKE_BASELINE = "on other values, its results differ"
_SEEDS = range(FRESH_SEED + 1, FRESH_SEED + 3)
# For each seed: this many launches unless they take this long, and then more while they are cheap.
_LEAST_LAUNCHES, _MOST_SECONDS = 32, 1.0
_MOST_LAUNCHES, _CHEAP_SECONDS = 256, 0.02


def objection_to_repeats(
    problem: LaunchProblem, candidate: ConfigCandidate, artifact: bytes
) -> str | None:
    """In the process that owns the device."""
    problem.activate()
    checked, loaded = candidate.load(artifact).checked, Loaded(candidate)
    try:
        for seed in _SEEDS:
            inputs = problem.inputs(seed)
            first = checked([each.clone() for each in inputs])
            if objection := _against_others(problem, inputs, first):
                return objection
            if objection := _against_itself(problem, loaded, inputs):
                return objection
    except TrialError as error:
        return error.reason
    return None


def _against_others(
    problem: LaunchProblem, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> str | None:
    if (exact := problem.reference(inputs, exact=True)) and not _how(
        problem, outputs, exact.outputs
    ):
        return None
    for _ in range(2):  # the race may be the baseline's
        expected = Loaded(problem.baseline).checked([each.clone() for each in inputs])
        if not (how := _how(problem, outputs, expected)):
            return None
    return f"{UNLIKE_BASELINE}: one {how}"


def _against_itself(problem: LaunchProblem, loaded: Loaded, inputs: Sequence[Tensor]) -> str | None:
    buffers = [each.clone() for each in inputs]
    first = [output.clone() for output in loaded.compared(buffers, loaded.run(buffers))]
    changed = loaded.written_buffers(inputs)
    started = time.monotonic()
    for count in range(2, _MOST_LAUNCHES + 1):
        for place in changed:
            buffers[place].copy_(inputs[place])
        if how := _how(problem, loaded.compared(buffers, loaded.run(buffers)), first):
            return f"it has a race: in launch {count} on the same values, a result {how}"
        limit = _MOST_SECONDS if count < _LEAST_LAUNCHES else _CHEAP_SECONDS
        if time.monotonic() - started > limit:
            break
    return None


def _how(problem: LaunchProblem, outputs: Sequence[Tensor], others: Sequence[Tensor]) -> str | None:
    return next(filter(None, map(disagreement, outputs, others, problem.allowances)), None)
