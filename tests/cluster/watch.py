"""Starting jobs on a bed, following them in the database, and auditing what they leave."""

import multiprocessing
from collections import Counter
from contextlib import suppress

import psycopg
from psycopg.rows import namedtuple_row

from tests.cluster.bed import ACTOR, ZYGOTE, wait_until
from tests.cluster.job import BLOCKS, SITES, Job, best_block

_MOST_RUNS = 8

# Each job is a process of its own, forked from one that has paid for the imports.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["ray", "tests.cluster.job"])


class Watched:
    def __init__(self, bed, name, target):
        self.bed, self.runs, self.hangs = bed, 0, 0
        self.job = Job(name, target, bed.server.url(), bed.folder)
        self._committed, self._connection = {}, self._connect()
        self.start()

    def start(self):
        self.runs += 1
        assert self.runs <= _MOST_RUNS, f"the job keeps failing:\n{self.said()}"
        self.process = _PROCESSES.Process(target=self.job.run)
        self.process.start()

    def said(self):
        return self.job.log.read_text() if self.job.log.exists() else ""

    def trials(self):
        """Each as it was first seen committed, which is how it must be at the end."""
        new = self._rows("trials", f"and x.id > {max(self._committed, default=0)}")
        self._committed |= {trial.id: trial for trial in new}
        return self._committed.values()

    def builders(self):
        return {trial.build["built on"] for trial in self.trials() if trial.build}

    def timers(self):
        return {trial.conditions["timed on"] for trial in self.trials() if trial.conditions}

    def until(self, condition, what):
        """It is run again whenever it has failed."""

        def is_so():
            if self.process.exitcode:
                self.start()
            return condition()

        return wait_until(is_so, f"{what} in {self.job.name}")

    def go_on(self, trials=1):
        wanted = len(self.trials()) + trials
        self.until(lambda: len(self.trials()) >= wanted, "more trials")

    def finish(self):
        """After the graph that is under way, and one more."""
        (draft := self.job.last.with_suffix(".draft")).write_text(str(len(self.plans()) + 2))
        draft.rename(self.job.last)
        self.until(lambda: self.process.exitcode == 0, "the end")

    def audit(self):
        """Raises AssertionError for any trial or decision that is not as it should be."""
        seen, trials = list(self.trials()), {trial.id: trial for trial in self._rows("trials")}
        assert seen == list(trials.values()), "a committed trial was lost"
        screens = Counter(
            (t.task_id, str(t.variant)) for t in trials.values() if t.stage == "screen"
        )
        assert set(screens.values()) == {1}, "a trial was doubled"
        run = self._query("select * from runs where workload = %s order by id", self.job.name)[-1]
        assert run.progress["trials"] == sum(t.run_id == run.id for t in trials.values())
        failed = [trial for trial in trials.values() if trial.status != "ok"]
        assert [t.status for t in failed] == ["timeout"] * self.hangs, f"blamed: {failed}"

        plans = self.plans()
        assert len({plan.graph_key for plan in plans}) == len(plans)
        assert len(plans) >= int(self.job.last.read_text())
        assert len(screens) == len(plans) * SITES * len(BLOCKS)
        decisions = {d.id: d for d in self._rows("decisions")}
        assert len(decisions) == len(plans) * SITES, "a task was decided twice"
        for plan in plans:
            sites = self._query("select * from plan_sites where plan_id = %s", plan.id)
            assert len(sites) == len(plan.choices) == SITES, "half a plan was published"
            for site in sites:
                decision = decisions[site.decision_id]
                final = trials[decision.trial_id]
                assert (final.stage, final.variant) == ("final", decision.variant)
                assert plan.choices[site.site_key] == decision.variant
                if decision.task_id not in {trial.task_id for trial in failed}:
                    assert decision.variant["params"]["BLOCK"] == best_block(int(site.site_key))
        return len(trials)

    def plans(self):
        return self._rows("plans")

    def _rows(self, table, more=""):
        query = f"select x.* from {table} x join runs r on r.id = x.run_id where r.workload = %s"
        return self._query(f"{query} {more} order by x.id", self.job.name)

    def _query(self, query, *values):
        with suppress(psycopg.OperationalError):  # the server may have restarted
            return self._connection.execute(query, values).fetchall()
        self._connection = self._connect()
        return self._connection.execute(query, values).fetchall()

    def _connect(self):
        return psycopg.connect(self.job.database, row_factory=namedtuple_row, autocommit=True)


def workers_on(bed):
    return [p for node in bed.nodes for mark in (ACTOR, ZYGOTE) for p in node.processes(mark)]


def require_no_worker_left(bed):
    wait_until(lambda: not workers_on(bed), "the workers to go", 120)
