"""One run of the real search and scheduler, with a landscape in place of the workers."""

import math
import random
from collections import deque
from dataclasses import dataclass
from functools import partial

from tunesmith.replay.landscape import Shape
from tunesmith.replay.ledger import Ledger, Searched
from tunesmith.search.branch import FIRST_BATCH, Manner
from tunesmith.search.explorer import Member
from tunesmith.search.family import Family
from tunesmith.search.grid import point_of
from tunesmith.search.samplers import OURS
from tunesmith.search.scheduler import Claim, Scheduler, Turn
from tunesmith.search.search import Screened, Search

IN_FLIGHT = 8  # proposals; results come back in the order that they were asked for
# Evaluations for each shape. With fewer, none is spent on a binary just because it is built.
_PLENTY = 256


@dataclass(frozen=True)
class Terms:
    evaluations: int | None = None  # for each shape
    sampler: str = OURS
    alone: bool = False

    def manner(self, family: Family, shape: Shape, seed: int) -> Manner:
        sizes = {name: size for name, size in shape.sizes.items() if type(size) is int}
        reuses = self.evaluations is None or self.evaluations >= _PLENTY
        member = Member(family, str(shape.sizes), sizes, "kernel" if reuses else None)
        if self.evaluations is None:
            return Manner(member, self.sampler, seed)
        # Those that are given are all spent.
        return Manner(member, self.sampler, seed, 0.0, min(FIRST_BATCH, self.evaluations // 2))


def rehearse(shapes: list[Shape], terms: Terms, seed: int) -> Ledger:
    """These shapes share what they learn, their binaries and their evaluations."""
    ledger, scheduler, family = Ledger(shapes, seed), Scheduler(IN_FLIGHT), Family()
    searched: dict[Claim, Searched] = {}
    left = math.inf if terms.evaluations is None else terms.evaluations * len(shapes)

    def may_go_on(claim: Claim, bid: float) -> bool:
        """No shape goes without."""
        return left > len(unstarted) - (claim in unstarted)

    for each in random.Random(seed).sample(ledger.searches, len(shapes)):
        search = Search(each.shape.space, {}, manner=terms.manner(family, each.shape, seed))
        # Regret is a ratio, so a slow shape counts for no more than a quick one.
        claim = Claim(search, weight=1.0)
        claim.may_go_on = partial(may_go_on, claim)
        scheduler.add(claim)
        searched[claim] = each
    unstarted = set(searched)
    in_flight: deque[Turn] = deque()
    while True:
        while turn := scheduler.next_turn():
            unstarted.discard(turn.claim)
            in_flight.append(turn)
            left -= 1
        if not in_flight:
            return ledger
        turn = in_flight.popleft()
        each = searched[turn.claim]
        point = point_of(each.shape.space.branches[0], turn.variant)
        seconds = each.shape.rows[point].compile_seconds
        scheduler.end(turn, Screened(ledger.evaluate(each, point), seconds))
