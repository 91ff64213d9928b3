"""The built-in rules as Markdown: `python -m tunesmith.report.catalogue > docs/catalogue.md`."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tunesmith.graph.operators import short_name
from tunesmith.rules.registry import Rule, registered

_HEAD = """# Rule catalogue

Generated from the registry by `python -m tunesmith.report.catalogue`. Each table is a module of
`tuner/rules/`. [Rules](rules.md) says how they are chosen and checked.
"""


def catalogue() -> str:
    modules: dict[Any, dict[str, list[Rule]]] = defaultdict(lambda: defaultdict(list))
    for rule in registered().values():
        if rule.is_built_in:
            modules[inspect.getmodule(rule.function)][rule.name].append(rule)
    lines = [_HEAD]
    for module in sorted(modules, key=lambda module: str(module.__name__)):
        lines += [f"## {module.__name__.rpartition('.')[2]}\n"]
        lines += ["| rule | operators | what it does | where | parameters |", "|---" * 5 + "|"]
        lines += [*map(_row, modules[module].values()), ""]
    return "\n".join(lines)


def _row(overloads: list[Rule]) -> str:
    rule = overloads[0]
    axes = (f"`{axis}`: {', '.join(map(str, values))}" for axis, values in rule.axes.items())
    cells = [
        f"`{rule.name}`",
        ", ".join(f"`{short_name(each.op)}`" for each in overloads),
        _summary(rule.function),
        _summary(rule.when) if rule.when else "Everywhere.",
        "; ".join(axes),
    ]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _summary(function: Callable[..., Any]) -> str:
    """The comment above it, or else its docstring. A comment leaves its fingerprint as it was."""
    text = inspect.getcomments(function) or inspect.getdoc(function)
    if not text:
        raise ValueError(f"{function.__qualname__} needs a docstring for the catalogue")
    return " ".join(line.strip("# ") for line in text.split("\n\n")[0].strip().splitlines())


if __name__ == "__main__":
    print(catalogue(), end="")
