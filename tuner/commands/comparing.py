"""A comparison as a table for a terminal, and as Markdown for a pull request."""

import re
from collections import Counter
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from tunesmith.dashboards.comparison import Change, Comparison, Ratio
from tunesmith.report.tables import table
from tunesmith.report.units import duration

_HEADERS = ("case", "direction", "provider", "before", "after", "ratio", "95%", "verdict")
_NAMES = 3  # of those columns hold what a user wrote
_MOST_ROWS = 200  # in Markdown; a comment on GitHub holds 65,536 characters
_NOTABLE_DRIFT = 0.02


def comparison_view(comparison: Comparison, before: str, after: str) -> RenderableType:
    made = table(_HEADERS, _rows(comparison, comparison.changes))
    for column in made.columns[_NAMES:-1]:
        column.justify, column.no_wrap = "right", True
    reasons = [
        Text(f"  {change.case_name}, {change.direction}, {change.provider}: {change.reason}")
        for change in comparison.changes
        if change.verdict == "broken"
    ]
    return Group(made, *reasons, Text(f"{after} against {before}: {_summary(comparison)}"))


def as_markdown(comparison: Comparison, before: str, after: str) -> str:
    """Regressions come first, and what has not changed is folded away."""
    ranked = sorted(comparison.changes, key=lambda c: (not c.is_regression, c.verdict == "same"))
    shown = ranked[:_MOST_ROWS]
    lines = [f"{_code(after)} against {_code(before)}: {_summary(comparison)}"]
    if changed := [change for change in shown if change.verdict != "same"]:
        lines += ["", *_markdown_table(comparison, changed)]
    if same := [change for change in shown if change.verdict == "same"]:
        folded = _markdown_table(comparison, same)
        lines += ["", "<details><summary>Unchanged</summary>", "", *folded, "", "</details>"]
    if more := len(ranked) - len(shown):
        lines += ["", f"{more} more are left out; `--json` has them all."]
    return "\n".join(lines)


def _markdown_table(comparison: Comparison, changes: Sequence[Change]) -> list[str]:
    rows = [[*_HEADERS], [*["---"] * _NAMES, *["---:"] * (len(_HEADERS) - _NAMES - 1), "---"]]
    for change, cells in zip(changes, _rows(comparison, changes), strict=True):
        names = [_code(cell).replace("|", r"\|") for cell in cells[:_NAMES]]
        verdict = f"**{change.verdict}**" if change.is_regression else change.verdict
        rows.append([*names, *cells[_NAMES:-1], verdict])
    return [f"| {' | '.join(row)} |" for row in rows]


def _code(text: str) -> str:
    """In a code span nothing is markup, a link or a mention."""
    # A backslash before a bar would undo the bar's escape.
    text = re.sub(r"\\(?=\|)", r"\\ ", " ".join(text.split()))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def _rows(comparison: Comparison, changes: Sequence[Change]) -> list[list[str]]:
    several_suites = len({change.suite for change in comparison.changes}) > 1
    several_targets = len({change.target_key for change in comparison.changes if change.ratio}) > 1
    return [
        [
            f"{change.suite}: " * several_suites
            + change.case_name
            + f" on {change.target_key[:8]}" * several_targets,
            change.direction,
            change.provider,
            duration(change.before_seconds),
            duration(change.after_seconds),
            f"{change.ratio.value:.3f}" if change.ratio else "-",
            _interval(change.ratio),
            change.verdict,
        ]
        for change in changes
    ]


def _interval(ratio: Ratio | None) -> str:
    return f"{ratio.low:.3f} to {ratio.high:.3f}" if ratio and ratio.low else "-"


def _summary(comparison: Comparison) -> str:
    counts = Counter(change.verdict for change in comparison.changes)
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    sentences = [f"{verdicts}, at a threshold of {100 * comparison.threshold:g}%."]
    if mean := comparison.mean:
        sentences.append(
            f"The geometric mean of the ratios is {mean.value:.3f} ({_interval(mean)})."
        )
    if (drift := comparison.drift) and abs(drift - 1) > _NOTABLE_DRIFT:
        sentences.append(
            f"The machine's own speed changed: a fixed program's ratio is {drift:.3f}."
        )
    return " ".join(sentences)
