"""What a launch of a handwritten kernel is filed under."""

from collections.abc import Mapping
from dataclasses import dataclass

from tunesmith.digest import digest
from tunesmith.space.ranges import Sizes
from tunesmith.space.variant import Value
from tunesmith.target import Target

PLAN_PREFIX = "triton/"


@dataclass(frozen=True)
class Site:
    name: str
    target: Target
    identity: str  # of the kernel's code
    offered: str  # its author's list or space
    key: Mapping[str, Value]  # the key arguments that must match exactly
    dtypes: Mapping[str, str]
    sizes: Mapping[str, int]  # the key arguments for which a decision can cover a range
    constants: str  # a digest of the compile-time arguments that the author left out of the key
    is_declared: bool  # by `tunesmith.autotune`; then `sizes` are its buckets

    @property
    def plan_key(self) -> str:
        parts = self.identity, self.offered, self.key, self.dtypes, list(self.sizes)
        return PLAN_PREFIX + digest(*parts)

    @property
    def point(self) -> Sizes:
        return tuple(self.sizes.values())

    @property
    def miss_key(self) -> str:
        return f"{self.plan_key}{list(self.point)}"

    @property
    def label(self) -> str:
        key = [f"{name}={value}" for name, value in {**self.sizes, **self.key}.items()]
        first = next(iter(self.dtypes.values()), "").replace("torch.", "")
        return " ".join([*key, first]).strip()
