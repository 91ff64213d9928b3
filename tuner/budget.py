"""Time budgets as users type them."""

import math
import re

from tunesmith.errors import TunesmithError

_UNITS = {"h": 3600, "m": 60, "s": 1}
_PART = r"(\d{1,12}(?:\.\d*)?|\.\d+)\s*(h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"


def parse_budget(budget: str | float | None) -> float:
    """Seconds. A bare number is seconds too, and no budget is an endless one."""
    if budget is None:
        return math.inf
    text = str(budget).strip().lower()
    if not re.search("[a-z]", text):
        text += "s"
    if re.fullmatch(f"(?:{_PART}){{1,3}}", text):
        seconds = sum(float(count) * _UNITS[unit[0]] for count, unit in re.findall(_PART, text))
        if seconds > 0:
            return seconds
    raise TunesmithError(
        f"The budget '{budget!s:.40}' is not a length of time. Try 90s, 10m or 2h.", 2
    )
