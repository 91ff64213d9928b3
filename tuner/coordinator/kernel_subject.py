"""One captured launch of a handwritten kernel while it is tuned, and its task."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from tunesmith.capture.workload import Workload
from tunesmith.coordinator.made_up import is_made_up
from tunesmith.coordinator.task import Task
from tunesmith.digest import digest
from tunesmith.handwritten import stored
from tunesmith.handwritten.candidate import ConfigCandidate
from tunesmith.handwritten.captured import CapturedLaunch, Specimen
from tunesmith.handwritten.plan import KERNEL, Entry, KernelPlan
from tunesmith.handwritten.problem import LaunchProblem
from tunesmith.handwritten.starts import starts_for
from tunesmith.space.ranges import SizeRange
from tunesmith.space.space import Branch, Space
from tunesmith.space.variant import CONFIG, STOCK, Value, Variant
from tunesmith.storage.database import Database
from tunesmith.storage.records import TaskRecord
from tunesmith.workers.errors import TrialError

# Other warps and stages seldom gain much, and each costs a compile that stock would not make.
_NEAR_LIST_TOLERANCE = 8.0
_MOST_STARTS = 4  # imported configurations that one task tries
# For a task's first weight only.
_LAUNCH_SECONDS, _BYTES_PER_SECOND = 5e-6, 1e12


@dataclass(frozen=True)
class _SpaceOfList(Space):
    """Two lists can have the same axes."""

    points: str = ""

    @property
    def key(self) -> str:
        return digest(super().key, self.points)


class KernelSubject:
    def __init__(
        self, captured: CapturedLaunch, plan: KernelPlan, database: Database, workload: Workload
    ) -> None:
        assert captured.specimen and captured.launched
        self.captured, self.site = captured, captured.site
        self.specimen: Specimen = captured.specimen
        self.choices = captured.choices()
        self._workload, self.widen = workload, workload.widen
        self.revoked = plan.revoked
        self.branch = _without(self.choices.branch(self.widen), plan.revoked)
        voters = dict.fromkeys([captured.launched, *self.choices.voters])
        self.voters = [voter for voter in voters if voter not in plan.revoked]
        self._starts = list(dict.fromkeys(islice(self._legal_starts(database), _MOST_STARTS)))
        point = self.site.point
        self.entry = Entry(
            self.site.sizes, SizeRange.at(point), self.site.constants, captured.extents
        )

    def _legal_starts(self, database: Database) -> Iterator[Variant]:
        origin = self.branch.start
        for given in starts_for(database, self.site, origin):
            if given and (start := Variant.of(CONFIG, {**origin, **given})) in self.branch:
                yield start

    @property
    def unfinished(self) -> bool:
        return self.entry.searched is None

    @property
    def seconds(self) -> float:
        moved = sum(buffer.nbytes for buffer in self.specimen.recipe.buffers)
        return self.captured.calls * (_LAUNCH_SECONDS + moved / _BYTES_PER_SECOND)

    def is_tuned_in(self, plan: KernelPlan) -> bool:
        return _is_tuned(plan.at(self.site.point, self.site.constants), self._workload)

    def finish(self, note: str | None = None) -> None:
        searched = "wide" if self.widen else "listed"
        self.entry = replace(self.entry, searched=searched, note=note)  # type: ignore[arg-type]

    def task(self, baseline: Variant) -> Task:
        """Results are checked against the baseline's, so each baseline makes another task."""
        site, specimen = self.site, self.specimen
        recipe = specimen.recipe

        def candidate(variant: Variant) -> ConfigCandidate:
            config = baseline if variant == STOCK else variant
            return ConfigCandidate(recipe, config, self.choices.hook(config), variant == STOCK)

        definition = {"key": site.key, "dtypes": site.dtypes, "baseline": baseline.to_json()}
        judged_by = site.offered if specimen.has_reference else None
        launch = site.sizes, site.constants, self.captured.extents
        record = TaskRecord(
            digest(KERNEL, site.identity, definition, launch, judged_by),
            KERNEL,
            f"{site.name} {site.label}",
            definition,
            family=digest(KERNEL, site.name, sorted(self.branch.axes)),
            sizes=dict(specimen.sizes),
        )
        problem = LaunchProblem(
            recipe,
            specimen.contents,
            candidate(STOCK),
            specimen.rounding,
            specimen.has_reference,
            specimen.accumulated,
        )
        required = tuple(dict.fromkeys([*self.voters, *self._starts]))
        points = digest(site.offered, self.widen, [*map(str, required)], len(self.revoked))
        return Task(
            record,
            site.target,
            _SpaceOfList((self.branch,), points=points),
            problem,
            candidate,
            binaries=recipe.specialisation,
            required=required,
            tolerance=1 if self.widen or site.is_declared else _NEAR_LIST_TOLERANCE,
        )


def _without(branch: Branch, revoked: frozenset[Variant]) -> Branch:
    def is_legal(params: Mapping[str, Value]) -> bool:
        return branch.is_legal(params) and Variant.of(CONFIG, params) not in revoked

    if not revoked:
        return branch
    listed = branch.listed and tuple(
        p for p in branch.listed if branch.variant_at(p) not in revoked
    )
    return replace(branch, is_legal=is_legal, listed=listed)


def untuned_kernels(workload: Workload, database: Database) -> list[KernelSubject]:
    """With the tuned sizes beside them, which are confirmed again to place the boundaries."""
    launches = [each for each in workload.kernels if each.specimen and each.launched]
    plans = {each.place: stored.current_plan(database, each.site) for each in launches}
    extent = "wide" if workload.widen else "listed"
    untuned, tuned = [], []
    for captured in launches:
        entry = plans[captured.place].at(captured.site.point, captured.site.constants)
        if entry is None or not _is_tuned(entry, workload):
            untuned.append(captured)
        elif entry.configs and entry.searched == extent:
            tuned.append(captured)
    lines = set(map(_line, untuned))
    subjects = []
    for captured in [*untuned, *(each for each in tuned if _line(each) in lines)]:
        with suppress(TrialError):  # the report meets it again, and says so
            plan = plans[captured.place]
            subjects.append(KernelSubject(captured, plan, database, workload))
    return subjects


def _is_tuned(entry: Entry | None, workload: Workload) -> bool:
    if entry is None or (is_made_up(entry.note) and not workload.values_are_made_up):
        return False
    return entry.searched in ("wide" if workload.widen else "listed", "wide")


def _line(captured: CapturedLaunch) -> tuple[str, str, str]:
    """Equal for launches that differ only in their sizes."""
    target, plan, _, constants = captured.place
    return target, plan, constants
