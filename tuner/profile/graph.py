"""Profiling one graph: the whole step, then each region that matters, against its floor."""

import asyncio
from collections.abc import Collection
from dataclasses import replace

from tunesmith.capture.workload import CapturedGraph
from tunesmith.graph import operators
from tunesmith.graph.ir import Graph, Part
from tunesmith.graph.problem import GraphProblem
from tunesmith.graph.regions import needed_samples, stand_in
from tunesmith.graph.survey import Survey, survey
from tunesmith.profile.ceilings import ceiling
from tunesmith.profile.partition import Region, regions_of
from tunesmith.profile.roofline import demands_of
from tunesmith.profile.stock import stock_seconds
from tunesmith.report.profile import GraphProfile, SiteProfile
from tunesmith.storage.ceilings import BANDWIDTH, floor_of
from tunesmith.storage.journal import Journal
from tunesmith.workers.errors import TrialError
from tunesmith.workers.pool import Pool
from tunesmith.workers.protocol import Timing

_LEAST_SHARE = 0.01  # of the uncompiled time; each of the many smaller sites would cost a compile
_FEWEST_SITES = 8  # however small their shares
_PARTIAL = "The step leaves out what a worker cannot rebuild: {}."


async def profile_graph(captured: CapturedGraph, pool: Pool, journal: Journal) -> GraphProfile:
    blank = GraphProfile.untimed(captured)
    if captured.graph is None:
        return blank
    try:
        return await _measured(blank, captured, captured.graph, pool, journal)
    except TrialError as error:
        return replace(blank, note=f"skipped: {error.reason}")


async def _measured(
    blank: GraphProfile, captured: CapturedGraph, graph: Graph, pool: Pool, journal: Journal
) -> GraphProfile:
    target = captured.target

    async def surveyed(wanted: Collection[int] = ()) -> Survey:
        seen: Survey = await pool.inspect(survey, graph, captured.samples, wanted, target)
        return seen

    first = await surveyed()
    if first.failures:
        return await _measured(blank, captured, graph.with_opaque(first.failures), pool, journal)
    # The lesser of two times: one stray delay would make every other site look minor.
    again = (await surveyed()).seconds
    regions = regions_of(graph, {i: min(first.seconds[i], again[i]) for i in again})
    least = _LEAST_SHARE * sum(region.uncompiled_seconds for region in regions)
    major = regions[: max(_FEWEST_SITES, sum(r.uncompiled_seconds >= least for r in regions))]
    if not major:
        return replace(blank, note="It computes nothing that a worker can rebuild.")
    whole = stand_in(graph)
    parts = [whole, *(region.part for region in major)]
    seen = await surveyed({origin for part in parts for origin in needed_samples(part).values()})

    demands = [demands_of(region.part.graph, target) for region in major]
    names = sorted({name for demand in demands for name in demand})
    ceilings = {name: await ceiling(name, target, pool, journal) for name in names}

    async def timed(part: Part, timing: Timing) -> float | str:
        problem = GraphProblem(part.graph, target, captured.options, seen.samples_for(part), timing)
        try:
            return await stock_seconds(pool, problem)
        except TrialError as error:
            return f"not timed: {error.reason}"

    step, *times = await asyncio.gather(
        timed(whole, captured.timing),
        *(timed(region.part, "device") for region in major),
    )
    sites = [_site(*each, ceilings) for each in zip(major, times, demands, strict=True)]
    return replace(
        blank,
        seconds=None if isinstance(step, str) else step,
        note=f"The whole step was {step}" if isinstance(step, str) else _left_out(graph),
        ceilings=ceilings,
        sites=sorted(sites, key=lambda site: -(site.gap_seconds or 0)),
        minor_sites=len(regions) - len(major),
    )


def _site(
    region: Region, seconds: float | str, demands: dict[str, int], ceilings: dict[str, float]
) -> SiteProfile:
    floor, bound = floor_of(demands, ceilings)
    return SiteProfile(
        site=region.site.label,
        neighbours=region.neighbours,
        occurrences=region.occurrences,
        bytes=demands[BANDWIDTH],
        flops=sum(demands.values()) - demands[BANDWIDTH],
        floor_seconds=floor,
        bound=bound,
        seconds=None if isinstance(seconds, str) else seconds,
        note=seconds if isinstance(seconds, str) else None,
    )


def _left_out(graph: Graph) -> str | None:
    nodes = (graph.nodes[index] for index in sorted(graph.live))
    names = dict.fromkeys(operators.short_name(node.op) for node in nodes if node.opaque)
    return _PARTIAL.format(", ".join(names)) if names else None
