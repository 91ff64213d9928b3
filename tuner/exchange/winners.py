"""The confirmed winners of handwritten kernels, and where each was timed."""

from collections.abc import Mapping
from dataclasses import dataclass

from tunesmith.devices import is_accelerator
from tunesmith.handwritten.stored import decided_kernels
from tunesmith.space.variant import Value
from tunesmith.storage.database import Database
from tunesmith.target import INTERPRETED

INTERPRETER = "Triton interpreter"
INTERPRETER_NOTE = "Times under Triton's interpreter say nothing about a GPU."


@dataclass(frozen=True)
class Winner:
    kernel: str
    device: str  # a GPU's name, or INTERPRETER whatever the tensors were on
    triton: str | None
    key: Mapping[str, Value]
    dtypes: frozenset[str]
    params: Mapping[str, Value]
    is_widened: bool  # so its block sizes may not be its author's


def winners(database: Database, kernel: str | None) -> list[Winner]:
    """Those of the newest plan first. Raises TunesmithError if there are none."""
    return [
        Winner(
            stored.record.label,
            stored.target["model"] if _is_gpu(stored.target) else INTERPRETER,
            stored.target.get("triton"),
            {**entry.sizes, **stored.plan.key},
            frozenset(" ".join(stored.plan.dtypes.values()).replace("torch.", "").split()),
            entry.configs[0].params,
            entry.searched != "listed",
        )
        for stored in decided_kernels(database, kernel)
        for entry in stored.plan.entries
        if entry.configs
    ]


def _is_gpu(target: Mapping[str, str]) -> bool:
    return is_accelerator(target["device"]) and not target["model"].endswith(INTERPRETED)
