"""What a task's stored trials say of each variant."""

from collections.abc import Iterable
from contextlib import suppress

from tunesmith.space.variant import STOCK, Variant
from tunesmith.storage.records import TrialRecord


def last_words(trials: Iterable[TrialRecord]) -> dict[Variant, TrialRecord]:
    """The latest of each, leaving out damaged ones. Once wrong, all but stock stay so."""
    found: dict[Variant, TrialRecord] = {}
    for trial in trials:
        with suppress(ValueError):
            variant = Variant.from_json(trial.variant)
            # A race shows only now and then, so a later pass proves nothing.
            if variant == STOCK or variant not in found or found[variant].status != "wrong":
                found[variant] = trial
    return found
