"""Looking up autotuned Triton kernels. A warm launch costs a key and a dictionary."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tunesmith.compiler import autotuners
from tunesmith.compiler.triton_launch import UNBUILDABLE, launch
from tunesmith.handwritten.configs import MOST_REMEMBERED, Scope
from tunesmith.handwritten.kernel import Kernel
from tunesmith.handwritten.plan import Entry, KernelPlan, usable
from tunesmith.handwritten.signatures import Reader, extents_digest
from tunesmith.handwritten.site import Site
from tunesmith.lookup.kernel_misses import KernelMisses
from tunesmith.lookup.warning import warn_once
from tunesmith.space.variant import STOCK, Variant
from tunesmith.workers.errors import describe

if TYPE_CHECKING:
    from tunesmith.lookup.service import Lookup


class KernelLookup:
    def __init__(self, lookup: "Lookup") -> None:
        self.lookup = lookup
        self._plans: dict[tuple[str, str], KernelPlan | None] = {}
        self._misses = KernelMisses()
        self.loans = autotuners.Loans()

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
            if self.lookup.may_record and not any(entry.searched for entry in entries):
                self._misses.record(self.lookup.source.url, kernel, site, args, kwargs)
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
            if not option.has_run:
                continue  # it may not fit the device, and a graph has no runner-up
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
            try:
                if stored := self.lookup.stored_choices(key[0], [key[1]]):
                    self._plans[key] = KernelPlan.from_json(stored[0])
            finally:
                self._plans.setdefault(key, None)  # it is asked for once, whatever comes of it
        return self._plans[key]

    def withdraw(self) -> None:
        self.loans.withdraw()


@dataclass(frozen=True)
class Option:
    variant: Variant
    config: Any
    compiler_options: Mapping[str, Any]  # that one's
    scope: Scope
    extents: str  # where it was checked
    has_run: bool  # with these compile-time arguments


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
            config = menu.config(variant)
            has_run = entry.constants == site.constants
            yield Option(variant, config, _compiler_options(config), scope, entry.extents, has_run)


def _compiler_options(config: Any) -> dict[str, Any]:
    return {name: v for name, v in config.all_kwargs().items() if name not in config.kwargs}


@dataclass
class _Choice:
    """For the launches of one signature."""

    options: list[Option]  # with none, stock's choice, once it has made it
    stock_key: tuple[Any, ...]
    extents: Reader | None  # where the best holds only at the sizes that it was checked at

    def __post_init__(self) -> None:
        self.best = self.options[0] if self.options else None
        self.by_extents: dict[tuple[Any, ...], Option | None] = {}


class _Launcher:
    def __init__(self, kernels: KernelLookup, kernel: Kernel, stock: Callable[..., Any]) -> None:
        self._kernels, self._kernel, self._autotuner = kernels, kernel, kernel.autotuner
        self._listed = list(kernel.autotuner.configs)
        self._stock = kernel.space.run_default if kernel.space else stock
        self._choices: dict[tuple[Any, ...], _Choice] = {}

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        autotuner = self._autotuner
        if autotuner.configs != self._listed:
            self._start_again()
        signature = self._kernel.signatures.get(len(args), self._kernel.signature)(args, kwargs)
        try:
            choice = self._choices.get(signature)
        except TypeError:  # a list, which only the interpreter takes
            return self._stock(*args, **kwargs)
        if choice is None:
            choice = self._choose(signature, args, kwargs)
        option = choice.best
        if choice.extents:
            sizes = choice.extents(args, kwargs)
            option = choice.by_extents.get(sizes) or self._at_extents(choice, sizes, args, kwargs)
        if option is None:
            if (config := autotuner.cache.get(choice.stock_key)) is None:
                return self._stock(*args, **kwargs)
            autotuner.best_config = config
            return launch(autotuner.fn, config, args, kwargs)
        autotuner.best_config = config = option.config
        try:
            if config.pre_hook is None:
                return autotuner.fn.run(*args, **kwargs, **config.kwargs, **option.compiler_options)
            return launch(autotuner.fn, config, args, kwargs)
        except (*UNBUILDABLE, RuntimeError) as error:
            # A compiler's pass may fail for other alignments. For a listed one, so would stock.
            is_listed = any(config is each for each in autotuner.configs)
            if not choice.options or (is_listed and not isinstance(error, UNBUILDABLE)):
                raise
            warn_once(f"The plan for {self._kernel.name} cannot be used ({describe(error)}).")
        if autotuner.cache.get(choice.stock_key) is config:
            del autotuner.cache[choice.stock_key]
        left = [each for each in choice.options if each.variant != option.variant]
        self._choices[signature] = _Choice(left, choice.stock_key, choice.extents)
        return self.run(args, kwargs)

    def _start_again(self) -> None:
        """The program has changed the list, perhaps to force a configuration."""
        self._kernels.loans.withdraw(self._autotuner)
        self._kernel, self._listed = Kernel(self._autotuner), list(self._autotuner.configs)
        self._choices.clear()

    def _choose(
        self, signature: tuple[Any, ...], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> _Choice:
        autotuner, kernel = self._autotuner, self._kernel
        options = self._kernels.options(kernel, args, kwargs)
        is_narrow = any(option.scope == "extents" for option in options)
        choice = _Choice(
            options,
            autotuners.stock_key(autotuner, kernel.named(args, kwargs)),
            kernel.readers(args, kwargs).extents() if is_narrow else None,
        )
        if not options and len(self._listed) == 1 and not kernel.space:
            (only,) = self._listed  # which stock would not put in its cache
            choice.best = Option(STOCK, only, _compiler_options(only), "key", "", has_run=False)
        if len(self._choices) >= MOST_REMEMBERED:
            self._choices.clear()
        self._choices[signature] = choice
        if options and choice.stock_key not in autotuner.cache and not kwargs.get("warmup"):
            autotuners.reset_as_stock(autotuner, options[0].config, args, kwargs)
        # Stock may take it for other launches of this key, so it must be one of its own.
        listed = [option.config for option in options if option.scope == "key"]
        if listed and not kernel.space:
            self._kernels.loans.lend(autotuner, choice.stock_key, listed[0])
        return choice

    def _at_extents(
        self,
        choice: _Choice,
        sizes: tuple[Any, ...],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Option | None:
        known = choice.by_extents
        if sizes in known:
            return known[sizes]
        if len(known) >= MOST_REMEMBERED:
            known.clear()
        here = extents_digest(self._kernel.named(args, kwargs))
        fitting = (
            each for each in choice.options if each.scope != "extents" or each.extents == here
        )
        return known.setdefault(sizes, next(fitting, None))
