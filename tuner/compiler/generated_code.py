"""Telling whether two compiles of a graph generated the same program."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

from torch._dynamo.utils import counters
from torch._inductor.graph import GraphLowering

from tunesmith.digest import digest

_COMMENT = re.compile(r"^\s*# .*\n", re.MULTILINE)  # a preprocessor's lines have no space
_ORIGINS = re.compile(r"\b((?:cpp|triton_[a-z]+)_fused)\w*?(_\d+)\b")  # in a kernel's name
_CONSTANT = re.compile(r"^\w+ = None +#", re.MULTILINE)  # its values are not in the code
_IMPORTS_AND_ALIASES = re.compile(r"^(from |import |\w+ = torch\.[\w.]+$).*\n", re.MULTILINE)
_MOST_LISTED = 100_000  # characters


@dataclass
class GeneratedCode:
    modules: list[str] = field(default_factory=list)
    from_cache: bool = False

    @property
    def listing(self) -> str:
        """Kernels and their calls. Comments go, as they hold paths."""
        bodies = (
            re.split(r"^def (?:get_args|benchmark_)", code, flags=re.M)[0] for code in self.modules
        )
        text = _IMPORTS_AND_ALIASES.sub("", _COMMENT.sub("", "\n".join(bodies)))
        return re.sub(r"\n{3,}", "\n\n", text).strip()[:_MOST_LISTED]

    def digest(self, expected_modules: int) -> str | None:
        """Free of comments and of kernels' names. None if the code is not the whole program."""
        if len(self.modules) != expected_modules or any(map(_CONSTANT.search, self.modules)):
            return None
        return digest([_ORIGINS.sub(r"\1\2", _COMMENT.sub("", code)) for code in self.modules])


@contextmanager
def recording() -> Iterator[GeneratedCode]:
    """The code of each graph that is compiled inside, or found in a cache."""
    code, hits = GeneratedCode(), counters["inductor"]["fxgraph_cache_hit"]
    listener = GraphLowering.save_output_code

    def save(module: str) -> None:
        code.modules.append(module)
        if listener:
            listener(module)

    with mock.patch.object(GraphLowering, "save_output_code", save):
        yield code
    code.from_cache = counters["inductor"]["fxgraph_cache_hit"] > hits
