"""What to run first, when there is nothing to show."""

from collections.abc import Mapping

from tunesmith.dashboards.view import View

HINT = "Run a command below with the same database as this dashboard. The page fills in by itself."
BENCH = {"tunesmith bench suite.py": "Times a suite of providers over a grid of shapes."}
_TUNE = {"tunesmith tune train.py": "Runs your script, then tunes what it compiled."}


def start_view(links: Mapping[str, str] | None = None) -> View:
    return View(
        "Overview",
        "Nothing has been tuned yet",
        HINT,
        links=links or {},
        commands=_TUNE | BENCH,
        is_live=True,
    )
