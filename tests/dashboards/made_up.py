"""Made-up rows, written as jobs write them, for what a short real run does not have."""

import io
from dataclasses import asdict

import pandas as pd
from fastapi.testclient import TestClient

from tunesmith.dashboards.app import application
from tunesmith.handwritten.stored import DescribedTarget
from tunesmith.report.spent import PoolUse, Spent
from tunesmith.space.variant import Variant
from tunesmith.storage import misses
from tunesmith.storage.benchmarks import BenchmarkLog
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import (
    DecisionRecord,
    PlanRecord,
    SiteRecord,
    TaskRecord,
    TrialRecord,
)

BIG, SMALL = (DescribedTarget({"device": "cuda", "model": model}) for model in ("Big", "Small"))


class Site:
    """A dashboard, without a server."""

    def __init__(self, place):
        self.client = TestClient(application(place), base_url="http://localhost")

    def get(self, address, status=200, **more):
        answer = self.client.get(f"/{address}", **more)
        assert answer.status_code == status, answer.text[:2000]
        return answer

    def json(self, address):
        return self.get(with_parameters(address, "format=json")).json()

    def csv(self, address, data):
        text = self.get(with_parameters(address, f"format=csv&data={data}")).text
        return pd.read_csv(io.StringIO(text))


def with_parameters(address, more):
    return f"{address}{'&' if '?' in address else '?'}{more}"


def variant(name="tiles", /, **params):
    return Variant.of(name, params).to_json()


def screen(seconds, name="tiles", /, **params):
    return TrialRecord("screen", variant(name, **params), "ok", None, seconds, 1.0)


def start(place, workload="train.py", target=BIG, **calls):
    graphs = [
        {"graph_key": name, "target_key": target.key, "label": name, "calls": count}
        for name, count in calls.items()
    ]
    return Journal(Database(place, writable=True), workload, graphs)


def add_task(journal, label, trials=(), target=BIG, **more):
    task = journal.add_task(target, TaskRecord(label, "site", label, {}, **more))
    for trial in trials:
        journal.queue_trial(task, trial)
    journal.try_to_commit()
    return task


def decide(journal, task, winner, seconds, stock_seconds, **more):
    return journal.add_decision(
        DecisionRecord(task, winner, "all", None, seconds, stock_seconds, **more)
    )


def add_ceilings(journal, target=BIG, **rates):
    for name, rate in rates.items():
        task = journal.add_task(target, TaskRecord(f"ceiling/{name}", "ceiling", name, {}))
        journal.add_trial(task, TrialRecord("final", {}, "ok", seconds=1 / rate))


def bench(place, times, target=BIG, suite="norms", label=None, ending="finished"):
    """`times` has each case's seconds by provider. Text stands for a failure's reason."""
    log = BenchmarkLog(Database(place, writable=True), suite, label, label)
    rows = []
    for case, providers in times.items():
        for provider, seconds in providers.items():
            row = {
                "case_name": case,
                "parameters": {},
                "direction": "forward",
                "provider": provider,
            }
            if isinstance(seconds, str):
                rows.append(row | {"status": "failed", "reason": seconds})
                continue
            samples = [seconds * (1 + step / 1000) for step in range(-5, 6)]
            ends = {"low_seconds": samples[0], "high_seconds": samples[-1]}
            timed = {"status": "ok", "seconds": seconds, "samples": samples, "bytes": 1e9}
            rows.append(row | timed | ends)
    log.put(target, rows)
    if ending:
        log.end(ending, 1.0)


def everything_named(place, text):
    """Every page gets rows, and every name, reason and source in them is `text`."""
    targets = [DescribedTarget({"model": text, "torch": f"{text}{n}"}) for n in range(2)]
    target, winner = targets[0], variant(text, **{text: text, "b": 2})
    journal = start(place, text, target, **{text: 3})
    trials = [
        *(screen(0.5 + b / 10, text, **{text: a, "b": b}) for a in (text, 1) for b in (1, 2)),
        TrialRecord("screen", winner, "failed", text),
        TrialRecord("final", winner, "ok", None, 0.5, 1.0, samples=[0.4, 0.5, 0.6] * 3),
    ]
    task = add_task(journal, text, trials, target, demands={"bandwidth": 1e9, text: 1e11})
    add_ceilings(journal, target, **{"bandwidth": 1e10, text: 1e12})
    decision = decide(journal, task, winner, 0.5, 1.0, note=text)
    journal.add_listing(decision, text, f"{text}\n{text} again")
    plan = PlanRecord(text, text, {"site": winner}, "all", 0.5, 1.0, text)
    journal.publish(target, plan, [SiteRecord("site", text, 1, decision.id, text)])
    pool = PoolUse(text, 2, 1, 10.0, {"building": 5.0, text: 4.0})
    journal.end("finished", 10.0, asdict(Spent({text: 10.0}, [pool])))
    seen = misses.Sighting(target, "key", "graph", text, text, definition=misses.Definition({}))
    misses.record(journal.database, [seen])
    for where, seconds in [(targets[1], 3.0), (target, 1.0), (target, 2.0)]:
        bench(place, {text: {text: seconds, "other": text}, "b": {text: 1.0}}, where, text, text)
