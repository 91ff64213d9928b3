"""The capture handler. Each half is loaded when the program first needs it."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunesmith.capture.announcements import Announce
    from tunesmith.capture.kernels import KernelRecorder
    from tunesmith.capture.recorder import Recorder
    from tunesmith.compiler.compilation import Compilation


class Capturing:
    def __init__(
        self,
        *,
        widen: bool = False,
        reporter: Callable[[], Callable[[], None]] = lambda: lambda: None,
        announce: "Announce" = lambda _: None,
    ) -> None:
        """`reporter` makes what is called after each call of a graph or a kernel."""
        self.widen, self._reporter, self._announce = widen, reporter, announce

    def __call__(self, compilation: "Compilation") -> Any:
        return self.graphs(compilation)

    @cached_property
    def graphs(self) -> "Recorder":
        from tunesmith.capture.recorder import Recorder

        return Recorder(self._reporter(), self._announce)

    @cached_property
    def kernels(self) -> "KernelRecorder":
        from tunesmith.capture.kernels import KernelRecorder

        return KernelRecorder(
            widen=self.widen, after_call=self._reporter(), announce=self._announce
        )

    @property
    def graphs_so_far(self) -> "Recorder | None":
        return vars(self).get("graphs")

    @property
    def kernels_so_far(self) -> "KernelRecorder | None":
        return vars(self).get("kernels")
