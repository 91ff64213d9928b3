"""Inside a script's process: install the handler that its environment asks for.

torch is not imported until the script compiles, so what it sets up first still takes effect.
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path

from tunesmith.compiler import hook

MODE = "TUNESMITH_SCRIPT"  # LOOKUP; or a capture's patience in seconds, its width, and its folder
LOOKUP = "lookup"
WIDE, LISTED = "wide", "listed"


def attach() -> None:
    mode = os.environ.get(MODE)
    if mode == LOOKUP:
        from tunesmith.api import enable

        enable()
    elif mode:
        from tunesmith.capture.handler import Capturing

        patience, width, folder = mode.split(" ", 2)

        @functools.cache
        def reporter() -> Callable[[], None]:
            from tunesmith.capture.reporter import Reporter

            return Reporter(capturing, Path(folder), float(patience)).after_call

        capturing = Capturing(
            widen=width == WIDE,
            reporter=reporter,
            announce=lambda news: news.leave_in(Path(folder)),
        )
        hook.set_handler("capture", capturing)
