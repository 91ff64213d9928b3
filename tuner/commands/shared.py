"""The options that most commands take, and how they print."""

import json
import sys
from typing import Annotated, Any

import typer

MOST_ID = 2**63 - 1  # that a database takes

Db = Annotated[
    str | None,
    typer.Option(metavar="URL|PATH", help="Default: TUNESMITH_DB, or a file in your data folder."),
]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A Ray cluster: HOST:PORT or auto.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON. Other output goes to stderr.")]


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, default=str))


def say(message: str) -> None:
    print(f"tunesmith: {message}", file=sys.stderr, flush=True)
