"""A miss in one line."""

from collections.abc import Mapping
from typing import Any

from tunesmith.report.units import counted, printable
from tunesmith.space.ranges import SizeRange

_STATES = {"pending": "pending", "tuned": "tuned", "waiting": "waits for `tunesmith tune SCRIPT`"}


def miss_line(miss: Mapping[str, Any]) -> str:
    points = [point for point in miss["sizes"] if len(point) == len(miss["sizes"][0])]
    parts = [
        miss["label"],
        miss["workload"] and f" of {miss['workload']}",
        points and points[0] and f" at sizes {SizeRange.around(points)}",
        miss["count"] and f", missed {counted(miss['count'], 'time')}",
        f": {_STATES[miss['state']]}",
        miss["note"] and f" ({miss['note']})",
    ]
    return printable("".join(map(str, filter(None, parts))))
