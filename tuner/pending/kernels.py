"""From a launch's stored definition to a capture of it."""

import json
import os
import re
import signal
from collections.abc import Collection, Sequence
from typing import Any
from unittest import mock

from tunesmith.capture.folder import collect
from tunesmith.errors import TunesmithError
from tunesmith.handwritten.captured import CapturedLaunch
from tunesmith.pending.errors import NeedsCapture, NotHere
from tunesmith.script.launch import Script
from tunesmith.target import INTERPRETED, Target
from tunesmith.workspace import workspace

ORDER, FAULT = "order.json", "fault.json"
_STOPPED = {128 + each for each in (signal.SIGALRM, signal.SIGKILL, signal.SIGTERM)}
_DOTTED_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)


def require_allowed(data: Any, allowed: Collection[str]) -> None:
    module = data["module"]
    # Importing a package's __main__ runs its program.
    if not _DOTTED_NAME.fullmatch(module) or "__main__" in module.split("."):
        raise ValueError("its module's name is malformed")
    if not any(f"{module}.".startswith(f"{each}.") for each in allowed):
        raise NotHere(f"its kernel is imported only with --allow-module {module}")


def relaunched(definitions: Sequence[Any], target: Target) -> list[CapturedLaunch]:
    """In a process of their own, since a launch with bad arguments can crash it."""
    interpreting = {"TRITON_INTERPRET": str(int(target.model.endswith(INTERPRETED)))}
    with workspace() as folder, mock.patch.dict(os.environ, interpreting):
        order = {"target": target.to_json(), "launches": definitions}
        (folder / ORDER).write_text(json.dumps(order))
        script = Script("tunesmith.pending.relaunch", [str(folder)], is_module=True)
        try:
            script.capture(folder, float("inf"), keep_stdout_clear=True)
        except TunesmithError as error:
            if error.exit_code in _STOPPED:
                raise NotHere("its launch took too long, or was killed") from None
            raise NeedsCapture("launching it on made-up values crashed") from None
        except OSError as error:
            raise NotHere(f"it cannot be launched just now ({error})") from None
        if (folder / FAULT).exists():
            is_for_good, why = json.loads((folder / FAULT).read_text())
            raise NeedsCapture(why) if is_for_good else NotHere(why)
        return collect(folder, script.name).kernels
