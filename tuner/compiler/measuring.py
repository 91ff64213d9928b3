"""The questions that stock settles by benchmarking as it compiles, and their answers.

An answer is noted where a recording is under way, and given at once where one is pinned.
"""

import functools
import re
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import torch

from tunesmith.compiler.scope import wrap
from tunesmith.digest import digest
from tunesmith.lookup.warning import warn_once
from tunesmith.space.variant import Value, Variant

KEY_PREFIX = "measured/"
PADDING, ALGORITHM, FUSION = "padding", "algorithm", "fusion"
ANSWERS: Mapping[str, Mapping[str, type]] = {
    PADDING: {"pad": bool},
    ALGORITHM: {"choice": str},
    FUSION: {"choice": str, "deferred": bool},  # no choice: left unfused
}
# Other kinds of choice, such as CUTLASS's, learn the size of their workspace by being run.
_PINNABLE = ("ExternKernel", "TritonTemplate", "SubgraphChoice", "CppTemplate")
_QUESTION = "tunesmith_question"  # among the annotations of each choice

pinned: ContextVar[Mapping[str, Variant]] = ContextVar("pinned", default=MappingProxyType({}))
noted: ContextVar[dict[str, Variant] | None] = ContextVar("noted", default=None)


@dataclass
class _Selection:
    key: str
    winner: Any  # among the choices, if it is pinned


@functools.cache
def intercept_measurements() -> None:
    from torch._inductor.fx_passes import pad_mm
    from torch._inductor.scheduler import Scheduler
    from torch._inductor.select_algorithm import AlgorithmSelectorCache

    wrap(pad_mm, "_should_pad", _pad)
    wrap(AlgorithmSelectorCache, "__call__", _select)
    wrap(AlgorithmSelectorCache, "do_autotuning", _time_choices)
    wrap(Scheduler, "speedup_by_fusion", _fuse)


def _key(describe: Callable[..., Any], *args: Any) -> str | None:
    """None if nobody is listening, or if the question cannot be told from others."""
    if not pinned.get() and noted.get() is None:
        return None
    try:
        description = describe(*args)
        return None if description is None else KEY_PREFIX + digest(description)
    except Exception as error:
        warn_once(f"A choice that Inductor measures cannot be pinned: {error}.")
        return None


def _answer(key: str | None, kind: str) -> dict[str, Value] | None:
    variant = pinned.get().get(key or "")
    return variant.params if variant and variant.name == kind else None


def _note(key: str | None, kind: str, **answer: Value) -> None:
    if key and (answers := noted.get()) is not None:
        answers[key] = Variant.of(kind, answer)


def _pad(stock: Callable[..., bool], match: Any, a: Any, b: Any, op: Any, input: Any = None) -> Any:
    key = _key(_describe_padding, match, op, (a, b, input))
    answer = _answer(key, PADDING)
    pad = bool(answer["pad"] if answer else stock(match, a, b, op, input))
    _note(key, PADDING, pad=pad)
    return pad


def _describe_padding(match: Any, op: Any, operands: tuple[Any, ...]) -> Any:
    from torch._inductor.fx_passes.pad_mm import should_exclude_padding_time

    def hint(n: Any) -> Any:
        return [n.node.hint] if isinstance(n, torch.SymInt) else n

    tensors = [tensor for tensor in operands if tensor is not None]
    layouts = [[str(t.dtype), *map(hint, (*t.shape, *t.stride()))] for t in tensors]
    is_free = [should_exclude_padding_time(match, name) for name in ("mat1", "mat2")]
    return [PADDING, str(op), layouts, is_free]


def _select(
    stock: Callable[..., Any], cache: Any, name: str, choices: Any, *args: Any, **kwargs: Any
) -> Any:
    if key := _key(_describe_selection, name, choices, args, kwargs):
        answer = _answer(key, ALGORITHM)
        selection = _Selection(key, answer and _named(answer["choice"], choices))
        for choice in choices:
            choice.annotations[_QUESTION] = selection
        if selection.winner:
            kwargs["precompilation_timeout_seconds"] = 0  # or every loser is compiled too
    return stock(cache, name, choices, *args, **kwargs)


