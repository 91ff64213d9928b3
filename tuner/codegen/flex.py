"""Flex attention as a site: its space, and applying a choice from it."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from tunesmith.codegen import flex_library, flex_space
from tunesmith.compiler import flex
from tunesmith.compiler.scope import Hook
from tunesmith.graph import operators
from tunesmith.graph.flex import FlexCall
from tunesmith.graph.site import Site, key_of_call
from tunesmith.lookup.warning import warn_once
from tunesmith.space.space import Branch, Space
from tunesmith.space.variant import Variant

LIBRARY = "library_attention"
_AXES = {**flex_space.AXES, LIBRARY: {"by": flex_library.BACK_ENDS}}


def space_of(site: Site) -> Space:
    call = FlexCall.of(site.op, site.example()[0])
    usable = tuple(by for by in flex_library.BACK_ENDS if flex_library.can_replace(by, call))
    branches = [Branch(LIBRARY, {"by": usable}), *_templates(site)]
    return Space(tuple(branch for branch in branches if next(iter(branch), None)))


def _templates(site: Site) -> list[Branch]:
    return flex_space.template_branches(FlexCall(site.arguments))


def hook_for(choices: Mapping[str, Variant]) -> Hook:
    """Raises ValueError for a choice that no site has."""
    for variant in choices.values():
        # The options that the user gave are not among a variant's.
        axes = {
            a: values for a, values in _AXES.get(variant.name, {}).items() if a in variant.params
        }
        if not axes or variant.inner or variant not in Branch(variant.name, axes):
            raise ValueError(f"'{variant}' is no way to compute flex attention")
    return partial(flex.steering, partial(_steer, choices))


def _steer(choices: Mapping[str, Variant], traced: flex.TracedCall) -> Any:
    op = operators.resolve(traced.name)
    if (variant := choices.get(key_of_call(op, traced.args, {}) or "")) is None:
        return None
    if variant.name == LIBRARY:
        call, by = FlexCall.of(traced.name, traced.args), str(variant.params["by"])
        if flex_library.can_replace(by, call):
            return traced.replaced(partial(flex_library.replacement, by, call))
    elif any(variant in branch for branch in _templates(Site.of_call(op, traced.args, {}))):
        # Left to itself, Inductor takes the decoding kernel wherever it can.
        back_end = {"BACKEND": "TRITON"} if variant.name == flex_space.FORWARD else {}
        return traced.with_options({**variant.params, **back_end})
    warn_once(f"A stored choice for flex attention cannot be used: '{variant}' is not legal there.")
    return None
