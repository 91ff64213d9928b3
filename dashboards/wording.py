"""Stored values as people read them."""

import math
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

STOCK = "stock"
NOTHING = "\N{EN DASH}"
_KINDS = {
    "site": "operator",
    "structure": "fused group",
    "kernel": "generated kernel",
    "triton": "handwritten kernel",
    "graph": "whole graph",
}


def duration(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:,.1f} h"
    if seconds >= 100:
        return f"{seconds / 60:.1f} min"
    if not seconds:
        return "0 s"
    return _scaled(seconds, {"s": 1, "ms": 1e-3, "\N{MICRO SIGN}s": 1e-6, "ns": 1e-9, "ps": 1e-12})


def size(count: float) -> str:
    return _scaled(count, {"GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1})


def _scaled(amount: float, units: Mapping[str, float]) -> str:
    fitting = (unit for unit, step in units.items() if amount >= 0.9995 * step)
    unit = next(fitting, list(units)[-1])
    return f"{number(amount / units[unit])} {unit}"


def number(amount: float) -> str:
    return f"{amount:,.0f}" if abs(amount) >= 100 else f"{amount:.3g}"


def whole(count: int) -> str:
    return f"{count:,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def times(factor: float) -> str:
    return f"{factor:.2f}\N{MULTIPLICATION SIGN}"


def share(part: float) -> str:
    return f"{part:.1%}" if 0 < part < 0.1 else f"{part:.0%}"


def moment(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M} UTC"


def commit(name: str) -> str:
    """What follows the digest says that the tree had changes."""
    return re.sub(r"^([0-9a-f]{9})[0-9a-f]+", r"\1", name)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above and below and math.isfinite(above + below) else None


def direction(stored: str) -> str:
    return "forward and backward" if stored == "backward" else stored


def kind(of_task: str) -> str:
    return _KINDS.get(of_task, of_task)


def variant(stored: Any) -> str:
    """As `tunesmith tune` prints it. A whole graph's trial has a plan in its place."""
    match stored:
        case {"name": str(name), "params": dict(params)}:
            settings = [f"{axis}={value}" for axis, value in params.items() if value != STOCK]
            return " ".join([name, *settings, *inner_variants(stored)])
        case dict():
            return f"plan of {counted(len(stored), 'choice')}" if stored else STOCK
    return "(malformed)"


def inner_variants(stored: Mapping[str, Any]) -> list[str]:
    inner = stored.get("inner")
    return [f"({variant(each)})" for each in inner.values()] if isinstance(inner, dict) else []


def device(target: Mapping[str, Any]) -> str:
    return str(target.get("model") or target.get("device") or "unknown")


def software(target: Mapping[str, Any]) -> str:
    """The versions, and the settings that most often tell two targets of one device apart."""
    threads, precision = target.get("threads"), target.get("matmul_precision", "highest")
    parts = [
        target.get("torch") and f"torch {target['torch']}",
        target.get("triton") and f"Triton {target['triton']}",
        threads and counted(threads, "thread"),
        precision != "highest" and f"{precision} matmul precision",
        target.get("deterministic") and "deterministic",
    ]
    return ", ".join(filter(None, parts))
