"""The note on what was tuned with no script. A capture confirms that again, on real values."""

_MADE_UP = "tuned on made-up values"


def as_made_up(note: str | None) -> str:
    return "; ".join(filter(None, [None if is_made_up(note) else _MADE_UP, note]))


def is_made_up(note: object) -> bool:
    return isinstance(note, str) and note.startswith(_MADE_UP)
