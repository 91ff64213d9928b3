"""Capturing autotuned Triton kernels: each launches one valid configuration, and times nothing."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tunesmith.capture.announcements import Announce, Announcement
from tunesmith.capture.launches import Launch, captured_launch
from tunesmith.compiler import autotuners, best_config
from tunesmith.compiler.triton_launch import UNBUILDABLE, UNFIT, are_real, launch
from tunesmith.handwritten.captured import CapturedLaunch, Place, Usage
from tunesmith.handwritten.kernel import Kernel, tensors_in
from tunesmith.space.ranges import SizeRange
from tunesmith.space.variant import Variant
from tunesmith.workers.errors import describe

_ALL_SIZES = 16  # of one key, each is tuned; after that, one in each half of an octave
_MOST_CONSTANTS = 4  # sets of compile-time arguments that are tuned under one key and size


class KernelRecorder:
    def __init__(
        self,
        *,
        widen: bool,
        after_call: Callable[[], None] = lambda: None,
        announce: Announce = lambda _: None,
    ) -> None:
        self.launches: dict[Place, CapturedLaunch] = {}
        self._after_call, self._announce = after_call, announce
        self._calls: Counter[Place] = Counter()
        self._widen = widen
        self._autotuners: dict[Place, Any] = {}
        self._by_plan: dict[tuple[str, str], list[Place]] = defaultdict(list)
        self.loans = autotuners.Loans()
        best_config.watch(True)

    def close(self) -> None:
        best_config.watch(False)
        self.loans.withdraw()

    def launcher(self, autotuner: Any, stock: Callable[..., Any]) -> Callable[..., Any] | None:
        try:
            return _Launcher(self, Kernel(autotuner), stock).run
        except Exception as error:
            _say_left_to_stock(autotuner, error)
            return None

    @property
    def usage(self) -> Usage:
        return {
            place: (self._calls[place], best_config.may_be_passed_on(autotuner))
            for place, autotuner in list(self._autotuners.items())
        }

    def count(self, place: Place) -> None:
        self._calls[place] += 1
        self._after_call()

    def stand_in(self, launch: Launch) -> Place | None:
        """A launch that is kept already, and will do for this one."""
        site = launch.site
        kept = self._by_plan[site.target.key, site.plan_key]
        same = [place for place in kept if place[2] == site.point]
        alike = [place for place in kept if place[3] == site.constants]
        if found := [place for place in same if place in alike or len(same) >= _MOST_CONSTANTS]:
            return found[0]
        near = [place for place in alike if _cell(place[2]) == _cell(site.point)]
        if near and len(alike) >= _ALL_SIZES:
            return min(near, key=lambda place: SizeRange.at(place[2]).gap_to(site.point))
        return None

    def take(self, launch: Launch) -> CapturedLaunch:
        self._announce(Announcement(launch.site.target, launch.site.plan_key, is_kernel=True))
        return captured_launch(launch, widen=self._widen)

    def keep(self, captured: CapturedLaunch, autotuner: Any) -> Place:
        place = captured.place
        self.launches[place], self._autotuners[place] = captured, autotuner
        self._by_plan[place[:2]].append(place)
        return place


def _cell(sizes: Sequence[int]) -> list[int]:
    return [math.floor(2 * math.log2(max(size, 1))) for size in sizes]


def _say_left_to_stock(autotuner: Any, error: Exception) -> None:
    logging.getLogger("tunesmith").warning(
        "tunesmith: The kernel %s cannot be read (%s), so it is left to Triton's autotuner.",
        autotuner.base_fn.__name__,
        describe(error),
    )


class _Launcher:
    """For one kernel."""

    def __init__(self, recorder: KernelRecorder, kernel: Kernel, stock: Callable[..., Any]) -> None:
        self._recorder, self._kernel, self._stock = recorder, kernel, stock
        self._known: dict[tuple[Any, ...], tuple[Any, Place]] = {}
        self._listed = list(kernel.autotuner.configs)
        self._stock_keys: set[Any] = set()
        self._has_warned = self._is_unreadable = False
        self._unfit = UNBUILDABLE if kernel.space else UNFIT

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        kernel = self._kernel
        if kernel.autotuner.configs != self._listed:  # perhaps to force a configuration
            self._kernel = kernel = Kernel(kernel.autotuner)
            self._recorder.loans.withdraw(kernel.autotuner)
            self._listed, self._known = list(kernel.autotuner.configs), {}
        signature = _hashable(kernel.signature(args, kwargs))
        if known := self._known.get(signature):
            with suppress(*self._unfit):  # it may be specialised otherwise now
                result = self._launch(known[0], args, kwargs)
                self._recorder.count(known[1])
                return result
        named = kernel.named(args, kwargs)
        tensors = [tensor for value in named.values() for tensor in tensors_in(value)]
        if self._is_unreadable or kwargs.get("warmup") or not are_real(tensors):
            return self._stock(*args, **kwargs)
        try:
            site = kernel.site(named)
        except Exception as error:
            self._is_unreadable = True
            _say_left_to_stock(kernel.autotuner, error)
            return self.run(args, kwargs)
        return self._first(signature, Launch(kernel, site, kernel.menu(args, kwargs), args, kwargs))

    def _launch(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        autotuner = self._kernel.autotuner
        autotuner.best_config = config
        return launch(autotuner.fn, config, args, kwargs)

    def _first(self, signature: tuple[Any, ...], first: Launch) -> Any:
        recorder, kernel = self._recorder, self._kernel
        configs = self._configs(first)
        key = _hashable(
            autotuners.stock_key(kernel.autotuner, kernel.named(first.args, first.kwargs))
        )
        if key not in self._stock_keys:
            self._stock_keys.add(key)
            autotuners.reset_as_stock(kernel.autotuner, configs[0][1], first.args, first.kwargs)
        place = recorder.stand_in(first)
        captured = None if place else recorder.take(first)
        if kernel.space and kernel.space.fault:
            variant, result = None, self._despite_fault(first)
        else:
            variant, result = self._first_that_fits(configs, first)
        if captured:
            place = recorder.keep(replace(captured, launched=variant), kernel.autotuner)
        assert place
        if variant:
            self._known[signature] = dict(configs)[variant], place
            recorder.loans.lend(kernel.autotuner, key, dict(configs)[variant])
        recorder.count(place)
        return result

    def _configs(self, first: Launch) -> list[tuple[Variant | None, Any]]:
        if (space := self._kernel.space) is None:
            return [*first.menu.listed.items()]
        return [*space.defaults(self._kernel.named(first.args, first.kwargs))]

    def _first_that_fits(
        self, configs: list[tuple[Variant | None, Any]], first: Launch
    ) -> tuple[Variant | None, Any]:
        failures = []
        for variant, config in configs:
            try:
                return variant, self._launch(config, first.args, first.kwargs)
            except self._unfit as error:
                failures.append(error)
        raise failures[0]

    def _despite_fault(self, first: Launch) -> Any:
        """The script goes on, so that its other kernels are tuned."""
        autotuner = self._kernel.autotuner
        if not self._has_warned:
            self._has_warned = True
            warning = "tunesmith: The kernel %s: %s. Its results in this run may be wrong."
            logging.getLogger("tunesmith").warning(warning, self._kernel.name, autotuner.fault)
        with suppress(Exception):
            return self._launch(autotuner.configs[0], first.args, first.kwargs)
        return None


def _hashable(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(repr(value) if isinstance(value, list | dict) else value for value in values)
