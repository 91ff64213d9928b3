"""One point of a space, as plain data."""

import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

Value = bool | int | str

MOST_DEPTH = 3  # rules within rules, as in convolution, product, padding


@dataclass(frozen=True, order=True)
class Variant:
    name: str  # of its branch: "stock", "aten", "structure", "launch", or a rule's
    settings: tuple[tuple[str, Value], ...] = ()
    version: str = ""  # of a rule's code, so that an edited rule is another variant
    inner: tuple[tuple[str, "Variant"], ...] = ()  # for sites that the rule emits, by key

    @classmethod
    def of(cls, name: str, params: Mapping[str, Value], version: str = "") -> "Variant":
        return cls(name, tuple(sorted(params.items())), version)

    @classmethod
    def from_json(cls, data: Any, depth: int = MOST_DEPTH) -> "Variant":
        """Raises ValueError for anything that `to_json` does not write."""
        match data:
            case {"name": str(name), "params": dict(params), "version": str(version)} if (
                depth
                and all(isinstance(value, Value) for value in params.values())
                and isinstance(inner := data.get("inner", {}), dict)
            ):
                variant = cls.of(name, params, version)
                for site, within in inner.items():
                    variant = variant.with_inner(site, cls.from_json(within, depth - 1))
                return variant
        raise ValueError(f"{reprlib.repr(data)} is not a variant")

    @property
    def params(self) -> dict[str, Value]:
        return dict(self.settings)

    @property
    def outer(self) -> "Variant":
        return replace(self, inner=())

    def with_inner(self, site: str, variant: "Variant") -> "Variant":
        return replace(self, inner=tuple(sorted({**dict(self.inner), site: variant}.items())))

    def parts(self, site: str = "") -> Iterator[tuple[str, "Variant"]]:
        """Itself at `site`, and each variant within it at its own."""
        yield site, self
        for key, within in self.inner:
            yield from within.parts(key)

    def to_json(self) -> dict[str, Any]:
        inner = {"inner": {site: within.to_json() for site, within in self.inner}}
        own = {"name": self.name, "params": self.params, "version": self.version}
        return own | inner if self.inner else own

    def __str__(self) -> str:
        settings = (f"{axis}={value}" for axis, value in self.settings if value != STOCK.name)
        return " ".join([self.name, *settings, *(f"({within})" for _, within in self.inner)])


STOCK = Variant("stock")
ATEN = Variant("aten")
STRUCTURE = "structure"
LAUNCH = "launch"
CONFIG = "config"  # of a handwritten kernel
PINNED = "pinned"  # the launch that stock settled on
# How the keys begin: of a kernel, and of anything else that stock chose by benchmarking.
KERNEL, MEASURED = "kernel", "measured"


def name_of(stored: Any) -> str:
    try:
        return str(Variant.from_json(stored))
    except ValueError:
        return "(malformed)"


def is_pin(site: str, name: object) -> bool:
    """Is the variant of this name stock's own choice, kept only so that nothing is timed again?"""
    kind = site.partition("/")[0]
    return kind == MEASURED or (kind, name) == (KERNEL, PINNED)
