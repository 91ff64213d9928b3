"""Stored text on its way into a CSV file, which a spreadsheet may open."""

_FORMULA = ("=", "+", "-", "@")


def inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading quote."""
    if not isinstance(cell, str):
        return cell
    is_risky = cell.lstrip().startswith(_FORMULA) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_risky else cell
