"""The questions that stock settles by benchmarking as it compiles, and their answers.

An answer is noted where a recording is under way, and given at once where one is pinned.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any
from unittest import mock

from tunesmith.digest import digest
from tunesmith.lookup.warning import warn_once
from tunesmith.space.variant import MEASURED, Value, Variant

KEY_PREFIX = f"{MEASURED}/"
PADDING, SPLIT, ALGORITHM, FUSION = "padding", "split", "algorithm", "fusion"
ANSWERS: Mapping[str, Mapping[str, type]] = {
    PADDING: {"pad": bool},
    SPLIT: {"rows": int},
    ALGORITHM: {"choice": str},
    FUSION: {"choice": str, "deferred": bool},  # no choice: left unfused
}

pinned: ContextVar[Mapping[str, Variant]] = ContextVar("pinned", default=MappingProxyType({}))
noted: ContextVar[dict[str, Variant] | None] = ContextVar("noted", default=None)


def key_of(describe: Callable[..., Any], *args: Any) -> str | None:
    """None if nobody is listening, or if the question cannot be told from others."""
    if not pinned.get() and noted.get() is None:
        return None
    try:
        description = describe(*args)
        return None if description is None else KEY_PREFIX + digest(description)
    except Exception as error:
        warn_once(f"A choice that Inductor measures cannot be pinned: {error}.")
        return None


def answer_to(key: str | None, kind: str) -> dict[str, Value] | None:
    variant = pinned.get().get(key or "")
    return variant.params if variant and variant.name == kind else None


def note(key: str | None, kind: str, **answer: Value) -> None:
    if key and (answers := noted.get()) is not None:
        answers[key] = Variant.of(kind, answer)


def describe_loop(node: Any) -> Any:
    """What one of the scheduler's nodes computes, without the names of what it reads."""
    from torch._inductor.virtualized import V

    sizes = V.graph.sizevars.optimization_hints([*node.node.get_size(), *node.group[1]])
    return [dict(node._body.op_counts), list(sizes), str(node.node.get_dtype())]


class WouldBenchmark(BaseException):
    """Not an Exception, which Inductor would take for a choice that failed."""


@contextmanager
def forbidding_benchmarks() -> Iterator[None]:
    """Inductor's, and those of `triton.autotune`."""
    from torch._inductor.runtime.benchmarking import benchmarker
    from torch.utils._triton import has_triton_package

    with ExitStack() as patches:
        patches.enter_context(
            mock.patch.object(benchmarker, "benchmark_gpu", side_effect=WouldBenchmark)
        )
        if has_triton_package():
            patches.enter_context(
                mock.patch("triton.runtime.Autotuner._bench", side_effect=WouldBenchmark)
            )
        yield
