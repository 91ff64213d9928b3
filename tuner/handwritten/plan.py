"""A handwritten kernel's plan: for one key and target, the configurations by size."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from tunesmith.space.ranges import SizeRange, Sizes
from tunesmith.space.variant import Value, Variant

if TYPE_CHECKING:
    from tunesmith.handwritten.configs import Choices, Scope

KERNEL = "triton"  # the one entry of such a plan's choices, and the kind of its tasks
# Where a program's sizes vary, a decision also serves this far beyond its range. Capture keeps
# a launch in every half of an octave, so that covers each size that it saw.
REACH = 1.5
_LEAST_VARIED = 3  # sizes
NOT_REACHED = "not reached: tune again to go on"


@dataclass(frozen=True)
class Entry:
    """The decision for one captured launch."""

    sizes: Mapping[str, int]
    covers: SizeRange
    constants: str
    extents: str
    task: str | None = None  # its key
    configs: tuple[Variant, ...] = ()  # confirmed, the best first; with none, stock stays
    seconds: tuple[float, ...] = ()  # of each
    stock_seconds: float | None = None  # of what stock would choose, or of the default
    searched: Literal["listed", "wide"] | None = None  # None until its search has ended
    note: str | None = None

    @property
    def point(self) -> Sizes:
        return tuple(self.sizes.values())

    def without(self, revoked: frozenset[Variant]) -> "Entry":
        kept = [at for at, config in enumerate(self.configs) if config not in revoked]
        if len(kept) == len(self.configs):
            return self
        return replace(
            self,
            configs=tuple(self.configs[at] for at in kept),
            seconds=tuple(self.seconds[at] for at in kept),
            searched=None,
            note=None if kept else "each configuration that was confirmed has been revoked",
        )

    def to_json(self) -> dict[str, Any]:
        data = {**vars(self), **asdict(self.covers), "configs": [c.to_json() for c in self.configs]}
        del data["covers"]
        return data

    @classmethod
    def from_json(cls, data: Any) -> "Entry":
        given = dict(data)
        covers = SizeRange(tuple(given.pop("low")), tuple(given.pop("high")))
        given |= {
            "configs": tuple(map(Variant.from_json, given["configs"])),
            "seconds": tuple(map(float, given["seconds"])),
            "stock_seconds": None
            if (stock := given.get("stock_seconds")) is None
            else float(stock),
        }
        entry = cls(covers=covers, **given)
        if not len(entry.point) == len(covers.low) == len(covers.high):
            raise ValueError("its range does not fit its sizes")
        if len(entry.configs) != len(entry.seconds):
            raise ValueError("its times do not fit its configurations")
        if not all(type(size) is int for size in (*entry.point, *covers.low, *covers.high)):
            raise ValueError("its sizes are not integers")
        if any(size.bit_length() > 64 for size in (*entry.point, *covers.low, *covers.high)):
            raise ValueError("its sizes have over 64 bits")
        texts = entry.constants, entry.extents, entry.task or "", entry.note or ""
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("its names are not text")
        return entry


@dataclass(frozen=True)
class KernelPlan:
    key: Mapping[str, Value]
    dtypes: Mapping[str, str]
    identity: str
    entries: tuple[Entry, ...] = ()
    revoked: frozenset[Variant] = frozenset()

    @classmethod
    def from_json(cls, choices: Any) -> "KernelPlan":
        """Raises ValueError for anything that `to_json` does not write."""
        try:
            data = choices[KERNEL]
            entries = tuple(map(Entry.from_json, data["entries"]))
            revoked = frozenset(map(Variant.from_json, data["revoked"]))
            return cls(dict(data["key"]), dict(data["dtypes"]), data["identity"], entries, revoked)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            raise ValueError("it is malformed") from None

    def to_json(self) -> dict[str, Any]:
        entries = [entry.to_json() for entry in self.entries]
        revoked = [variant.to_json() for variant in sorted(self.revoked, key=str)]
        return {KERNEL: {**vars(self), "entries": entries, "revoked": revoked}}

    def at(self, point: Sizes, constants: str) -> Entry | None:
        found = (e for e in self.entries if (e.point, e.constants) == (point, constants))
        return next(found, None)

    def with_entries(self, new: list[Entry]) -> "KernelPlan":
        places = {(entry.point, entry.constants) for entry in new}
        kept = [entry for entry in self.entries if (entry.point, entry.constants) not in places]
        entries = sorted([*kept, *new], key=lambda entry: entry.point)
        return replace(self, entries=tuple(entry.without(self.revoked) for entry in entries))

    def covering(self, point: Sizes, constants: str) -> Iterator[Entry]:
        """The entries that may serve a launch, the most fitting first."""
        if exact := self.at(point, constants):
            yield exact
            # Even if it has nothing: what was found wrong here must not come from nearby.
            if exact.configs or exact.searched:
                return
        is_varied = len({entry.point for entry in self.entries}) >= _LEAST_VARIED
        near = [e for e in self.entries if e.covers.gap_to(point) <= (REACH if is_varied else 1)]
        yield from sorted(
            near,
            key=lambda e: (
                e.constants != constants,
                e.covers.gap_to(point),
                SizeRange.at(e.point).gap_to(point),
            ),
        )


def usable(
    entries: Iterable[Entry], choices: "Choices", constants: str
) -> Iterator[tuple[Entry, Variant, "Scope"]]:
    """Their configurations that lie in a launch's own space, and were checked on its like."""
    for entry in entries:
        for variant in entry.configs:
            scope = choices.scope(variant)
            if scope == "key" or (scope and entry.constants == constants):
                yield entry, variant, scope
