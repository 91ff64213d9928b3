"""Lookup's one warning. It is logged, since a program may have made warnings errors."""

import logging

_given = False


def warn_once(message: str) -> None:
    global _given
    if not _given:
        _given = True
        logging.getLogger("tunesmith").warning("tunesmith: %s Compiling as stock.", message)


def allow_warning_again() -> None:
    global _given
    _given = False
