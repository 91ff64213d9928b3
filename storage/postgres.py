"""Connecting to a PostgreSQL server, which may be busy or restarting."""

import random
import re
import time
from collections.abc import Callable

import sqlalchemy as sa

from tunesmith.storage.columns import from_strict_json, to_strict_json

_CONNECT_SECONDS = 5
_WATCHED_CONNECT_SECONDS = 30  # a place far back in a crowd must not be lost
# Seconds between tries. Each costs the server a process, so a crowd must back off and spread out.
_FIRST_PAUSE, _MOST_PAUSE = 0.4, 1.5
# libpq gives no code for a refused connection, only the server's words.
_BUSY = re.compile("too many|connection slots|starting up")
_LOCK = 0x74756E65  # any number that all of our sessions agree on


def engine(url: sa.URL, heard: Callable[[], None] | None) -> sa.Engine:
    seconds = _WATCHED_CONNECT_SECONDS if heard else _CONNECT_SECONDS
    server = sa.create_engine(
        url,
        pool_pre_ping=True,
        connect_args={"connect_timeout": seconds, "client_encoding": "utf8"},
        json_serializer=to_strict_json,
        json_deserializer=from_strict_json,
        use_native_hstore=False,  # looking for it costs a query
    )
    if heard:
        _listen(server, heard)
    return server


def _listen(server: sa.Engine, heard: Callable[[], None]) -> None:
    def hear_refusal(context: sa.engine.ExceptionContext) -> None:
        if _BUSY.search(str(context.original_exception)):
            heard()

    sa.event.listen(server, "connect", lambda *_: heard(), insert=True)
    sa.event.listen(server, "checkout", lambda *_: heard())
    sa.event.listen(server, "handle_error", hear_refusal)


def connect(server: sa.Engine, patience: float, *, has_answered: bool) -> sa.Connection:
    """Waits for a server that is busy, or that has answered before and so should be back."""
    deadline, pause = time.monotonic() + patience, _FIRST_PAUSE
    while True:
        try:
            return server.connect()
        except sa.exc.OperationalError as error:
            if time.monotonic() >= deadline or not (has_answered or _BUSY.search(str(error.orig))):
                raise
        time.sleep(random.SystemRandom().uniform(0, pause))  # the program's seed is its own
        pause = min(2 * pause, _MOST_PAUSE)


def has_table(connection: sa.Connection, name: str) -> bool:
    """Reflection costs both sides more than the rest of a lookup."""
    query = sa.text("SELECT 1 FROM pg_class WHERE relname = :name AND pg_table_is_visible(oid)")
    return connection.scalar(query, {"name": name}) is not None


def lock(connection: sa.Connection) -> None:
    """Until the transaction ends."""
    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK)))
