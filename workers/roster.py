"""Following a cluster's nodes as they join and go, and saying which are left out and why."""

import asyncio
import time
from dataclasses import dataclass, field

from tunesmith.workers.errors import ClusterError, DiskFull, Lost, NoDevice, Unfit, describe
from tunesmith.workers.nodes import Node, living_nodes
from tunesmith.workers.shares import shares_of
from tunesmith.workers.team import BUSY, REST_SECONDS, STARTING, Commons, Team

_LOOK_SECONDS = 1.0
_LOOKS_BEFORE_SAYING = 10
_LOOKS_WITHOUT_DEVICE = 600  # long enough for a cloud to replace a node
_FIRST_DISK_REST, _MOST_DISK_REST = 5.0, 300.0  # seconds; it doubles while the disk stays full


@dataclass
class _Member:
    node: Node
    task: "asyncio.Task[None]" = field(init=False)
    teams: list[Team] = field(default_factory=list)
    state: str = STARTING  # while it has no teams
    may_have_device: bool = True


class Roster:
    def __init__(self, commons: Commons) -> None:
        self._commons = commons
        self._members: dict[str, _Member] = {}
        self._task: asyncio.Task[None] | None = None
        self._last_said: dict[Node, str] = {}

    def start(self) -> None:
        self._task = self._task or asyncio.create_task(self._follow())

    def stop(self, why: ClusterError) -> None:
        self._commons.seats.fail(why)
        self._commons.workshops.fail(why)
        for task in filter(None, [self._task, *(each.task for each in self._members.values())]):
            task.cancel()
        for worker in self._commons.workers:
            worker.stop()

    def states(self) -> dict[Node, str]:
        """What each node does for this pool, or why it does nothing."""
        return {
            each.node: "; ".join(dict.fromkeys(t.state for t in each.teams)) or each.state
            for each in self._members.values()
        }

    async def _follow(self) -> None:
        try:
            await self._look_until_hopeless()
        except ClusterError as error:
            self.stop(error)

    async def _look_until_hopeless(self) -> None:
        has_had_device, has_said, looks = False, False, 0
        while looks < _LOOKS_WITHOUT_DEVICE:
            self._update(await living_nodes())
            await asyncio.sleep(_LOOK_SECONDS)
            await self._commons.is_used.wait()  # a pool that only warms up has no device yet
            members = self._members.values()
            if self._commons.seats.taken:
                has_had_device, has_said, looks = True, False, 0
            elif not (has_had_device or any(each.may_have_device for each in members)):
                raise NoDevice(f"The Ray cluster has no {self._wanted}. {self.account}")
            elif (looks := looks + 1) >= _LOOKS_BEFORE_SAYING and not has_said:
                is_busy = any(team.state == BUSY for each in members for team in each.teams)
                if has_said := has_had_device or is_busy:
                    self._commons.say(f"Waiting for a {self._wanted}. {self.account}")
        minutes = _LOOKS_WITHOUT_DEVICE * _LOOK_SECONDS / 60
        raise NoDevice(f"No {self._wanted} came within {minutes:g} minutes. {self.account}")

    @property
    def _wanted(self) -> str:
        return f"usable {self._commons.target.model}"

    @property
    def account(self) -> str:
        nodes: dict[str, list[str]] = {}
        for node, state in self.states().items():
            nodes.setdefault(state, []).append(str(node))
        return " ".join(f"{_some(names)}: {state}." for state, names in nodes.items())

    def _update(self, nodes: list[Node]) -> None:
        for gone in self._members.keys() - {node.id for node in nodes}:
            member = self._members.pop(gone)
            if member.task.cancel():
                self._tell(member.node, "has gone. Its trials run elsewhere")
        for node in nodes:
            if node.id not in self._members:
                member = self._members[node.id] = _Member(node)
                member.task = asyncio.create_task(self._employ(member))
                member.task.add_done_callback(self._stop_if_failed)

    def _stop_if_failed(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and (error := task.exception()):
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            self.stop(ClusterError(f"Workers cannot be started: {describe(cause)}"))

    async def _employ(self, member: _Member) -> None:
        try:
            shares = shares_of(member.node, self._commons.target)
            member.may_have_device = any(share.device for share in shares)
            await self._require_versions(member)
        except Unfit as unfit:
            member.state = self._leave_out(member.node, unfit)
        else:
            member.teams = [Team(member.node, share, self._commons) for share in shares]
            async with asyncio.TaskGroup() as tasks:
                for team in member.teams:
                    tasks.create_task(self._keep(team, member))
        member.may_have_device = False

    async def _require_versions(self, member: _Member) -> None:
        while True:
            try:
                return await member.node.require_our_versions()
            except Lost as lost:
                member.state = str(lost)
                await asyncio.sleep(REST_SECONDS)

    async def _keep(self, team: Team, member: _Member) -> None:
        node, disk_rest, keeper = member.node, _FIRST_DISK_REST, asyncio.current_task()
        assert keeper
        while not keeper.cancelling():  # a task group that is failing swallows a cancellation
            started = time.monotonic()
            try:
                await asyncio.create_task(team.work())
            except Unfit as unfit:
                team.state = self._leave_out(node, unfit, is_whole=len(member.teams) == 1)
                return
            except DiskFull as full:
                if time.monotonic() - started > _MOST_DISK_REST:
                    disk_rest = _FIRST_DISK_REST
                team.state = str(full)
                self._tell(node, f"rests for {disk_rest:.0f} s: {full}")
                await asyncio.sleep(disk_rest)
                disk_rest = min(2 * disk_rest, _MOST_DISK_REST)
            except Lost as lost:
                team.state = str(lost)
                await asyncio.sleep(REST_SECONDS)

    def _leave_out(self, node: Node, unfit: Unfit, *, is_whole: bool = True) -> str:
        if node.cores or node.gpus:  # a head that offers nothing is no news
            self._tell(node, f"{'is' if is_whole else 'has a GPU'} left out: {unfit}")
        return str(unfit)

    def _tell(self, node: Node, news: str) -> None:
        """Once, however many of its devices it is true of."""
        if self._last_said.get(node) != news:
            self._last_said[node] = news
            self._commons.say(f"The node {node} {news}.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
