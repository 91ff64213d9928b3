"""`@tunesmith.autotune`: a space in place of a list of configurations."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from triton.runtime import Autotuner

from tunesmith.compiler import hook
from tunesmith.compiler.triton_launch import UNBUILDABLE, launch
from tunesmith.errors import TunesmithError
from tunesmith.handwritten.configs import MOST_REMEMBERED, OPTIONS
from tunesmith.handwritten.declared import Constraint, Declared, UnknownNameError
from tunesmith.space.space import MOST_VALUES, values_in
from tunesmith.space.variant import Variant

Function = Callable[..., Any]
_MOST_DEFAULTS = 32  # tried in turn while they fail to compile


def autotune(
    space: Mapping[str, Iterable[Any]],
    *,
    constraints: Function | Sequence[Function] = (),
    key: Sequence[str] = (),
    reference: Function | None = None,
    buckets: Sequence[str] = (),
    default: Mapping[str, Any] | None = None,
    pre_hook: Function | None = None,
) -> Callable[[Any], "SpaceKernel"]:
    """Decorate a `@triton.jit` kernel. It never benchmarks: `tunesmith tune` searches its space.

    space: the values of each of the kernel's parameters, `num_warps` and `num_stages`.
    constraints: say which points are legal. Each takes axes and key arguments by name, or as one
        mapping.
    key: the arguments whose values each get a decision of their own.
    reference: takes the kernel's arguments by name, and returns what it should write.
    buckets: those of `key` that are sizes, for which a decision covers a range.
    default: what runs with no stored decision. Otherwise it is the middle of each axis; and where
        that is not legal, the nearest point that is.
    pre_hook: as for a `triton.Config`.
    """

    def decorate(kernel: Any) -> SpaceKernel:
        if not hasattr(kernel, "arg_names") or isinstance(kernel, Autotuner):
            raise TunesmithError(
                "@tunesmith.autotune goes above @triton.jit, in place of @triton.autotune."
            )
        hook.install()
        return SpaceKernel(
            kernel, space, constraints, key, reference, buckets, default or {}, pre_hook
        )

    return decorate


class SpaceKernel(Autotuner):  # type: ignore[misc]
    """To Triton and torch, an autotuner whose one configuration is the default."""

    def __init__(
        self,
        kernel: Any,
        space: Mapping[str, Iterable[Any]],
        constraints: Function | Sequence[Function],
        key: Sequence[str],
        reference: Function | None,
        buckets: Sequence[str],
        default: Mapping[str, Any],
        pre_hook: Function | None,
    ) -> None:
        key, buckets = ([names] if isinstance(names, str) else names for names in (key, buckets))
        known_key = [name for name in key if name in kernel.arg_names]
        super().__init__(kernel, kernel.arg_names, [], known_key, None, None)
        self.reference, self.buckets = reference, tuple(buckets)
        self.fault: str | None = None  # why it cannot be tuned
        axes = {
            axis: _ordered(values)
            for axis, values in (space.items() if isinstance(space, Mapping) else ())
        }
        usable = {a: v for a, v in axes.items() if v and a in (*self.arg_names, *OPTIONS)}
        self.declared = Declared(usable, (), {})
        self.codec = self.declared.codec(pre_hook)
        self._defaults: dict[tuple[Any, ...], Any] = {}
        try:
            self._check(axes, key, default)
            functions = [constraints] if callable(constraints) else list(constraints or ())
            if not all(map(callable, [*functions, *filter(None, [reference, pre_hook])])):
                raise TunesmithError("constraints=, reference= and pre_hook= take functions")
            legal = tuple(Constraint.of(function, [*axes, *key]) for function in functions)
            self.declared = Declared(axes, legal, default)
            first = next(self.declared.defaults())
        except TunesmithError as error:
            if not (isinstance(error, UnknownNameError) and key):  # a launch brings the key
                self._refuse(error)
            first = next(replace(self.declared, constraints=()).defaults())
        self.configs = [self.codec.config(first, 0)]

    def _check(
        self, axes: Mapping[str, tuple[Any, ...]], key: Sequence[str], default: Mapping[str, Any]
    ) -> None:
        arguments = ", ".join(self.arg_names)
        if not axes:
            raise TunesmithError("space= must map each axis to a list of its values")
        for axis, values in axes.items():
            if axis not in (*self.arg_names, *OPTIONS):
                raise TunesmithError(
                    f"its space has the unknown axis {axis!r}. An axis is num_warps, num_stages, "
                    f"num_ctas, maxnreg or one of its parameters: {arguments}"
                )
            if not values:
                raise TunesmithError(f"its space is empty: give the axis {axis} a list of values")
            if len(values) > MOST_VALUES:
                raise TunesmithError(f"its axis {axis} has over {MOST_VALUES} values. List fewer")
        if unknown := [name for name in key if name not in self.arg_names or name in axes]:
            raise TunesmithError(f"key= names {unknown[0]!r}. Name what it is given: {arguments}")
        if unknown := [name for name in self.buckets if name not in key]:
            raise TunesmithError(f"buckets= names {unknown[0]!r}. Add that to key= too")
        for axis, value in default.items():
            if value not in axes.get(axis, ()):
                raise TunesmithError(f"its default {axis}={value!r} is not in its space. Add it")

    def _refuse(self, error: TunesmithError) -> None:
        """A capture goes on, so that the script's other kernels are tuned."""
        if hook.handler("capture") is None:
            raise TunesmithError(f"The kernel {self.base_fn.__name__}: {error}.") from None
        self.fault = str(error)

    def declared_at(self, named: Mapping[str, Any]) -> Declared:
        """Its space for a launch with these arguments."""
        given = self.base_fn.__defaults__ or ()
        defaults = dict(zip(reversed(self.arg_names), reversed(given), strict=False))
        key = {name: named.get(name, defaults.get(name)) for name in self.keys}
        return replace(self.declared, key=key)

    def admits(self, variant: Variant, named: Mapping[str, Any]) -> bool:
        return self.declared_at(named).scope(variant) is not None

    def defaults(self, named: Mapping[str, Any]) -> Iterator[tuple[Variant | None, Any]]:
        """Each as a variant and a configuration. With a fault, one that may not be legal."""
        try:
            legal = () if self.fault else self.declared_at(named).defaults()
            for variant in islice(legal, _MOST_DEFAULTS):
                yield variant, self.codec.config(variant, 0)
        except TunesmithError as error:
            self._refuse(error)
        if self.fault:
            self._refuse(TunesmithError(self.fault))
            yield None, self.configs[0]

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if hook.kernels_of(hook.in_force):
            return super().run(*args, **kwargs)
        return self.run_default(*args, **kwargs)

    def run_default(self, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(self.arg_names, args, strict=False), **kwargs)
        key = tuple(map(named.get, self.keys))
        known, failure = self._defaults.get(key), None
        for _, config in [(None, known)] if known else self.defaults(named):
            self.best_config = config
            try:
                result = launch(self.fn, config, args, kwargs)
            except UNBUILDABLE as error:
                failure = failure or error
            else:
                if len(self._defaults) >= MOST_REMEMBERED:
                    self._defaults.clear()
                self._defaults[key] = config
                return result
        if self._defaults.pop(key, None):  # it fitted other types
            return self.run_default(*args, **kwargs)
        assert failure
        raise failure


def _ordered(values: Any) -> tuple[Any, ...]:
    if len(given := values_in(values)) > MOST_VALUES:
        return tuple(given)  # to be refused
    distinct = [value for at, value in enumerate(given) if value not in given[:at]]
    return tuple(sorted(distinct) if all(isinstance(v, int | float) for v in given) else distinct)
