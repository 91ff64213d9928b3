"""From what the user typed to a database URL, and back to text that is safe to show."""

import os
import re
from pathlib import Path

import platformdirs
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from tunesmith.storage.errors import StorageError

_FORMS = "Give a file path, sqlite:///PATH or postgresql://USER:PASSWORD@HOST/NAME."
# A mistyped URL must not become a file, least of all one with a password in its name.
_MEANT_AS_URL = re.compile(r"[A-Za-z][\w+]+:|.*://|.*:.*@|.*\b(password|dbname) ?=")


def default_path() -> Path:
    return platformdirs.user_data_path("tunesmith") / "tunesmith.db"


def resolve(location: str | os.PathLike[str] | None, folder: str = ".") -> URL:
    """The URL for `location`, or else for TUNESMITH_DB, or else for the default file.

    A relative path starts at `folder`.
    """
    text = os.fspath(location or os.environ.get("TUNESMITH_DB") or default_path())
    if not is_meant_as_url(text):
        return file_url(text, folder)
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise StorageError(f"The database URL cannot be read. {_FORMS}") from None
    if url.host and "@" in f"{url.host}/{url.database}":
        raise StorageError("The database URL has an @ in its password: write it as %40.")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite":
        raise StorageError(f"Databases of type '{url.drivername}' are not supported. {_FORMS}")
    if url.host or url.database in (None, "", ":memory:"):
        raise StorageError(f"The SQLite URL names no file. {_FORMS}")
    return file_url(str(url.database), folder)


def is_meant_as_url(text: str) -> bool:
    return bool(_MEANT_AS_URL.match(text))


def file_url(path: str, folder: str = ".") -> URL:
    return URL.create("sqlite", database=str(Path(folder, os.path.expanduser(path)).absolute()))


def file_of(url: URL) -> Path | None:
    return Path(str(url.database)) if url.drivername == "sqlite" else None


def require_writable(file: Path) -> None:
    """Only the default file's folders are made. SQLite keeps its journal beside the file."""
    folder = file.parent
    if file == default_path():
        folder = next(each for each in file.parents if os.path.exists(each))
    elif not folder.is_dir():
        raise StorageError(f"The database's folder {folder} does not exist.")
    needed = [folder, file] if os.path.exists(file) else [folder]
    if not (folder.is_dir() and all(os.access(each, os.W_OK) for each in needed)):
        raise StorageError(
            f"The database {file} cannot be written there. Name another with --db or TUNESMITH_DB."
        )


def to_text(url: URL) -> str:
    """What `resolve` reads back as the same URL, from any folder. It holds the password."""
    return url.render_as_string(hide_password=False)


def display(url: URL) -> str:
    return str(file_of(url) or url.set("postgresql", query={}).render_as_string(hide_password=True))