def _describe_selection(name: str, choices: Any, args: Any, kwargs: Any) -> Any:
    from torch._inductor import config
    from torch._inductor.select_algorithm import create_inputs_key

    if len(choices) < 2 or config.pipeline_max_autotune_gemm or config.multi_kernel_hints:
        return None
    inputs = args[0] if args else kwargs["input_nodes"]
    return [ALGORITHM, name, create_inputs_key(inputs), sorted(map(_name_of, choices))]


def _name_of(choice: Any) -> str:
    """Without the count of choices made so far, in which Inductor's own name ends."""
    return f"{re.sub(r'_[0-9]+$', '', choice.name)}-{digest(choice.description)[:8]}"


def _named(name: Value, choices: Any) -> Any:
    return next((c for c in choices if _name_of(c) == name and _is_pinnable(c)), None)


def _is_pinnable(choice: Any) -> bool:
    return type(choice).__name__.removesuffix("Caller") in _PINNABLE


def _selection_of(choices: Any) -> _Selection | None:
    return choices[0].annotations.get(_QUESTION) if choices else None  # type: ignore[no-any-return]


def _time_choices(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    choices = args[6]
    selection = _selection_of(choices)
    if selection and selection.winner in choices:
        timings = {choice: 1.0 if choice is selection.winner else 2.0 for choice in choices}
    else:
        timings = stock(*args, **kwargs)
    if selection and timings and _is_pinnable(best := min(timings, key=timings.__getitem__)):
        _note(selection.key, ALGORITHM, choice=_name_of(best))
    return timings


def _fuse(stock: Callable[..., Any], scheduler: Any, first: Any, second: Any) -> Any:
    """Stock puts most verdicts off to the end of a round. So must a replay, to fuse the same."""
    from torch._inductor.scheduler import FusionResult

    template = first.get_template_node() or second.get_template_node()
    selection = _selection_of(getattr(template, "choices", None))
    if not selection or not (key := _key(_describe_fusion, selection, first, second)):
        return stock(scheduler, first, second)
    answer = _answer(key, FUSION)
    winner = answer and _named(answer["choice"], _generated(template))
    if answer and (winner or not answer["choice"]):
        finalize = functools.partial(_finalize, template, winner)
        result = FusionResult.from_callable(finalize) if answer["deferred"] else None
        result = result or FusionResult.fuse(finalize())
    else:
        if selection.winner:  # stock needs true timings to weigh this fusion
            selection.winner = None
            template._choice_timings.clear()
        result = stock(scheduler, first, second)
    if (verdict := result.callable_fn) is None:
        _note_fusion(key, template, False, result.should_fuse)
        return result
    if key not in (noted.get() or {}):  # the verdict may never be asked for
        _note_fusion(key, template, True, False)
    result.callable_fn = lambda: _note_fusion(key, template, True, verdict())
    return result


def _describe_fusion(selection: _Selection, *sides: Any) -> Any:
    from torch._inductor.virtualized import V

    def describe(node: Any) -> Any:
        if node.is_template():
            return selection.key
        sizes = V.graph.sizevars.optimization_hints(node.node.get_size())
        return [dict(node._body.op_counts), list(sizes), str(node.node.get_dtype())]

    return [FUSION, *([describe(node) for node in side.get_nodes()] for side in sides)]


def _generated(template: Any) -> list[Any]:
    from torch._inductor.ir import TritonTemplateCallerBase

    return [choice for choice in template.choices if isinstance(choice, TritonTemplateCallerBase)]


def _finalize(template: Any, winner: Any) -> bool:
    if winner:
        template.finalize_as_triton_caller(winner)
    return bool(winner)


def _note_fusion(key: str, template: Any, deferred: bool, fused: bool) -> bool:
    used = [c for c in _generated(template) if c.make_kernel_render is template.make_kernel_render]
    if used or not fused:
        _note(key, FUSION, choice=_name_of(used[0]) if fused else "", deferred=deferred)
    return fused
