"""One captured launch of a handwritten kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tunesmith.handwritten.site import Site
from tunesmith.space.ranges import Sizes
from tunesmith.space.variant import Variant

if TYPE_CHECKING:  # a job with no such kernel needs no Triton
    from tunesmith.handwritten.configs import Choices
    from tunesmith.handwritten.contents import Contents
    from tunesmith.handwritten.recipe import Recipe
    from tunesmith.storage.misses import Definition

Place = tuple[str, str, Sizes, str]  # a target's key, a plan's, and an entry's sizes and constants
Usage = dict[Place, tuple[int, bool]]  # calls, and whether its choice may be passed on


@dataclass(frozen=True)
class Specimen:
    recipe: "Recipe"
    contents: Sequence["Contents"]
    shipped_choices: bytes
    rounding: float
    has_reference: bool
    accumulated: frozenset[int]
    sizes: Mapping[str, int]  # in its key or not, so that the search can pair BLOCK_M with M


@dataclass(frozen=True)
class CapturedLaunch:
    site: Site
    extents: str
    specimen: Specimen | None = None
    skipped: str | None = None  # why it gets no decision, and what to do
    launched: Variant | None = None  # the first configuration that compiled
    calls: int = 0
    is_passed_on: bool = False  # its library may launch another kernel with its `best_config`
    definition: "Definition | None" = None  # for tuning it again without the script

    def choices(self) -> "Choices":
        """Raises TrialError if its constraints cannot be rebuilt."""
        from tunesmith.handwritten.listed import Listed
        from tunesmith.handwritten.recipe import rebuilt

        assert self.specimen
        found: Choices = rebuilt(self.specimen.shipped_choices)
        return replace(found, is_closed=self.is_passed_on) if isinstance(found, Listed) else found

    @property
    def place(self) -> Place:
        site = self.site
        return site.target.key, site.plan_key, site.point, site.constants


def used(launches: Mapping[Place, CapturedLaunch], usages: Sequence[Usage]) -> list[CapturedLaunch]:
    """With what every process of the script saw of them."""
    return [
        replace(
            captured,
            calls=sum(usage[place][0] for usage in usages if place in usage),
            is_passed_on=any(usage[place][1] for usage in usages if place in usage),
        )
        for place, captured in launches.items()
    ]
