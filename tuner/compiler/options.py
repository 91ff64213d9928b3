"""Inductor's options, as far as they change the code that it makes."""

import json
import re
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from torch._inductor import config

CUDA_GRAPHS = "triton.cudagraphs"
_UNPORTABLE = "<object>"
# How a compile is run, cached or logged, where tools live, and back ends that we do not tune.
_IRRELEVANT = re.compile(
    r"^(trace|aot_inductor|cutlass|rocm|xpu|halide)\."
    r"|(^|[._])(cache|caches|cacheable|worker|log|logging|dir|path|cxx)($|_)"
    r"|compile_threads|compile_pool|^debug$|^verbose|^disable_progress"
)

# Set while a benchmark compiles what it will time without launch overhead.
launches_are_free: ContextVar[bool] = ContextVar("launches_are_free", default=False)


def options_in_force(patches: Mapping[str, Any]) -> dict[str, Any]:
    """All of them, since the environment moves the defaults as `mode=` and `options=` do."""
    options = {}
    for name, entry in vars(config)["_config"].items():
        unreadable = entry.alias or entry.hide or getattr(entry, "deprecated", False)
        if unreadable or _IRRELEVANT.search(name):
            continue
        value = patches[name] if name in patches else getattr(config, name)
        if _is_plain(value):
            options[name] = value
        elif value != entry.default:
            options[name] = _UNPORTABLE
    return options


def changed_in(options: Mapping[str, Any]) -> list[str]:
    """Those that do not have their default."""
    entries = vars(config)["_config"]
    return [name for name, v in options.items() if name in entries and v != entries[name].default]


def as_patches(options: Mapping[str, Any]) -> dict[str, Any]:
    """What this process must change to compile with these options."""
    return {name: value for name, value in options.items() if getattr(config, name) != value}


def _is_plain(value: Any) -> bool:
    try:
        return value is None or isinstance(value, int | str) or bool(json.dumps(value))
    except (TypeError, ValueError):
        return False


def obstacle_in(options: Mapping[str, Any]) -> str | None:
    """Why a worker cannot compile as these options do, if so."""
    if options.get("freezing"):
        return "freezing folds its weights into the code"
    if unportable := [name for name, value in options.items() if value == _UNPORTABLE]:
        return f"the Inductor option {unportable[0]} holds code that workers do not have"
    return None


def generates_triton(device: str, options: Mapping[str, Any]) -> bool:
    return options.get(f"{device}_backend") == "triton" and not options.get("cpp_wrapper")
