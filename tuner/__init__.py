"""Tune a torch.compile program once; every later compile looks the answer up."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunesmith.api import disable, enable, tune
    from tunesmith.bench.suite import benchmark
    from tunesmith.contract.suite import check_rule
    from tunesmith.errors import TunesmithError
    from tunesmith.handwritten.decorator import autotune
    from tunesmith.report.result import Result
    from tunesmith.rules.registry import rule

__all__ = [
    "Result",
    "TunesmithError",
    "autotune",
    "benchmark",
    "check_rule",
    "disable",
    "enable",
    "rule",
    "tune",
]

# Loaded on first use: this package is imported at the start of every script that it runs.
_HOMES = {
    "Result": "report.result",
    "TunesmithError": "errors",
    "autotune": "handwritten.decorator",
    "benchmark": "bench.suite",
    "check_rule": "contract.suite",
    "disable": "api",
    "enable": "api",
    "rule": "rules.registry",
    "tune": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tunesmith' has no attribute '{name}'")
    return getattr(import_module(f"tunesmith.{_HOMES[name]}"), name)
