"""Max-autotune's measurements: which kernel computes a site, and what is fused into it."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tunesmith.compiler.measuring import (
    ALGORITHM,
    FUSION,
    answer_to,
    describe_loop,
    key_of,
    note,
    noted,
)
from tunesmith.compiler.scope import wrap
from tunesmith.digest import digest
from tunesmith.space.variant import Value

# Other kinds of choice, such as CUTLASS's, learn the size of their workspace by being run.
_PINNABLE = ("ExternKernel", "TritonTemplate", "SubgraphChoice", "CppTemplate")
_QUESTION = "tunesmith_question"  # among the annotations of each choice


@dataclass
class _Selection:
    key: str
    winner: Any  # among the choices, if it is pinned


@functools.cache
def intercept() -> None:
    from torch._inductor.scheduler import Scheduler
    from torch._inductor.select_algorithm import AlgorithmSelectorCache

    wrap(AlgorithmSelectorCache, "__call__", _select)
    wrap(AlgorithmSelectorCache, "do_autotuning", _time_choices)
    wrap(Scheduler, "speedup_by_fusion", _fuse)


def _select(
    stock: Callable[..., Any], cache: Any, name: str, choices: Any, *args: Any, **kwargs: Any
) -> Any:
    if key := key_of(_describe_selection, name, choices, args, kwargs):
        answer = answer_to(key, ALGORITHM)
        selection = _Selection(key, answer and _named(answer["choice"], choices))
        for choice in choices:
            choice.annotations[_QUESTION] = selection
        if selection.winner:
            note(key, ALGORITHM, choice=_name_of(selection.winner))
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
    inner = getattr(choice, "_wrapped", choice)  # as a C++ template's is
    return type(inner).__name__.removesuffix("Caller") in _PINNABLE


def _selection_of(choices: Any) -> _Selection | None:
    return choices[0].annotations.get(_QUESTION) if choices else None


def _time_choices(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    choices = args[6] if len(args) > 6 else kwargs.get("choices", ())
    selection = _selection_of(choices)
    if selection and selection.winner in choices:
        timings = {choice: 1.0 if choice is selection.winner else 2.0 for choice in choices}
    else:
        timings = stock(*args, **kwargs)
    if selection and timings and _is_pinnable(best := min(timings, key=timings.__getitem__)):
        note(selection.key, ALGORITHM, choice=_name_of(best))
    return timings


def _fuse(stock: Callable[..., Any], scheduler: Any, first: Any, second: Any) -> Any:
    """Stock puts most verdicts off to the end of a round. So must a replay, to fuse the same."""
    from torch._inductor.scheduler import FusionResult

    template = first.get_template_node() or second.get_template_node()
    selection = _selection_of(getattr(template, "choices", None))
    if not selection or not (key := key_of(_describe_fusion, selection, first, second)):
        return stock(scheduler, first, second)
    answer = answer_to(key, FUSION)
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
    def describe(node: Any) -> Any:
        return selection.key if node.is_template() else describe_loop(node)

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
        note(key, FUSION, choice=_name_of(used[0]) if fused else "", deferred=deferred)
    return fused
