"""Finding the range of sizes over which a dynamic graph's plan wins."""

from dataclasses import replace

from tunesmith.compiler.replay import NOT_VALID_HERE
from tunesmith.coordinator.confirm import shortfall
from tunesmith.coordinator.decompositions import whole_problem_at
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
    """Walk outwards from where the plan is known to win, until it no longer does."""
    seen, span = subject.captured.seen, subject.span
    assert seen and span
    if subject.problem is None:
        return
    won = span.won
    losers: list[Sizes] = []
    for sizes in sorted(seen.examples, key=won.gap_to):
        wider = won.including(sizes)
        if wider == won or won.gap_to(sizes) > _WIDEST_GAP or any(n in wider for n in losers):
            continue
        if services.clock.interrupted:  # a spent budget ends it only at its cutoff
            subject.unfinished = True
            return
        verdict = await _wins_at(sizes, subject, services)
        if verdict:
            won = wider
            subject.span = replace(span, won=won)
        elif verdict is not None:
            losers.append(sizes)
    subject.may_widen = False


async def _wins_at(sizes: Sizes, subject: Subject, services: Services) -> bool | None:
    """None where its code is not valid, as lookup takes stock's there."""
    captured, corrects = subject.captured, False
    try:
        problem = await whole_problem_at(services.pool, subject, sizes)
        async with contest(services.pool, problem) as seated:
            challenger = problem.candidate(subject.plan, subject.rules)
            await seated.open([challenger])
            corrects = bool(seated.baseline.fault)
            outcome = await seated.duel(challenger, problem.baseline)
    except TrialError as error:
        outcome = Outcome(error.status, error.reason)
    label = f"{captured.name} at {SizeRange.at(sizes)}"
    task = TaskRecord(f"{captured.key}{list(sizes)}", "graph", label, {"sizes": sizes})
    trial = trial_record("confirm", subject.plan.to_json(), outcome)
    services.record(services.journal.add_task(captured.target, task), trial)
    if outcome.reason == NOT_VALID_HERE:
        return False if captured.exported else None  # a package has no stock code to turn to
    subject.unfinished |= outcome.status not in ("ok", "wrong", "inconclusive")
    return outcome.status == "ok" and (corrects or not shortfall(outcome))
