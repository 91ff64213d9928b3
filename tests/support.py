"""Steps that several test modules take."""

import math
import os
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import torch

from tunesmith.capture.call import capture_call
from tunesmith.coordinator.clock import Clock
from tunesmith.coordinator.services import Services
from tunesmith.graph.problem import GraphProblem
from tunesmith.graph.regions import needed_samples, stand_in
from tunesmith.graph.survey import survey
from tunesmith.lookup.plan import Plan
from tunesmith.report.progress import Progress
from tunesmith.rules.alternatives import tunable_sites
from tunesmith.rules.registry import registered
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import PlanRecord

ROOT = Path(__file__).parents[1]
SIMULATED_TRITON = {"PYTHONPATH": os.pathsep.join(map(str, [ROOT / "tests/simulation", ROOT]))}


def capture(function, *inputs, **compile_arguments):
    (captured,) = capture_call(function, inputs, compile_arguments).graphs
    return captured


def whole_problem(captured):
    part = stand_in(captured.graph)
    needed = needed_samples(part)
    seen = survey(captured.graph, captured.samples, set(needed.values()), captured.target)
    samples = {index: seen.samples[origin] for index, origin in needed.items()}
    return GraphProblem(part.graph, captured.target, captured.options, samples, "wall")


def plan_with(captured, name, only=""):
    """A plan that takes the branch `name` at each site that has it and whose label holds `only`."""
    choices = {
        tunable.site.key: variant
        for tunable in tunable_sites(captured.graph, registered())
        for variant in tunable.space
        if variant.name == name and only in tunable.site.label
    }
    assert choices, f"no site offers {name}"
    return Plan(choices)


def publish(db, captured, choices):
    stored = choices.to_json() if isinstance(choices, Plan) else choices
    journal = Journal(Database(db, writable=True), "test")
    journal.publish(captured.target, PlanRecord(captured.key, captured.name, stored), [])


def rows(db, query):
    with closing(sqlite3.connect(db)) as connection:
        return connection.execute(query).fetchall()


def services_for(db, pool, budget=math.inf):
    return Services.of(
        pool, Journal(Database(db, writable=True), "test"), Clock(budget), Progress()
    )


def generated_code(function, *inputs, backward=False, **compile_arguments):
    """What torch.compile returns for these inputs, and the code that it runs to do so."""
    from torch._inductor.utils import run_and_get_code

    def step():
        result = torch.compile(function, **compile_arguments)(*inputs)
        if backward:
            return result, *torch.autograd.grad(
                result.sum(), [x for x in inputs if x.requires_grad]
            )
        return result

    result, sources = run_and_get_code(step)
    return result, "\n".join(sources)


def write_script(folder, text, name="script.py"):
    path = folder / name
    path.write_text(textwrap.dedent(text))
    return path


def python(*arguments, env=None, **more):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=600,
        **more,
    )


def cli(*arguments, **more):
    return python("-m", "tunesmith", *arguments, **more)


def succeeded(process):
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout
