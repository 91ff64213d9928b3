"""One point of a space, as plain data."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Value = bool | int | str


@dataclass(frozen=True, order=True)
class Variant:
    name: str  # of its branch: "stock", "aten", "launch", or a rule's
    settings: tuple[tuple[str, Value], ...] = ()
    version: str = ""  # of a rule's code, so that an edited rule is another variant

    @classmethod
    def of(cls, name: str, params: Mapping[str, Value], version: str = "") -> "Variant":
        return cls(name, tuple(sorted(params.items())), version)

    @classmethod
    def from_json(cls, data: Any) -> "Variant":
        """Raises ValueError for anything that `to_json` does not write."""
        match data:
            case {"name": str(name), "params": dict(params), "version": str(version)} if all(
                isinstance(value, Value) for value in params.values()
            ):
                return cls.of(name, params, version)
        raise ValueError(f"{json.dumps(data)[:80]} is not a variant")

    @property
    def params(self) -> dict[str, Value]:
        return dict(self.settings)

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "params": self.params, "version": self.version}

    def __str__(self) -> str:
        return " ".join([self.name, *(f"{axis}={value}" for axis, value in self.settings)])


STOCK = Variant("stock")
ATEN = Variant("aten")
LAUNCH = "launch"
