"""The structure layer: a task for each group of kernels, each structure with its own launches."""

import asyncio
from dataclasses import replace
from functools import partial

from tunesmith.codegen.groups import Group, find_groups
from tunesmith.codegen.harvest import HarvestedKernel, Marked, harvest
from tunesmith.codegen.structure import EVERY_KERNEL, structure_branch
from tunesmith.compiler.options import generates_triton
from tunesmith.coordinator.decide import decide, was_cut_short
from tunesmith.coordinator.launches import launch_task
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.stake import Stake
from tunesmith.coordinator.subject import Subject
from tunesmith.coordinator.task import Task, Use
from tunesmith.devices import device_type
from tunesmith.digest import digest
from tunesmith.graph.problem import GraphCandidate, GraphProblem
from tunesmith.lookup.plan import Plan
from tunesmith.search.completing import Completed
from tunesmith.space.space import Space
from tunesmith.space.variant import STOCK, STRUCTURE, Variant
from tunesmith.storage.records import TaskRecord
from tunesmith.workers.contest import Contest

_LEAST_SHARE = 0.05  # of a structure's time; a smaller kernel keeps stock's launch for now
_TURN_SHARE = 0.2  # of the layer's remaining search time, for one kernel's launches
_TOLERANCE = 6.0  # most structures lose, and each has its own kernels


async def structure_layer(services: Services, subject: Subject) -> list[Use]:
    """For the groups that stock makes of the graph under its confirmed decompositions."""
    if (whole := subject.problem) is None:
        return []
    candidate = whole.candidate(subject.plan.without(STRUCTURE), subject.rules)
    groups: list[Group] = await services.pool.inspect(find_groups, whole, candidate)
    uses = [Use(group.site_key, group.occurrences, group.seconds, _task(group)) for group in groups]
    total = groups[0].graph_seconds if groups else 0.0
    # A structure rarely saves more than half, and what it saves must show in the whole graph.
    return subject.worth_tuning(uses, total, device_type(whole.device).least_gain)


def _task(group: Group) -> Task:
    problem, branch = group.problem, structure_branch(group.offers)
    key = digest(STRUCTURE, problem.graph.key, problem.options)
    has_launches = generates_triton(problem.device, problem.options)
    return Task(
        TaskRecord(key, STRUCTURE, group.label, problem.graph.to_json()),
        problem.target,
        Space((branch,)),
        problem,
        partial(_candidate, problem),
        stock=Variant.of(STRUCTURE, branch.start),
        complete=_Launching(problem).complete if has_launches else None,
    )


def _candidate(problem: GraphProblem, variant: Variant) -> GraphCandidate:
    is_stock = not variant.inner and set(variant.params.values()) <= {STOCK.name}
    return problem.candidate(Plan({} if is_stock else {EVERY_KERNEL: variant}), {})


class _Launching:
    """Tunes the launches of a structure's kernels, as stock's say little of what it can reach."""

    def __init__(self, problem: GraphProblem) -> None:
        self._problem = problem
        self._one_at_a_time = asyncio.Lock()  # each holds a kernel's inputs on the device
        self._by_kernels: dict[frozenset[str], Completed] = {}

    async def complete(
        self, structure: Variant, seated: Contest, services: Services, stake: Stake
    ) -> Completed:
        marked = Marked.of(_candidate(self._problem, structure))
        kernels: list[HarvestedKernel] = await seated.examine(marked, harvest)
        sources = frozenset(kernel.problem.call.source.key for kernel in kernels)
        async with self._one_at_a_time:
            known = self._by_kernels.get(sources)  # many choices turn out to change nothing
            # What was cut short is taken up again when its own structure is next asked for.
            is_own = known and (known.variant or structure).outer == structure
            if known is None or (known.is_provisional and is_own):
                known = await _with_launches(structure, kernels, seated, services, stake)
            self._by_kernels[sources] = known
        return known


async def _with_launches(
    structure: Variant,
    kernels: list[HarvestedKernel],
    seated: Contest,
    services: Services,
    stake: Stake,
) -> Completed:
    """Launches go by shape. Of kernels that share one, the costliest decides."""
    total = sum(kernel.seconds for kernel in kernels)
    is_provisional = False
    for kernel in sorted(kernels, key=lambda kernel: kernel.seconds):
        if kernel.seconds >= _LEAST_SHARE * total and (task := launch_task(kernel)):
            task = replace(task, tolerance=_TOLERANCE, is_rough=True)
            turn, part = services.for_turn(_TURN_SHARE), stake.part(kernel.seconds / total)
            decision = await decide(task, turn, part, beside=seated)
            if decision is None and not services.clock.search_seconds_left:
                return Completed(None, is_provisional=True)
            is_provisional |= was_cut_short(decision)
            if decision and (launch := Variant.from_json(decision.variant)) != STOCK:
                structure = structure.with_inner(kernel.problem.call.source.shape_key, launch)
    return Completed(structure, is_provisional)
