"""The decomposition layer: a task for each site that can be computed in more than one way."""

from dataclasses import replace
from functools import partial

from tunesmith.compiler.channels_last import FORCED, moves_to_channels_last
from tunesmith.compiler.replay import Sizing
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.subject import Subject
from tunesmith.coordinator.task import Task, Use
from tunesmith.digest import digest
from tunesmith.graph.ir import Part
from tunesmith.graph.laying_out import channels_last_strides, laid_out
from tunesmith.graph.problem import GraphCandidate, GraphProblem
from tunesmith.graph.regions import needed_samples, neighbourhood, stand_in
from tunesmith.graph.special import special_cases_for
from tunesmith.graph.survey import Survey, survey
from tunesmith.lookup.plan import Plan
from tunesmith.profile.roofline import demands_of
from tunesmith.rules.registry import Rules
from tunesmith.space.ranges import Sizes
from tunesmith.space.variant import STOCK, Variant
from tunesmith.storage.records import TaskRecord
from tunesmith.workers.errors import TrialError
from tunesmith.workers.pool import Pool
from tunesmith.workers.protocol import Timing


async def decomposition_layer(services: Services, subject: Subject) -> list[Use]:
    """A task for each site, with the neighbours of its first occurrence."""
    captured, graph, pool = subject.captured, subject.graph, services.pool
    whole = stand_in(graph)
    is_moved = moves_to_channels_last(graph, captured.options)
    strides = channels_last_strides(graph) if is_moved else {}
    regions = [
        laid_out(neighbourhood(graph, tunable.nodes[0]), strides, keep_sites=True)
        for tunable in subject.tunable
    ]
    wanted = {origin for part in (whole, *regions) for origin in needed_samples(part).values()}
    seen: Survey = await pool.inspect(survey, graph, captured.samples, wanted, captured.target)
    if seen.failures:
        subject.set_graph(graph.with_opaque(seen.failures))
        return await decomposition_layer(services, subject)

    if whole.graph.results:
        subject.problem = _problem(subject, whole, seen, captured.timing)
    distrusted = frozenset(rule.name for rule in subject.rules.values() if not rule.is_built_in)
    uses = []
    for tunable, region in zip(subject.tunable, regions, strict=True):
        site, alone = tunable.site, _problem(subject, region, seen, "device")
        # Alone, a convolution might get another layout than it does among the others.
        options = captured.options | (FORCED if is_moved and "convolution" in site.op else {})
        alone = replace(alone, options=options, special_cases=special_cases_for(region.graph))
        key = digest(site.key, region.graph.key, options)
        definition = {"site": site.key, **region.graph.to_json()}
        demands = demands_of(region.graph, captured.target)
        task = Task(
            TaskRecord(key, "site", site.label, definition, site.family, site.sizes, demands),
            captured.target,
            tunable.space,
            alone,
            partial(_site_candidate, alone, site.key, subject.rules),
            distrusted,
        )
        seconds = sum(seen.seconds[index] for index in tunable.nodes)
        uses.append(Use(site.key, len(tunable.nodes), seconds, task))
    return subject.worth_tuning(uses, sum(seen.seconds.values()))


def _problem(subject: Subject, part: Part, seen: Survey, timing: Timing) -> GraphProblem:
    captured, sizing = subject.captured, Sizing()
    samples = seen.samples_for(part)
    if captured.seen and subject.span:
        hints, weights = subject.span.hints, captured.seen.weights
        sizing = Sizing(hints, {(*at, *hints[len(at) :]): work for at, work in weights.items()})
    return GraphProblem(part.graph, captured.target, captured.options, samples, timing, (), sizing)


async def whole_problem_at(pool: Pool, subject: Subject, sizes: Sizes) -> GraphProblem:
    """A dynamic graph at one of its examples, with the code that it has at its typical sizes."""
    captured = subject.captured
    assert captured.seen and subject.problem
    example = captured.seen.examples[sizes]
    graph, samples = subject.graph.at(example.point), {**captured.samples, **example.samples}
    whole = stand_in(graph)
    wanted = set(needed_samples(whole).values())
    seen: Survey = await pool.inspect(survey, graph, samples, wanted, captured.target)
    if seen.failures:
        raise TrialError("failed", next(iter(seen.failures.values())))
    return _problem(subject, whole, seen, subject.problem.timing)


def _site_candidate(
    problem: GraphProblem, site_key: str, rules: Rules, variant: Variant
) -> GraphCandidate:
    return problem.candidate(Plan({} if variant == STOCK else {site_key: variant}), rules)
