"""Winners as Python source: lists of `triton.Config` to paste into a library."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tunesmith.exchange.winners import INTERPRETER, INTERPRETER_NOTE, Winner
from tunesmith.handwritten.configs import OPTIONS, UNSET
from tunesmith.space.variant import Value


def config_lists(winners: Sequence[Winner]) -> str:
    """One for each kernel and device. What the database holds is only ever quoted or a comment."""
    groups: dict[str, list[Winner]] = defaultdict(list)
    for winner in winners:
        name = re.sub(r"[^A-Za-z0-9_]+", "_", f"{winner.kernel} {winner.device}")
        groups[re.sub(r"^(?=\d)", "_", name.upper())].append(winner)
    lists = ("\n".join(_lines(name, group)) for name, group in sorted(groups.items()))
    return "\n\n".join(["import triton", *lists])


def _lines(name: str, winners: Sequence[Winner]) -> Iterator[str]:
    first = winners[0]
    yield _comment(f"{first.kernel} on {first.device}. If its own list has a pre_hook, add it.")
    if first.device == INTERPRETER:
        yield _comment(INTERPRETER_NOTE)
    if any(winner.is_widened for winner in winners):
        yield _comment("Block sizes outside its own list were checked at the tuned sizes only.")
    texts = {a for w in winners for a, v in w.params.items() if isinstance(v, str) and v != UNSET}
    if texts:
        yield _comment(f"Check {', '.join(sorted(texts))}: only the text of a value is stored.")
    keys: dict[str, dict[str, None]] = defaultdict(dict)
    for winner in winners:
        keys[_config(winner.params)][" ".join(f"{k}={v}" for k, v in winner.key.items())] = None
    yield f"{name} = ["
    for config, won in keys.items():
        yield f"    {config},  {_comment('; '.join(won))}".rstrip(" #")
    yield "]"


def _config(params: Mapping[str, Value]) -> str:
    given = {axis: _literal(value) for axis, value in params.items() if value != UNSET}
    options = [f"{name}={given.pop(name)}" for name in OPTIONS if name in given]
    own = ", ".join(f"{axis!r}: {value}" for axis, value in given.items())
    return f"triton.Config({', '.join(['{' + own + '}', *options])})"


def _literal(value: Value) -> str:
    """None, floats and tuples are stored as their text."""
    try:
        return repr(ast.literal_eval(value) if isinstance(value, str) else value)
    except (ValueError, SyntaxError, TypeError):
        return repr(value)


def _comment(text: str) -> str:
    return "# " + "".join(each if each.isprintable() else " " for each in text)
