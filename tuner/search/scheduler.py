"""Giving each free builder to the search with the most time left to gain."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tunesmith.search.family import Family
from tunesmith.search.search import Screened, Search
from tunesmith.space.variant import Variant

# Bids are renewed one at a time, from the top, until one is this near the next's older bid.
_NEAR_ENOUGH = 0.5
# Times its share of the builders, by weight. Trials chosen before any result are mostly wasted.
_MOST_OF_SHARE = 2


@dataclass(eq=False)
class Claim:
    """A search, while it competes for builders."""

    search: Search
    weight: float  # what a given share of its time is worth
    may_go_on: Callable[[float], bool] = lambda bid: True
    bid: float | None = math.inf  # the latest; None while it has nothing to try
    pending: int = 0
    building: int = 0  # of those pending

    @cached_property
    def binaries(self) -> str | None:
        return self.search.manner.member.binaries

    @cached_property
    def family(self) -> Family:
        return self.search.manner.member.family


class Turn(NamedTuple):
    claim: Claim
    variant: Variant
    builds: bool


class Scheduler:
    def __init__(self, builders: int) -> None:
        self.builders = builders  # it may change
        self._building = 0
        self._claims: list[Claim] = []
        self._may_reuse: dict[Claim, None] = {}  # since a peer has had something built

    def add(self, claim: Claim) -> None:
        self._claims.append(claim)
        self._may_reuse[claim] = None

    def remove(self, claim: Claim) -> None:
        self._claims.remove(claim)
        self._may_reuse.pop(claim, None)

    def next_turn(self) -> Turn | None:
        """The next trial to start. One that needs no new build does not wait for a builder."""
        while self._may_reuse:
            claim = next(iter(self._may_reuse))
            if claim.may_go_on(math.inf) and (variant := claim.search.ask_built()):
                claim.pending += 1
                return Turn(claim, variant, builds=False)
            del self._may_reuse[claim]
        while self._building < self.builders and (bids := self._bids()):
            claim = max(bids, key=bids.__getitem__)
            del bids[claim]
            offer = claim.search.offer()
            claim.bid = claim.weight * offer.gain if offer else None
            if claim.bid is None or not claim.may_go_on(claim.bid):
                claim.bid = None
            elif not claim.bid < _NEAR_ENOUGH * max(bids.values(), default=0):  # nor on NaN
                return self._start(claim)
        return None

    def end(self, turn: Turn, screened: Screened | None) -> None:
        """With None, the trial was cut short, and its search stays unfinished."""
        claim = turn.claim
        claim.pending -= 1
        claim.building -= turn.builds
        self._building -= turn.builds
        if screened:
            claim.search.tell(turn.variant, *screened)
        if claim.bid is None:
            claim.bid = math.inf

    def spent(self) -> list[Claim]:
        """Those that have nothing left to try, and no peer that may yet build for them."""
        idle = [claim for claim in self._claims if claim.bid is None and not claim.pending]
        busy = {claim.binaries for claim in self._claims if claim not in idle} if idle else ()
        return [claim for claim in idle if claim.binaries is None or claim.binaries not in busy]

    def _bids(self) -> dict[Claim, float]:
        """Of those with room for another build. One has room whenever a builder is free.

        Relatives pool their shares, since each learns from the trials of the others.
        """
        bids = {claim: claim.bid for claim in self._claims if claim.bid is not None}
        per_weight = _MOST_OF_SHARE * self.builders / (sum(claim.weight for claim in bids) or 1)
        room: dict[Family, float] = defaultdict(float)
        for claim in bids:
            room[claim.family] += per_weight * claim.weight - claim.building
        return {claim: bid for claim, bid in bids.items() if room[claim.family] >= 0}

    def _start(self, claim: Claim) -> Turn:
        variant = claim.search.ask()
        assert variant
        claim.pending += 1
        claim.building += 1
        self._building += 1
        if claim.binaries:
            peers = (c for c in self._claims if c.binaries == claim.binaries and c is not claim)
            self._may_reuse.update(dict.fromkeys(peers))
        return Turn(claim, variant, builds=True)
