"""Numbers and stored text as people read them."""


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds >= 100:
        return f"{seconds / 60:.0f} min" if seconds >= 600 else f"{seconds:.0f} s"
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} us"


def gain(stock_seconds: float | None, seconds: float | None) -> float | None:
    return stock_seconds / seconds if stock_seconds and seconds else None


def times(factor: float | None) -> str:
    return "-" if factor is None else f"{factor:.2f}x"


def printable(stored: object) -> str:
    """Whoever can write to the database must not control the terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in str(stored))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
