"""Looking up autotuned Triton kernels. A warm launch costs a key and a dictionary."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tunesmith.compiler import autotuners
from tunesmith.compiler.triton_launch import UNBUILDABLE, launch
from tunesmith.handwritten.configs import Scope
from tunesmith.handwritten.kernel import Kernel, extents, extents_digest
from tunesmith.handwritten.plan import Entry, KernelPlan, usable
from tunesmith.handwritten.site import Site
from tunesmith.lookup.warning import warn_once
from tunesmith.space.variant import Variant
from tunesmith.workers.errors import describe

if TYPE_CHECKING:
    from tunesmith.lookup.service import Lookup

_MOST_REMEMBERED = 4096  # launches of one kernel; a size may be new on every call


class KernelLookup:
    def __init__(self, lookup: "Lookup") -> None:
        self.lookup = lookup
        self._plans: dict[tuple[str, str], KernelPlan | None] = {}
        self._misses: dict[tuple[str, str], Any] = {}
        self._lent: list[tuple[dict[Any, Any], Any, Any]] = []

    def launcher(self, autotuner: Any, stock: Callable[..., Any]) -> Callable[..., Any] | None:
        with self.lookup.harmless("a kernel"):
            kernel = Kernel(autotuner)
            if not kernel.is_nested:
                return _Launcher(self, kernel, stock).run
        return None

    def options(
        self, kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list["Option"]:
        """The stored configurations that may serve this launch, the best first."""
        with self.lookup.harmless("a kernel"):
            site = kernel.site(kernel.named(args, kwargs))
            plan = self._plan(site)
            entries = [*plan.covering(site.point, site.constants)] if plan else []
            if found := list(_options(kernel, site, entries, args, kwargs)):
                return found
            self._record_miss(site)
        return []

    def traced_choice(
        self,
        autotuner: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        symbolic: Mapping[str, Any] | None,
    ) -> Any:
        """One configuration for a compiled graph. With `symbolic` arguments, it serves any size."""
        kernel = Kernel(autotuner)
        for option in self.options(kernel, args, kwargs):
            if option.scope == "extents":
                if not symbolic and option.extents == extents_digest(kernel.named(args, kwargs)):
                    return option.config
            # Dynamo turns what the constraints ask of a size into guards.
            elif not (symbolic and kernel.space) or kernel.space.admits(option.variant, symbolic):
                return option.config
        return None

    def _plan(self, site: Site) -> KernelPlan | None:
        key = site.target.key, site.plan_key
        if key not in self._plans:
            self._plans[key] = None  # it is asked for once, whatever comes of it
            stored = self.lookup.stored_choices(key[0], [key[1]])
            self._plans[key] = KernelPlan.from_json(stored[0]) if stored else None
        return self._plans[key]

    def _record_miss(self, site: Site) -> None:
        key = site.target.key, site.plan_key
        if key not in self._misses:
            exact = " ".join(f"{name}={value}" for name, value in site.key.items())
            label = f"{site.name} {exact}".strip()
            self._misses[key] = self.lookup.misses(site.target, site.plan_key, label)
        if misses := self._misses[key]:
            misses.record(site.point)

    def lend(self, cache: dict[Any, Any], key: Any, config: Any) -> None:
        """Libraries look for a choice in their autotuner's cache."""
        if cache.setdefault(key, config) is config:
            self._lent.append((cache, key, config))

    def withdraw(self) -> None:
        for cache, key, config in self._lent:
            if cache.get(key) is config:
                del cache[key]
        self._lent.clear()


@dataclass(frozen=True)
class Option:
    variant: Variant
    config: Any
    scope: Scope
    extents: str  # where it was checked


def _options(
    kernel: Kernel,
    site: Site,
    entries: Sequence[Entry],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Iterator[Option]:
    if not any(entry.configs for entry in entries):
        return
    menu = kernel.menu(args, kwargs)
    for entry, variant, scope in usable(entries, menu.choices, site.constants):
        if scope == "key" or not (kernel.prunes and kernel.refused(menu, [variant], args, kwargs)):
            yield Option(variant, menu.config(variant), scope, entry.extents)


@dataclass
class _Choice:
    """For the launches of one signature."""

    config: Any  # None: stock's, once it has made it
    stock_key: tuple[Any, ...]
    # Where a configuration holds only at the sizes that it was checked at: the choice by those.
    by_extents: dict[tuple[Any, ...], Any] | None = None
    options: list[Option] = field(default_factory=list)


class _Launcher:
    def __init__(self, kernels: KernelLookup, kernel: Kernel, stock: Callable[..., Any]) -> None:
        self._kernels, self._kernel, self._autotuner = kernels, kernel, kernel.autotuner
        self._stock = kernel.space.run_default if kernel.space else stock
        self._choices: dict[tuple[Any, ...], _Choice] = {}

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        autotuner, kernel = self._autotuner, self._kernel
        named = kernel.named(args, kwargs)
        signature = kernel.signature(named)
        try:
            choice = self._choices.get(signature)
        except TypeError:  # a list, which only the interpreter takes
            return self._stock(*args, **kwargs)
        if choice is None:
            choice = self._choose(signature, named, args, kwargs)
        config = choice.config
        if choice.by_extents is not None:
            config = self._at_extents(choice, named)
        if config is None:
            if (config := autotuner.cache.get(choice.stock_key)) is None:
                return self._stock(*args, **kwargs)
            autotuner.best_config = config
            return launch(autotuner.fn, config, args, kwargs)
        autotuner.best_config = config
        try:
            return launch(autotuner.fn, config, args, kwargs)
        except UNBUILDABLE as error:
            warn_once(f"The plan for {kernel.name} cannot be used ({describe(error)}).")
        if autotuner.cache.get(choice.stock_key) is config:
            del autotuner.cache[choice.stock_key]
        left = [option for option in choice.options if option.config is not config]
        self._choices[signature] = _choice(left, choice.stock_key)
        return self.run(args, kwargs)

    def _choose(
        self,
        signature: tuple[Any, ...],
        named: Mapping[str, Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> _Choice:
        autotuner = self._autotuner
        options = self._kernels.options(self._kernel, args, kwargs)
        choice = _choice(options, autotuners.stock_key(autotuner, named))
        if len(self._choices) >= _MOST_REMEMBERED:
            self._choices.clear()
        self._choices[signature] = choice
        if options and choice.stock_key not in autotuner.cache and not kwargs.get("warmup"):
            autotuners.reset_as_stock(autotuner, options[0].config, args, kwargs)
        # Stock may take it for other launches of this key, so it must be one of its own.
        listed = [option.config for option in options if option.scope == "key"]
        if listed and not self._kernel.space:
            self._kernels.lend(autotuner.cache, choice.stock_key, listed[0])
        return choice

    def _at_extents(self, choice: _Choice, named: Mapping[str, Any]) -> Any:
        known = choice.by_extents
        assert known is not None
        sizes = tuple(map(extents, named.values()))
        if sizes not in known:
            if len(known) >= _MOST_REMEMBERED:
                known.clear()
            here = extents_digest(named)
            fitting = (o for o in choice.options if o.scope != "extents" or o.extents == here)
            known[sizes] = next((option.config for option in fitting), None)
        return known[sizes]


def _choice(options: list[Option], stock_key: tuple[Any, ...]) -> _Choice:
    if not options:
        return _Choice(None, stock_key)
    by_extents: dict[Any, Any] | None = {} if options[0].scope == "extents" else None
    return _Choice(options[0].config, stock_key, by_extents, options)
