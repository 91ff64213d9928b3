"""An autotuned kernel inside the user's process: its identity, and what a launch is filed under."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from triton.runtime import Autotuner

from tunesmith.compiler import autotuners, triton_source
from tunesmith.compiler.triton_launch import with_tensors
from tunesmith.compiler.triton_source import describe
from tunesmith.digest import digest
from tunesmith.handwritten.configs import Choices, Codec, encoded, variants_of
from tunesmith.handwritten.decorator import SpaceKernel
from tunesmith.handwritten.listed import Listed, is_stepped_by
from tunesmith.handwritten.signatures import Reader, Readers
from tunesmith.handwritten.site import Site
from tunesmith.space.variant import Variant
from tunesmith.target import INTERPRETED, Target

_LAUNCH_ONLY = ("grid", "warmup")
_INDEX_TYPES = (torch.int16, torch.int32, torch.int64, torch.uint32, torch.uint64)


@dataclass(frozen=True)
class Menu:
    """What one launch can choose from, with the means to make each choice a `triton.Config`."""

    choices: Choices
    codec: Codec
    listed: Mapping[Variant, Any]  # the author's own objects

    def config(self, variant: Variant) -> Any:
        return self.listed.get(variant) or self.codec.config(variant, self.choices.hook(variant))


class Kernel:
    def __init__(self, autotuner: Any) -> None:
        self.autotuner = autotuner
        self.space = autotuner if isinstance(autotuner, SpaceKernel) else None
        *self._wrappers, self.jit = triton_source.layers(autotuner.fn)
        self.name = str(self.jit.fn.__name__)
        self.arg_names: list[str] = list(autotuner.arg_names)
        self._constexprs = triton_source.constexpr_names(self.jit)
        self.signatures: dict[int, Reader] = {}  # by the number of positional arguments

    def named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self.arg_names, args, strict=False), **kwargs)

    def readers(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Readers:
        return Readers(self.arg_names, self.autotuner.keys, self._constexprs, args, kwargs)

    def signature(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        if len(args) not in self.signatures:
            self.signatures[len(args)] = self.readers(args, kwargs).signature()
        return self.signatures[len(args)](args, kwargs)

    @cached_property
    def _closure(self) -> dict[str, list[Any]]:
        return triton_source.closure(self.jit)

    @cached_property
    def identity(self) -> str:
        heuristics = [describe(getattr(wrapper, "values", None)) for wrapper in self._wrappers]
        return digest(self._closure, heuristics)

    @cached_property
    def shipped(self) -> bytes:
        from tunesmith.compiler.triton_shipping import shipped

        return shipped(self.autotuner.fn)

    @cached_property
    def code(self) -> str:
        """Its own, and that of the functions which it calls."""
        return "\n".join(text for text, *_ in self._closure.values())

    @cached_property
    def _offered(self) -> str:
        """An author who edits the list may have found a fault in it."""
        if self.space:
            constraints = [each.function for each in self.space.declared.constraints]
            return describe([dict(self.space.declared.axes), constraints, self.space.reference])
        return digest(sorted(map(str, variants_of(self.autotuner.configs))))

    def site(self, named: Mapping[str, Any]) -> Site:
        given = {name: value for name, value in named.items() if name not in _LAUNCH_ONLY}
        key = {name: given[name] for name in self.autotuner.keys if name in given}
        ranged = self.space.buckets if self.space else key.keys() - self._constexprs
        tensors = {name: found for name in sorted(given) if (found := tensors_in(given[name]))}
        constants = {
            name: describe(value)
            for name, value in given.items()
            if name not in key and (name in self._constexprs or name not in self.arg_names)
        }
        sizes = {name: v for name, v in key.items() if name in ranged and type(v) is int}
        return Site(
            name=self.name,
            target=self._target([each for found in tensors.values() for each in found]),
            identity=self.identity,
            offered=self._offered,
            key={name: encoded(value) for name, value in key.items() if name not in sizes},
            dtypes={name: " ".join(str(t.dtype) for t in found) for name, found in tensors.items()},
            sizes=sizes,
            constants=digest(constants),
            is_declared=bool(self.space),
        )

    def _target(self, tensors: Sequence[torch.Tensor]) -> Target:
        target = Target.among(tensor.device for tensor in tensors)
        if triton_source.is_interpreted(self.jit) and not target.model.endswith(INTERPRETED):
            return replace(target, model=target.model + INTERPRETED)
        return target

    @property
    def is_nested(self) -> bool:
        return any(isinstance(wrapper, Autotuner) for wrapper in self._wrappers)

    def menu(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Menu:
        if self.space:
            return Menu(self.space.declared_at(self.named(args, kwargs)), self.space.codec, {})
        configs = autotuners.pruned(self.autotuner, args, kwargs)
        settings = (each for config in configs for each in config.all_kwargs().items())
        codec = Codec.of(settings, (config.pre_hook for config in configs))
        listed: dict[Variant, Any] = {}
        for variant, config in zip(variants_of(configs), configs, strict=True):
            listed.setdefault(variant, config)
        hooks = {variant: codec.hooks.index(config.pre_hook) for variant, config in listed.items()}
        has_loop = re.search(r"\b(for|while|num_stages)\b", self.code)
        tensors = tensors_in((*args, *kwargs.values()))
        may_read_lengths = any(each.dtype in _INDEX_TYPES for each in tensors)
        axes = configs[0].kwargs if may_read_lengths and configs else ()
        covering = frozenset(axis for axis in axes if not is_stepped_by(axis, self.code))
        return Menu(Listed(hooks, bool(has_loop), covering), codec, listed)

    @property
    def prunes(self) -> bool:
        return bool(self.autotuner.early_config_prune)

    def refused(
        self, menu: Menu, others: Sequence[Variant], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> frozenset[Variant]:
        """Those that the author's pruning would take out, had they been listed."""
        configs = {variant: menu.config(variant) for variant in others}
        named = dict(zip(self.arg_names, args, strict=False))
        try:
            offered = [*menu.listed.values(), *configs.values()]
            kept = self.autotuner.early_config_prune(offered, named, **kwargs)
        except Exception:  # it may know its own list only
            return frozenset(others)
        texts = set(map(str, kept))
        return frozenset(variant for variant, config in configs.items() if str(config) not in texts)


def tensors_in(argument: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    with_tensors(argument, found.append)
    return found
