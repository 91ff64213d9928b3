"""Calling the reference that a kernel's author gave."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tunesmith.annotations import readable
from tunesmith.handwritten.recipe import Recipe
from tunesmith.workers.errors import TrialError, describe


def expected_by_view(
    recipe: Recipe, buffers: Sequence[Tensor], written: Sequence[int], *, exact: bool
) -> dict[int, Tensor]:
    """What each view that it speaks of should hold. A launch changes the `written` ones."""
    tensors = [_copy(tensor, exact) for tensor in recipe.tensors(buffers)]
    try:
        with torch.no_grad():
            answer = _call(recipe, tensors, written)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        if exact:  # it may mix its arguments with types of its own
            return expected_by_view(recipe, buffers, written, exact=False)
        raise _unusable(f"raises {describe(error)}") from None
    if answer is None:
        return {place: tensors[place] for place in written}
    answers = _by_view(recipe, answer, written)
    return {place: _fitted(recipe, place, answers[place]) for place in sorted(answers)}


def _copy(tensor: Tensor, exact: bool) -> Tensor:
    dtype = torch.float64 if exact and tensor.is_floating_point() else tensor.dtype
    return tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)


def _call(recipe: Recipe, tensors: Sequence[Tensor], written: Sequence[int]) -> Any:
    """By name if it can be; or else by position, with the tensors that are only read or all."""
    function, names = recipe.call.reference, recipe.kernel.arg_names
    assert function
    args, kwargs = recipe.call.holding(tensors)
    given = dict(zip(names, args, strict=False), **kwargs)
    named = {name: given[name] for name in names if name in given}
    only_read = [tensor for place, tensor in enumerate(tensors) if place not in written]
    if inspect.isbuiltin(function):  # such as torch.matmul, which has no signature
        return function(*only_read)
    parameters = inspect.signature(readable(function)).parameters.values()
    kinds = {each.kind for each in parameters}
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        return function(*named.values())
    plain = [each for each in parameters if each.kind != each.VAR_KEYWORD]
    required = [each.name for each in plain if each.default is each.empty]
    stems = {_stem(name): name for name in reversed(named)}
    sources = {name: stems.get(_stem(name)) for name in required}
    sources |= {each.name: each.name for each in plain if each.name in named}
    if not all(map(sources.get, required)):
        is_for_inputs = len(required) == len(only_read)
        return function(*(only_read if is_for_inputs else [*named.values()][: len(plain)]))
    by_name = {name: named[source] for name, source in sources.items() if source}
    return function(**(named if inspect.Parameter.VAR_KEYWORD in kinds else {}) | by_name)


def _stem(name: str) -> str:
    return name.lower().removesuffix("_ptr")


def _by_view(recipe: Recipe, answer: Any, written: Sequence[int]) -> dict[int, Any]:
    places = {view.argument: place for place, view in enumerate(recipe.views)}
    if isinstance(answer, Mapping):
        if unknown := [name for name in answer if name not in places]:
            raise _unusable(f"returns {unknown[0]!r}, which is not a tensor argument")
        return {places[name]: value for name, value in answer.items()}
    answers = answer if isinstance(answer, tuple | list) else [answer]
    distinct = {(view.buffer, view.offset, view.spec): None for view in _views(recipe, written)}
    if len(answers) == len(distinct) == 1:
        return dict.fromkeys(written, answers[0])
    if len(answers) != len(written):
        names = ", ".join(view.argument for view in _views(recipe, written))
        raise _unusable(f"returns {len(answers)} values, and the kernel writes to: {names}")
    return dict(zip(written, answers, strict=True))


def _views(recipe: Recipe, places: Sequence[int]) -> list[Any]:
    return [recipe.views[place] for place in places]


def _fitted(recipe: Recipe, place: int, value: Any) -> Tensor:
    view = recipe.views[place]
    if not isinstance(value, Tensor) or value.numel() != view.spec.numel:
        given = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
        raise _unusable(f"gives {given} for {view.argument}, which is {list(view.spec.size)}")
    return value.reshape(view.spec.size).to(recipe.target.device)


def _unusable(what: str) -> TrialError:
    return TrialError(
        "inconclusive",
        f"its reference {what}. It should take the kernel's arguments by name, and return a "
        "dict of those that the kernel writes",
    )
