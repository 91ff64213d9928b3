"""The actors that compile, one build at a time each."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tunesmith.workers.errors import Lost, OutOfTime, TrialError
from tunesmith.workers.patience import Patience
from tunesmith.workers.protocol import Build, Candidate
from tunesmith.workers.recent import Recent
from tunesmith.workers.setbacks import Setbacks
from tunesmith.workers.worker import Worker
from tunesmith.workers.workshops import Workshops

_KINDS_REMEMBERED = 1024


class Built(NamedTuple):
    build: Build
    seconds: float


class Terms(NamedTuple):
    deadline: float
    may_be_cut: bool
    family: object  # whose compiles it is compared with, if it names no `build_kind`


class Builders:
    def __init__(self, workshops: Workshops) -> None:
        self._workshops = workshops
        self._patience: Recent[Patience] = Recent(_KINDS_REMEMBERED)
        # For each type of candidate, the latest process of each builder that has compiled one.
        self._warm: defaultdict[type, WeakKeyDictionary[Worker, int]] = defaultdict(
            WeakKeyDictionary
        )

    async def build(self, candidate: Candidate, limit: float, terms: Callable[[], Terms]) -> Built:
        """`terms` is asked once a builder is free."""
        setbacks, needs_device = Setbacks(), getattr(candidate, "builds_beside_device", False)
        while True:
            try:
                async with self._workshops.builder(needs_device=needs_device) as builder:
                    if setbacks.deaths:  # or the death of one node could count several times
                        await builder.require_alive()
                    builder.retire_if_old()
                    return await self._build_on(builder, candidate, limit, terms())
            except Lost as lost:
                setbacks.note(lost)

    async def _build_on(
        self, builder: Worker, candidate: Candidate, limit: float, terms: Terms
    ) -> Built:
        warm, patience = self._warm[type(candidate)], self._patience_with(candidate, terms.family)
        # A process's first compile pays for imports, unless its parent has done them.
        is_warm = builder in warm and (builder.forks_warm or warm[builder] == builder.generation)
        cut = patience.seconds if is_warm and terms.may_be_cut else math.inf
        left = terms.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        was_used = builder.calls > 0
        try:
            built: Built = await builder.call("building", min(limit, cut, left), _build, candidate)
        except TrialError as error:
            if error.was_killed:
                raise Lost(error.reason, is_suspicious=True) from None
            if was_used and error.may_be_inherited:
                return await self._build_on(builder, candidate, limit, terms)
            if error.status != "timeout" or limit <= min(cut, left):
                raise
            if left <= cut:
                raise OutOfTime from None
            patience.note(cut)
            reason = f"its compile was cut off at {cut:.0f} s, far beyond others of its kind"
            raise TrialError("timeout", reason) from None
        if not built.build.from_cache:
            warm[builder] = builder.generation
            if is_warm:
                patience.note(built.seconds)
        return built

    def _patience_with(self, candidate: Candidate, family: object) -> Patience:
        kind = type(candidate), getattr(candidate, "build_kind", None) or family
        patience = self._patience.get(kind) or Patience()
        self._patience.put(kind, patience)
        return patience


def _build(candidate: Candidate) -> Built:
    started = time.monotonic()
    return Built(candidate.build(), time.monotonic() - started)
