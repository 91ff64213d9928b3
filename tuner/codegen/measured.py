"""Pinning what stock chooses by benchmarking: padding, and max-autotune's kernels and fusions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from tunesmith.compiler import measuring
from tunesmith.compiler.scope import Hook, setting
from tunesmith.space.variant import Variant

KEY_PREFIX = measuring.KEY_PREFIX


@contextmanager
def recording() -> Iterator[dict[str, Variant]]:
    """Collects the choices of the compiles inside, pinned ones too. A cached graph shows none."""
    measuring.intercept_measurements()
    choices: dict[str, Variant] = {}
    with setting(measuring.noted, choices):
        yield choices


def hook_for(choices: Mapping[str, Variant]) -> Hook:
    """Gives these answers in place of benchmarks. Any other question takes stock's path."""
    for variant in choices.values():
        types = {name: type(value) for name, value in variant.settings}
        if types != measuring.ANSWERS.get(variant.name) or variant.inner:
            raise ValueError(f"'{variant}' is not a choice that Inductor measures")
    measuring.intercept_measurements()
    return partial(setting, measuring.pinned, dict(choices))
