"""Plotly figures as plain data. Plotly reads tags in labels, so all text is escaped here."""

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tunesmith.dashboards import wording
from tunesmith.dashboards.view import Figure

# Each can be read on a light page and on a dark one.
BLUE, GREY, RED = "#3b82f6", "#94a3b8", "#ef4444"
PALETTE = (BLUE, "#f59e0b", "#10b981", "#a855f7", "#06b6d4", "#ec4899", "#84cc16", "#b45309")
MOST_BARS = 12

_LABEL_LENGTH, _TICK_LENGTH, _HOVER_LENGTH = 72, 22, 60
_BAR, _LABEL = 14, 28  # pixels

Values = Sequence[float | None]


@dataclass(frozen=True)
class Bars:
    name: str
    values: Values
    colour: str = BLUE


@dataclass(frozen=True)
class Series:
    name: str
    x: Sequence[Any]
    y: Values
    hovers: Sequence[Sequence[str]] = ()  # lines for each point
    colour: str = BLUE
    style: Literal["line", "steps", "points", "dashes", "crosses"] = "line"
    low: Values = ()
    high: Values = ()


def stock_and_tuned(stock: Values, tuned: Values) -> list[Bars]:
    return [Bars("Stock", stock, GREY), Bars("Tuned", tuned)]


def colour(place: int) -> str:
    return PALETTE[place % len(PALETTE)]


def text(plain: str, most: int = _LABEL_LENGTH) -> str:
    return html.escape(wording.shortened(plain, most), quote=False)


def _hover(lines: Sequence[str]) -> str:
    return "<br>".join(text(line, _HOVER_LENGTH) for line in lines if line)


def axis(title: str = "", **settings: Any) -> dict[str, Any]:
    return {"title": {"text": text(title)}, **settings}


def time_axis(title: str = "", **settings: Any) -> dict[str, Any]:
    return axis(
        title,
        exponentformat="SI",
        minexponent=0,
        ticksuffix="s",
        minorloglabels="complete",
        **settings,
    )


def count_axis(title: str, most: int) -> dict[str, Any]:
    return axis(title, dtick=1) if most < 8 else axis(title)


