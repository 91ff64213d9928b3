"""A view as data. Its page, its CSV and JSON, and the report are all made from this."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol
from urllib.parse import urlencode

from tunesmith.dashboards.reader import Row
from tunesmith.storage.batches import batches

Figure = dict[str, Any]  # as Plotly takes it
Tone = Literal["good", "bad", "busy", "plain"]
SUMMARY = "summary"  # what a view's facts are downloaded as

_MOST_ID = 2**63 - 1  # that a database takes


class RequestError(Exception):
    """What was asked for cannot be shown. The message says why."""

    def __init__(self, message: str, status: int = 404) -> None:
        super().__init__(message)
        self.status = status


class Rows(Protocol):
    @property
    def count(self) -> int: ...

    def page(self, offset: int, limit: int) -> list[Row]: ...

    def __iter__(self) -> Iterator[Row]: ...


@dataclass(frozen=True)
class Listed:
    rows: list[Row]
    finish: Callable[[list[Row]], list[Row]] = list  # for what is too slow to do to all of them

    @property
    def count(self) -> int:
        return len(self.rows)

    def page(self, offset: int, limit: int) -> list[Row]:
        return self.finish(self.rows[offset : offset + limit])

    def __iter__(self) -> Iterator[Row]:
        return (row for batch in batches(self.rows) for row in self.finish(batch))


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    show: Callable[[Any], str] = str  # never given None
    style: Literal["text", "number", "name", "badge"] = "text"
    link: Callable[[Row], str | None] | None = None
    tone: Callable[[Row], Tone | None] | None = None
    detail: Callable[[Row], str | None] | None = None  # a second, smaller line


@dataclass(frozen=True)
class Choice:
    """A parameter of the address, which the reader picks from a list."""

    parameter: str
    title: str
    options: Mapping[str, str]  # titles, by value
    chosen: str

    @property
    def is_open(self) -> bool:
        return len(self.options) > 1


@dataclass(frozen=True)
class Listing:
    title: str
    lines: Sequence[tuple[str, bool]]  # with whether each is marked


@dataclass(frozen=True)
class Section:
    """With no columns it has no table, and its rows are only downloaded."""

    name: str
    title: str
    about: str
    rows: Rows
    columns: Sequence[Column] = ()
    figures: Sequence[Figure] = ()
    listings: Sequence[Listing] = ()
    choices: Sequence[Choice] = ()
    complete: Iterable[Row] | None = None  # for downloads, where `rows` are a digest of it
    if_empty: str | None = None  # with none, an empty section is left out
    is_half: bool = False  # of the page's width
    page_size: int = 25

    @property
    def download(self) -> Iterable[Row]:
        return self.rows if self.complete is None else self.complete


@dataclass(frozen=True)
class Fact:
    key: str
    title: str
    value: Any
    show: Callable[[Any], str] = str
    detail: str | None = None
    tone: Tone | None = None
    filled: float | None = None  # how much of a progress bar


@dataclass(frozen=True)
class View:
    kind: str  # the line above the title
    title: str
    about: str = ""
    facts: Sequence[Fact] = ()
    sections: Sequence[Section] = ()  # the first is what a plain CSV download has
    links: Mapping[str, str] = field(default_factory=dict)  # addresses, by title
    choices: Sequence[Choice] = ()
    commands: Mapping[str, str] = field(default_factory=dict)  # to run first, with what each does
    is_live: bool = False

    def downloads(self) -> dict[str, Iterable[Row]]:
        summary = [{fact.key: fact.value for fact in self.facts}] if self.facts else []
        return {**{each.name: each.download for each in self.sections}, SUMMARY: summary}


class Parameters(dict[str, str]):
    """Those of an address."""

    def number(self, name: str, default: int | None = None) -> int:
        text = self.get(name, "")
        if not text and default is not None:
            return default
        if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= _MOST_ID):
            raise RequestError(f"The address needs a whole number for `{name}`.", 400)
        return int(text)

    @staticmethod
    def pager(section: str) -> str:
        return f"{section}_page"

    def offset(self, section: str, count: int, size: int) -> int:
        """Of the page that was asked for, or of the nearest that there is."""
        return max(0, min(self.number(self.pager(section), 1) - 1, (count - 1) // size)) * size

    def text(self, name: str) -> str:
        if name not in self:
            raise RequestError(f"The address needs a value for `{name}`.", 400)
        return self[name]

    def choice(self, name: str, title: str, options: Mapping[str, str]) -> Choice:
        """The first, unless another was asked for. One choice may change the next's options."""
        chosen = self[name] if self.get(name) in options else next(iter(options), "")
        return Choice(name, title, options, chosen)


def address(page: str, /, **parameters: object) -> str:
    """Relative, so that the dashboard also works under a proxy's prefix."""
    given = {name: value for name, value in parameters.items() if value is not None}
    query = urlencode(given, errors="backslashreplace")
    return f"{page or './'}{'?' if query else ''}{query}"
