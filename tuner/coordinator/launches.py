"""The launch layer: a task for each Triton kernel, and a pin for whatever else stock would time."""

from functools import partial

from tunesmith.codegen.harvest import HarvestedKernel, harvest_afresh
from tunesmith.codegen.launch import is_valid, launch_branch
from tunesmith.codegen.problem import KernelCandidate
from tunesmith.codegen.source import KEY_PREFIX
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.subject import Subject
from tunesmith.coordinator.task import Task, Use
from tunesmith.lookup.plan import Plan
from tunesmith.space.space import Space
from tunesmith.space.variant import LAUNCH, PINNED, Variant
from tunesmith.storage.records import TaskRecord


async def launch_layer(services: Services, subject: Subject) -> list[Use]:
    """For the kernels that the graph has under its confirmed decompositions and structures."""
    if subject.problem is None:
        return []
    candidate = subject.problem.candidate(subject.plan, subject.rules)
    kernels, subject.pins = await services.pool.inspect(harvest_afresh, subject.problem, candidate)
    sources = {kernel.problem.call.source.key for kernel in kernels}
    choices = subject.plan.choices
    gone = {key for key in choices if key.startswith(KEY_PREFIX) and key not in sources}
    subject.plan = Plan({key: variant for key, variant in choices.items() if key not in gone})
    uses = []
    for kernel in kernels:
        source, pin = kernel.problem.call.source, Variant.of(PINNED, kernel.launch)
        if source.key not in choices and is_valid(source, pin):
            subject.pins[source.key] = pin
        if task := launch_task(kernel):
            present = Variant.of(LAUNCH, kernel.launch)
            uses.append(Use(source.key, kernel.launches, kernel.seconds, task, present))
    return subject.worth_tuning(uses, sum(kernel.seconds for kernel in kernels))


def launch_task(kernel: HarvestedKernel) -> Task | None:
    call = kernel.problem.call
    space = Space((launch_branch(call.source, kernel.launch),))
    # A split scan's workspace is cleared between launches, by code outside the kernel.
    if call.source.is_split_scan or not space:
        return None
    source, definition = call.source, {"source": call.source.text}
    sizes = source.size_hints
    record = TaskRecord(source.key, "kernel", kernel.name, definition, source.family, sizes)
    return Task(record, call.target, space, kernel.problem, partial(KernelCandidate, call))
