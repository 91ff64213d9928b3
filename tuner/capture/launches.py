"""Keeping one launch of a handwritten kernel, so that workers can make it again."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from tunesmith.compiler import triton_launch, triton_source
from tunesmith.compiler.triton_shipping import shipped
from tunesmith.devices import device_type
from tunesmith.digest import digest
from tunesmith.graph.keeping import TooMuchToKeep
from tunesmith.graph.spec import coarsest_epsilon
from tunesmith.handwritten.captured import CapturedLaunch, Specimen
from tunesmith.handwritten.contents import Contents
from tunesmith.handwritten.kernel import Kernel, Menu, tensors_in
from tunesmith.handwritten.layout import Slot, View, laid_out
from tunesmith.handwritten.listed import Listed
from tunesmith.handwritten.recipe import CANNOT_REBUILD, Call, Recipe
from tunesmith.handwritten.signatures import extents_digest
from tunesmith.handwritten.site import Site
from tunesmith.pending.launches import launch_definition
from tunesmith.workers.errors import describe

_BFLOAT16, _TF32 = 2.0**-7, 2.0**-10  # their epsilons; TF32 has float16's
_ADDRESSES = range(1 << 40, 1 << 48)  # where Linux and CUDA map memory


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    site: Site
    menu: Menu
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


def captured_launch(launch: Launch, *, widen: bool) -> CapturedLaunch:
    """Before it runs. Whatever goes wrong here, the program goes on."""
    kernel, site = launch.kernel, launch.site
    captured = CapturedLaunch(site, extents_digest(kernel.named(launch.args, launch.kwargs)))
    if obstacle := _obstacle(launch):
        return replace(captured, skipped=obstacle)
    captured = replace(captured, definition=launch_definition(kernel, launch.args, launch.kwargs))
    try:
        with triton_launch.unobserved():
            return replace(captured, specimen=_specimen(launch, widen))
    except TooMuchToKeep as error:
        return replace(captured, skipped=str(error))
    except Exception as error:
        advice = "Let its grid, hooks and heuristics use plain values and functions only"
        return replace(captured, skipped=f"{CANNOT_REBUILD} ({describe(error)}). {advice}")


def _obstacle(launch: Launch) -> str | None:
    kernel, site = launch.kernel, launch.site
    named = kernel.named(launch.args, launch.kwargs)
    if kernel.space and kernel.space.fault:
        return kernel.space.fault
    if kernel.is_nested:
        return "it has one autotuner inside another. Merge their lists"
    if not (
        device_type(site.target.device).runs_triton or triton_source.is_interpreted(kernel.jit)
    ):
        return "it runs neither on a CUDA device nor under Triton's interpreter"
    if site.target.device == "cuda" and torch.cuda.is_current_stream_capturing():
        return "its first launch was recorded in a CUDA graph. Launch it once before that"
    if "pointer_type" in kernel.code and any(map(_holds_addresses, named.values())):
        return "it takes addresses as integers, which mean nothing to a worker. Pass the tensors"
    return None


def _holds_addresses(argument: Any) -> bool:
    wide = [each for each in tensors_in(argument) if each.dtype in (torch.int64, torch.uint64)]
    with triton_launch.unobserved():
        values = [int(each.view(torch.int64).max()) for each in wide if each.numel()]
    return any(type(each) is int and each in _ADDRESSES for each in [argument, *values])


def _specimen(launch: Launch, widen: bool) -> Specimen:
    kernel, site, menu = launch.kernel, launch.site, launch.menu
    tensors: list[tuple[str, torch.Tensor]] = []

    def emptied(name: str, value: Any) -> Any:
        def slot(tensor: torch.Tensor) -> Slot:
            tensors.append((name, tensor))
            return Slot(len(tensors) - 1)

        return triton_launch.with_tensors(value, slot)

    args = [emptied(name, v) for name, v in zip(kernel.arg_names, launch.args, strict=False)]
    kwargs = {name: emptied(name, value) for name, value in launch.kwargs.items()}
    reference = kernel.space.reference if kernel.space else None
    buffers, views, memory = laid_out(tensors)
    contents = [
        Contents.of(raw, [view.spec for view in views if view.buffer == place])
        for place, raw in enumerate(memory)
    ]
    recipe = Recipe(
        kernel.shipped,
        shipped(Call(args, kwargs, menu.codec, reference)),
        buffers,
        views,
        site.target,
        None if triton_source.is_interpreted(kernel.jit) else triton_launch.Gpu.current(),
        _specialisation(launch),
    )
    return Specimen(
        recipe,
        contents,
        shipped(_pruned(launch, widen)),
        _rounding(kernel, views),
        bool(reference),
        _accumulated(kernel, views, contents),
        _sizes(kernel.named(launch.args, launch.kwargs)),
    )


def _sizes(named: Mapping[str, Any]) -> dict[str, int]:
    numbers = {name: value for name, value in named.items() if type(value) is int}
    return {name: v for name, v in numbers.items() if not re.search("(?i)stride|seed|offset", name)}


def _pruned(launch: Launch, widen: bool) -> Any:
    """The author's pruning sees the real arguments, so it is asked here."""
    kernel, listed = launch.kernel, launch.menu.choices
    if not (isinstance(listed, Listed) and kernel.prunes):
        return listed
    others = [variant for variant in listed.branch(widen) if variant not in listed.hooks]
    return replace(listed, refused=kernel.refused(launch.menu, others, launch.args, launch.kwargs))


def _specialisation(launch: Launch) -> str:
    kernel = launch.kernel
    named = kernel.named(launch.args, launch.kwargs)
    described = triton_launch.specialisation(kernel.jit, named)
    # A heuristic or a hook can make a compile-time value of any size.
    has_hooks = kernel.autotuner.fn is not kernel.jit or any(launch.menu.codec.hooks)
    sizes = has_hooks and extents_digest(named)
    return digest(kernel.identity, digest(kernel.shipped.hex()), described, sizes)


def _rounding(kernel: Kernel, views: Sequence[View]) -> float:
    """Values of 8 bits are exact as arguments, and no kernel adds them up so."""
    inside = [
        _BFLOAT16 * bool(re.search(r"\b(bfloat16|float8\w*)\b", kernel.code)),
        _TF32 * bool(re.search(r"\b(dot|float16)\b", kernel.code)),
    ]
    return min(max(coarsest_epsilon(view.spec for view in views), *inside), _BFLOAT16)


def _accumulated(
    kernel: Kernel, views: Sequence[View], contents: Sequence[Contents]
) -> frozenset[int]:
    """One configuration may store where another adds, as a split product does."""
    autotuner = kernel.autotuner
    named = {*autotuner.reset_to_zero, *autotuner.restore_value}
    has_atomics = "atomic_" in kernel.code
    return frozenset(
        place
        for place, view in enumerate(views)
        if view.argument in named
        or (
            has_atomics and (contents[view.buffer].is_zero or not view.spec.dtype.is_floating_point)
        )
    )