def named_axis(title: str, names: Sequence[str], most: int = 12) -> dict[str, Any]:
    """For points placed at 0, 1, 2 and on. Equal names stay apart, and many are thinned."""
    places = range(0, len(names), 1 + (len(names) - 1) // most if names else 1)
    ticks = [text(names[place], _TICK_LENGTH) for place in places]
    ends = [-0.5, len(names) - 0.5]
    return axis(title, tickvals=[*places], ticktext=ticks, range=ends, showgrid=False)


def bars(
    labels: Sequence[str],
    groups: Sequence[Bars],
    show: Callable[[float], str],
    *,
    scale: Literal["shared", "by row", "of a whole"] = "shared",
) -> Figure:
    """A row for each label, with a bar of each group."""
    rows = zip(*(group.values for group in groups), strict=True)
    longest = [max(value or 0 for value in row) for row in rows]
    most = max([*longest, scale == "of a whole"])
    scales = longest if scale == "by row" else [most] * len(longest)
    row = _LABEL + _BAR * len(groups)
    traces = []
    for place, group in enumerate(groups):
        shown = ["" if value is None else text(show(value)) for value in group.values]
        traces.append(
            {
                "type": "bar",
                "orientation": "h",
                "name": text(group.name),
                "x": [wording.ratio(*pair) or 0 for pair in zip(group.values, scales, strict=True)],
                "y": [*range(len(labels))],
                "width": (_BAR - 2) / row,
                "offset": place * _BAR / row,
                "marker": {"color": group.colour, "cornerradius": 3},
                "text": shown,
                "textposition": "outside",
                "constraintext": "none",
                "cliponaxis": False,
                "hoverinfo": "skip",
            }
        )
    values: Figure = {"visible": False, "range": [0, 1], "fixedrange": True}
    if scale == "of a whole":
        values |= {
            "visible": True,
            "tickvals": [0, 0.5 / most, 1 / most],
            "ticktext": ["0", "50%", "100%"],
        }
    return _labelled_rows(traces, labels, row, values, right=64)


def intervals(labels: Sequence[str], groups: Sequence[Series]) -> Figure:
    """A row for each label. Each series has a time in `y` for the rows in `x`."""
    traces = []
    for each in groups:
        trace = _trace(each)
        trace["x"], trace["y"] = trace["y"], [place + 0.15 for place in each.x]
        if "error_y" in trace:
            trace["error_x"] = trace.pop("error_y")
        traces.append(trace)
    return _labelled_rows(traces, labels, _LABEL + _BAR, time_axis(rangemode="tozero"), right=12)


def _labelled_rows(
    traces: list[Figure], labels: Sequence[str], row: int, values: Figure, right: int
) -> Figure:
    """Labels stand above their rows, where a narrow screen has room for them."""
    anchor = {"xref": "paper", "x": 0, "xanchor": "left", "yanchor": "bottom", "showarrow": False}
    lead = (_LABEL - 4) / row
    top, bottom = 30 * (len(traces) > 1), 30 * values.get("visible", True)
    layout = {
        "height": max(row * len(labels) + top + bottom, 60),
        "margin": {"l": 2, "r": right, "t": top, "b": bottom},
        "showlegend": len(traces) > 1,
        "barmode": "overlay",
        "xaxis": values,
        "yaxis": {"visible": False, "range": [len(labels) - lead, -lead], "fixedrange": True},
        "annotations": [{**anchor, "y": at, "text": text(each)} for at, each in enumerate(labels)],
    }
    return {"data": traces, "layout": layout}


def plot(series: Sequence[Series], x: Figure, y: Figure) -> Figure:
    layout = {"height": 340, "xaxis": x, "yaxis": y, "showlegend": len(series) > 1}
    return {"data": [*map(_trace, series)], "layout": layout}


def shaded(figure: Figure, count: int) -> Figure:
    """Over the first `count` places of a named axis."""
    area = {"type": "rect", "x0": -0.5, "x1": count - 0.5, "yref": "paper", "y0": 0, "y1": 1}
    shapes = [area | {"fillcolor": GREY, "opacity": 0.15, "line": {"width": 0}}] if count else []
    return figure | {"layout": figure["layout"] | {"shapes": shapes}}


def _trace(series: Series) -> Figure:
    is_crowded = len(series.x) > 60
    modes = {
        "line": "lines" if is_crowded else "lines+markers",
        "steps": "lines",
        "dashes": "lines",
    }
    trace: Figure = {
        "type": "scatter",
        "name": text(series.name, 48),
        "x": series.x,
        "y": series.y,
        "mode": modes.get(series.style, "markers"),
        "line": {
            "color": series.colour,
            "shape": "hv" if series.style == "steps" else "linear",
            "dash": "dot" if series.style == "dashes" else "solid",
        },
        "marker": {"color": series.colour, "size": 5 if is_crowded else 8},
        "hovertext": [*map(_hover, series.hovers)],
        "hoverinfo": "text" if series.hovers else "skip",
    }
    if series.style == "crosses":
        trace["marker"] |= {"symbol": "x", "size": 13}
    if series.low:
        trace["error_y"] = {
            "array": _differences(series.high, series.y),
            "arrayminus": _differences(series.y, series.low),
            "color": series.colour,
            "thickness": 1.5,
        }
    return trace


def _differences(above: Values, below: Values) -> Values:
    return [None if a is None or b is None else a - b for a, b in zip(above, below, strict=True)]


def heat_map(
    x: tuple[str, Sequence[str]], y: tuple[str, Sequence[str]], gains: Sequence[Values]
) -> Figure:
    """Each axis is a title and its values. `gains` has a row for each of `y`."""
    shown = [[wording.times(gain) if gain else "" for gain in row] for row in gains]
    trace = {
        "type": "heatmap",
        "z": gains,
        "text": shown,
        "texttemplate": "%{text}" if len(x[1]) <= 12 and len(y[1]) <= 16 else "",
        "hovertext": [
            [
                _hover([f"{x[0]} {a}", f"{y[0]} {b}", gain])
                for a, gain in zip(x[1], row, strict=True)
            ]
            for b, row in zip(y[1], shown, strict=True)
        ],
        "hoverinfo": "text",
        "hoverongaps": False,
        "colorscale": [[0, "#eaf2fe"], [1, "#4b94f7"]],
        "textfont": {"color": "#0f172a"},
        "showscale": False,
        "xgap": 3,
        "ygap": 3,
    }
    layout = {
        "height": min(100 + 40 * len(y[1]), 520),
        "margin": {"t": 4},
        "xaxis": named_axis(*x),
        "yaxis": named_axis(*y, most=16),
    }
    return {"data": [trace], "layout": layout}
