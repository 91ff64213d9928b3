"""Finding the range of sizes over which a dynamic graph's plan wins."""

from dataclasses import replace

from tunesmith.coordinator.confirm import shortfall
from tunesmith.coordinator.layers import whole_problem_at
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.subject import Subject
from tunesmith.coordinator.task import trial_record
from tunesmith.space.ranges import SizeRange, Sizes
from tunesmith.storage.records import TaskRecord
from tunesmith.workers.contest import contest
from tunesmith.workers.errors import TrialError
from tunesmith.workers.protocol import Outcome

_WIDEST_GAP = 4.0  # between two measured sizes; examples of a dense range lie closer than this


async def widen(subject: Subject, services: Services) -> None:
    """Walk outwards from the sizes that the plan was confirmed at, until it no longer wins."""
    seen, span = subject.captured.seen, subject.span
    assert seen and span
    if subject.problem is None:
        return
    won = span.start
    losers: list[Sizes] = []
    for sizes in sorted(seen.examples, key=won.gap_to):
        wider = won.including(sizes)
        if wider == won or won.gap_to(sizes) > _WIDEST_GAP or any(n in wider for n in losers):
            continue
        if services.clock.interrupted:
            subject.unfinished = True
            break
        verdict = await _wins_at(sizes, subject, services)
        if verdict:
            won = wider
        elif verdict is not None:
            losers.append(sizes)
    subject.span, subject.may_widen = replace(span, won=won), False


async def _wins_at(sizes: Sizes, subject: Subject, services: Services) -> bool | None:
    """None if that cannot be told, as where its code is not valid and lookup takes stock's."""
    captured = subject.captured
    try:
        problem = await whole_problem_at(services.pool, subject, sizes)
        async with contest(services.pool, problem) as seated:
            challenger = problem.candidate(subject.plan, subject.rules)
            await seated.open([challenger])
            outcome = await seated.duel(challenger, problem.baseline)
    except TrialError as error:
        outcome = Outcome(error.status, error.reason)
    label = f"{captured.name} at {SizeRange.at(sizes)}"
    task = TaskRecord(f"{captured.key}{list(sizes)}", "graph", label, {"sizes": sizes})
    trial = trial_record("confirm", subject.plan.to_json(), outcome)
    services.record(services.journal.add_task(captured.target, task), trial)
    if outcome.status == "inconclusive":
        return None
    return outcome.status == "ok" and not shortfall(outcome, trial)
