"""Writing a plan's launches into kernels as Inductor generates them."""

from collections.abc import Mapping

from tunesmith.codegen.launch import is_valid
from tunesmith.codegen.source import KernelSource
from tunesmith.codegen.structure import launch_within
from tunesmith.lookup.warning import warn_once
from tunesmith.space.variant import Variant


def pin(launches: Mapping[str, Variant], text: str) -> str:
    """Never raises: a backward graph is compiled too late for the whole to go back to stock."""
    try:
        if (source := KernelSource.if_tunable(text)) is None:
            return text
        if launch := launches.get(source.key):
            if not is_valid(source, launch):
                raise ValueError(f"'{launch}' is not legal for its kernel")
            return source.pinned(launch.params)
        # It was tuned on a kernel that is only like this one, so a misfit is no fault.
        launch = launch_within(source)
        return source.pinned(launch.params) if launch and is_valid(source, launch) else text
    except Exception as error:
        warn_once(f"A stored launch cannot be used: {error}.")
        return text
