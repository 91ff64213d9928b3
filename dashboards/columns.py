"""The kinds of column and of fact that many views have."""

from collections.abc import Callable
from typing import Any

from tunesmith.dashboards import wording
from tunesmith.dashboards.reader import Row
from tunesmith.dashboards.view import Column, Fact, Tone, address

_CLEAR_GAIN = 1.03  # less is not coloured: two builds of one program can differ by this much
_TONES: dict[str, Tone] = {
    "ok": "good",
    "finished": "good",
    "A is faster": "good",
    "B is faster": "busy",
    "running": "busy",
    "pending": "busy",
    **dict.fromkeys(["wrong", "failed", "crashed", "timeout", "killed", "revoked"], "bad"),
    **dict.fromkeys(["slower", "broken", "fails on A", "fails on B", "fails on both"], "bad"),
}


def tone_of_state(state: str) -> Tone:
    return _TONES.get(state, "plain")


def tone_of_gain(factor: float | None) -> Tone | None:
    return "good" if factor and factor >= _CLEAR_GAIN else None


def bad_if(key: str) -> Callable[[Row], Tone | None]:
    return lambda row: "bad" if row[key] else None


def link_to(page: str, key: str) -> Callable[[Row], str | None]:
    return lambda row: row[key] and address(page, id=row[key])


def number(key: str, title: str, show: Callable[[Any], str] = wording.whole) -> Column:
    return Column(key, title, show, "number")


def time(key: str, title: str) -> Column:
    return number(key, title, wording.duration)


def gain(key: str = "gain", title: str = "Gain") -> Column:
    return Column(key, title, wording.times, "number", tone=lambda row: tone_of_gain(row[key]))


def gain_fact(key: str, title: str, factor: float | None, detail: str | None = None) -> Fact:
    return Fact(key, title, factor, wording.times, detail, tone_of_gain(factor))


def state(key: str, title: str) -> Column:
    return Column(key, title, style="badge", tone=lambda row: tone_of_state(row[key]))


def reference(page: str, key: str, title: str) -> Column:
    return Column(key, title, "#{}".format, link=link_to(page, key))


def interval(row: Row) -> str | None:
    ends = row["low_seconds"], row["high_seconds"]
    return None if None in ends else " to ".join(map(wording.duration, ends))


STOCK_AND_TUNED = (time("stock_seconds", "Stock"), time("seconds", "Tuned"), gain())
TASK = Column("task", "Task", style="name", link=link_to("task", "task_id"))
VARIANT = Column("variant", "Candidate", style="name")
CASE = Column("case", "Case", style="name", detail=lambda row: wording.direction(row["direction"]))
LABEL = Column("label", "Label")
COMMIT = Column("commit", "Commit", wording.commit)
DEVICE = Column("device", "Device", detail=lambda row: row["software"])
WORKLOAD = Column(
    "workload", "Workload", style="name", link=lambda row: address("workload", name=row["workload"])
)
RUNS = (
    reference("run", "run_id", "Run"),
    WORKLOAD,
    state("state", "State"),
    Column("started", "Started", wording.moment),
    time("seconds", "Time"),
    number("trials", "Trials"),
)
