"""Pinning what stock chooses by benchmarking: padding, and max-autotune's kernels and fusions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from tunesmith.compiler import measured_kernels, measured_sizes, measuring
from tunesmith.compiler.scope import Hook, setting
from tunesmith.space.variant import Variant

KEY_PREFIX = measuring.KEY_PREFIX
_SPLITS = [2**power for power in range(3, 31)]  # Inductor halves and doubles, from 8 up


@contextmanager
def recording() -> Iterator[dict[str, Variant]]:
    """Collects the choices of the compiles inside, pinned ones too. A cached graph shows none."""
    _intercept()
    choices: dict[str, Variant] = {}
    with setting(measuring.noted, choices):
        yield choices


def hook_for(choices: Mapping[str, Variant]) -> Hook:
    """Gives these answers in place of benchmarks. Any other question takes stock's path."""
    for variant in choices.values():
        types = {name: type(value) for name, value in variant.settings}
        if types != measuring.ANSWERS.get(variant.name) or variant.inner:
            raise ValueError(f"'{variant}' is not a choice that Inductor measures")
        if variant.name == measuring.SPLIT and variant.params["rows"] not in _SPLITS:
            raise ValueError(f"'{variant}' is not a split that Inductor could have chosen")
    _intercept()
    return partial(setting, measuring.pinned, dict(choices))


def _intercept() -> None:
    measured_sizes.intercept()
    measured_kernels.intercept()
