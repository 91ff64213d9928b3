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
_BUSY = re.compile("too many|connection slots|starting up|in recovery mode|not yet accepting")
_DEADLOCK = "40P01"
# By default, either end waits a quarter of an hour to two hours for a peer that has vanished.
_SILENT_SECONDS, _PROBE_SECONDS = 30, 5
_GIVING_UP = {
    "keepalives_idle": _PROBE_SECONDS,
    "keepalives_interval": _PROBE_SECONDS,
    "tcp_user_timeout": 1000 * _SILENT_SECONDS,
}
_LOCK = 0x74756E65  # any number that all of our sessions agree on


def engine(url: sa.URL, heard: Callable[[], None] | None) -> sa.Engine:
    seconds = _WATCHED_CONNECT_SECONDS if heard else _CONNECT_SECONDS
    defaults = {"connect_timeout": seconds, **_GIVING_UP}
    server = sa.create_engine(
        url,
        pool_pre_ping=True,
        # Prepared statements are named for a session, which a pooler may share.
        connect_args={"prepare_threshold": None}
        | {name: value for name, value in defaults.items() if name not in url.query},
        client_encoding="utf8",
        # Under a stricter default, a transaction would not see what it had waited for.
        isolation_level="READ COMMITTED",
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


def is_interruption(error: Exception) -> bool:
    return isinstance(error, sa.exc.DBAPIError) and (
        error.connection_invalidated or getattr(error.orig, "sqlstate", None) == _DEADLOCK
    )


def limit_silence(connection: sa.Connection, *, may_pause: bool) -> None:
    """Have the server end this transaction, and free its locks, if we vanish or freeze.

    Not for the session, which a pooler shares, or refuses options for.
    """
    limit = 1000 * _SILENT_SECONDS
    settings = {
        "tcp_keepalives_idle": _PROBE_SECONDS,
        "tcp_keepalives_interval": _PROBE_SECONDS,
        "tcp_user_timeout": limit,
        "idle_in_transaction_session_timeout": 0 if may_pause else limit,
    }
    calls = (f"set_config('{name}', '{value}', true)" for name, value in settings.items())
    connection.exec_driver_sql(f"SELECT {', '.join(calls)}")


def lock(connection: sa.Connection) -> None:
    """Until the transaction ends."""
    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK)))
