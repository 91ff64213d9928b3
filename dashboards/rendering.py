"""Views as HTML."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup, escape

from tunesmith.dashboards import wording
from tunesmith.dashboards.downloads import encoded, to_json
from tunesmith.dashboards.reader import Row
from tunesmith.dashboards.view import Parameters, Section, address

_OWN = files("tunesmith.dashboards") / "static"
ASSETS = {
    "style.css": _OWN / "style.css",
    "icon.svg": _OWN / "icon.svg",
    "plotly.js": files("plotly") / "package_data" / "plotly.min.js",
    "dashboard.js": _OWN / "dashboard.js",
}
# Plotly writes its own styles into the page.
POLICY = (
    "default-src 'none'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; base-uri 'none'"
)


@dataclass(frozen=True)
class Part:
    """The rows of a section that a page has."""

    rows: list[Row]
    place: str = ""  # among the rest, in words
    earlier: str | None = None  # addresses
    later: str | None = None


@dataclass(frozen=True)
class Served:
    """What a template needs to know of the address that was asked for."""

    page: str
    parameters: Parameters
    is_served = True

    def link(self, wanted: str | None) -> str | None:
        return wanted

    def changed(self, **changes: object) -> str:
        return address(self.page, **{**self.parameters, **changes})

    def part(self, section: Section) -> Part:
        count, size = section.rows.count, section.page_size
        offset = self.parameters.offset(section.name, count, size)
        rows, number = section.rows.page(offset, size), offset // size + 1
        if count <= size:
            return Part(rows)

        def to(other: int) -> str:
            return f"{self.changed(**{Parameters.pager(section.name): other})}#{section.name}"

        return Part(
            rows,
            f"{offset + 1:,} to {min(offset + size, count):,} of {count:,}",
            to(number - 1) if offset else None,
            to(number + 1) if offset + size < count else None,
        )


def _prose(text: str) -> Markup:
    """What stands between backticks is a command."""
    parts = [escape(part) for part in text.split("`")]
    if len(parts) % 2 == 0:
        return escape(text)
    code = Markup("<code>{}</code>").format
    return Markup().join(code(part) if place % 2 else part for place, part in enumerate(parts))


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("tunesmith.dashboards"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"json": to_json, "prose": _prose}
_templates.globals["NOTHING"] = wording.NOTHING


def rendered(template: str, **values: Any) -> bytes:
    return encoded(_templates.get_template(template).render(values))
