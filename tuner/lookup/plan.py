"""A plan: for some sites of one graph, the variant to use. It is data, checked before use."""

import importlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tunesmith.codegen.pins import pin
from tunesmith.codegen.source import KEY_PREFIX
from tunesmith.compiler.lowering import may_replace_aten_kernel
from tunesmith.compiler.primitives import library_call
from tunesmith.compiler.rewrites import Choice, Rewrites
from tunesmith.compiler.scope import Hook
from tunesmith.digest import digest
from tunesmith.graph import operators
from tunesmith.graph.site import operator_of
from tunesmith.rules.registry import Rule, Rules
from tunesmith.space.space import Branch
from tunesmith.space.variant import ATEN, LAUNCH, MEASURED, PINNED, STRUCTURE, Variant, is_pin

_CACHE_FORMAT = 2  # raise it when the same plan starts to give other code
# Choices that act through a hook in Inductor, by the first part of their keys. Each module has
# `hook_for(choices)`, which raises ValueError for a choice outside its space.
_HOOKED = {
    STRUCTURE: "tunesmith.codegen.structure",
    MEASURED: "tunesmith.codegen.measured",
    "flex_attention": "tunesmith.codegen.flex",
}


class InvalidPlanError(Exception):
    """A plan that this process cannot apply."""


@dataclass(frozen=True)
class Plan:
    choices: Mapping[str, Variant] = field(default_factory=dict)  # by site key; stock is left out

    @classmethod
    def from_json(cls, data: Any) -> "Plan":
        try:
            return cls({site: Variant.from_json(variant) for site, variant in dict.items(data)})
        except (TypeError, ValueError):
            raise InvalidPlanError("it is malformed") from None

    def to_json(self) -> dict[str, Any]:
        return {site: variant.to_json() for site, variant in self.choices.items()}

    @property
    def key(self) -> str:
        return digest(self.to_json(), _CACHE_FORMAT)

    @property
    def changes(self) -> dict[str, Variant]:
        """The choices that are not stock's own, pinned."""
        return {site: v for site, v in self.choices.items() if not is_pin(site, v.name)}

    def without(self, kind: str) -> "Plan":
        return Plan({site: v for site, v in self.choices.items() if operator_of(site) != kind})

    def rules_in(self, rules: Rules) -> Rules:
        parts = (part for site, variant in self.choices.items() for part in variant.parts(site))
        used = {(operator_of(site), variant.name) for site, variant in parts}
        return {name: rule for name, rule in rules.items() if name in used}

    def rewrites(self, rules: Rules) -> Rewrites:
        """Raises InvalidPlanError if a choice lies outside its space."""
        decompositions, aten_sites, launches = {}, set(), {}
        hooked: dict[str, dict[str, Variant]] = defaultdict(dict)
        for site, variant in self.choices.items():
            if operator_of(site) in _HOOKED:
                hooked[operator_of(site)][site] = variant
            elif site.startswith(KEY_PREFIX) and variant.name in (LAUNCH, MEASURED, PINNED):
                launches[site] = variant
            elif variant == ATEN and _has_aten_kernel(operator_of(site)):
                aten_sites.add(site)
            else:
                decompositions[site] = _choice(site, variant, rules)
        editor = partial(pin, launches) if launches or STRUCTURE in hooked else None
        hooks = tuple(_hook(kind, choices) for kind, choices in sorted(hooked.items()))
        return Rewrites(self.key, decompositions, frozenset(aten_sites), editor, hooks)


def _hook(kind: str, choices: Mapping[str, Variant]) -> Hook:
    try:
        hook: Hook = importlib.import_module(_HOOKED[kind]).hook_for(choices)
    except ValueError as error:
        raise InvalidPlanError(str(error)) from None
    return hook


def _has_aten_kernel(name: str) -> bool:
    try:
        return may_replace_aten_kernel(operators.resolve(name))
    except LookupError:
        return False


def _choice(site: str, variant: Variant, rules: Rules) -> Choice:
    if variant == ATEN and _has_aten_kernel(operator_of(site)):
        return Choice(partial(library_call, operators.resolve(operator_of(site))))
    inner = {key: _choice(key, within, rules) for key, within in variant.inner}
    return Choice(partial(_apply, _rule(site, variant, rules), variant.outer), inner)


def _rule(site: str, variant: Variant, rules: Rules) -> Rule:
    rule = rules.get((operator_of(site), variant.name))
    if rule is None:
        raise InvalidPlanError(f"it needs the rule {variant.name}, which is not defined here")
    if rule.version != variant.version:
        raise InvalidPlanError(f"the rule {variant.name} has been edited since")
    if variant not in Branch(rule.name, rule.axes, version=rule.version):
        raise InvalidPlanError(f"'{variant}' lies outside the rule's parameters")
    return rule


def _apply(rule: Rule, variant: Variant, /, *args: Any, **kwargs: Any) -> Any:
    valid = variant in rule.branch(args, kwargs)
    result = rule.function(*args, **kwargs, **variant.params) if valid else NotImplemented
    if result is NotImplemented:
        raise InvalidPlanError(f"the rule {variant} declines this site")
    return result
