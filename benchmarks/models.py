"""Measure one whole model under default, max-autotune and tunesmith.

    python benchmarks/models.py WORKLOADS.py NAME --out FILE [--budget 2m]

The file gives NAMES and build(name), which returns a model and a function that runs one step of
it. Each compile, and each tuning, has a process and cold caches of its own. On a CPU those share
what a machine builds only once: its probes of the instruction set, and precompiled headers.
`tunesmith bench` then checks the steps and times them in turns.

Each stage's result goes to FILE as it comes, and the databases lie beside it. The same command
carries on from the first stage that FILE lacks. The summary covers every model in FILE.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from model_targets import max_autotune_leads, summarise
from suites import DEVICE, KEEP_FREED_MEMORY, load

from tunesmith.budget import parse_budget
from tunesmith.digest import digest
from tunesmith.workers.lifetime import die_with_parent

STAGES = str(Path(__file__).with_name("model_stages.py"))
SUITE = str(Path(__file__).with_name("model_suite.py"))
START_UP_SECONDS = 30  # imports, Ray and workers, which like the capture come before the budget
COMPILES = ("default", "max-autotune", "tuned")


def stored(out):
    """By model, then by stage."""
    models = {}
    for row in map(json.loads, out.read_text().splitlines() if out.exists() else []):
        if row["device"] == DEVICE:
            models.setdefault(row["name"], {})[row["stage"]] = row
    return models


class Run:
    def __init__(self, args):
        self._args = args
        self._started = time.monotonic()
        self._scratch = Path(tempfile.gettempdir(), f"tunesmith-{digest(str(args.out))[:12]}")
        self._caches = self._scratch / args.name
        self._scratch.mkdir(mode=0o700, exist_ok=True)

    def all_stages(self):
        for peer in COMPILES[:2]:
            self._stage(peer, self._compile, peer)
        self._stage("tuning", self._tune, "tuned", self._args.budget)
        self._stage("tuned", self._compile, "tuned")
        race = self._stage("race", self._race, *COMPILES)
        if max_autotune_leads(race):
            rows = stored(self._args.out)[self._args.name]
            half = rows["max-autotune"]["seconds"] / 2
            budget = max(half - rows["default"]["seconds"] - START_UP_SECONDS, half / 4)
            self._stage("brief tuning", self._tune, "brief", budget)
            self._stage("brief race", self._race, "max-autotune", "brief")
        shutil.rmtree(self._caches, ignore_errors=True)

    def _stage(self, stage, measure, *arguments):
        args = self._args
        if row := stored(args.out).get(args.name, {}).get(stage):
            return row
        if time.monotonic() - self._started > args.stop_after:
            sys.exit(f"Stopped before the stage '{stage}'. The same command carries on.")
        print(f"== {args.name}: {stage}", flush=True)
        row = {"name": args.name, "device": DEVICE, "stage": stage}
        row |= {"cores": len(os.sched_getaffinity(0)), **measure(*arguments)}
        with args.out.open("a") as out:
            print(json.dumps(row), file=out)
        return row

    def _compile(self, peer):
        printed, _ = self._python(self._command("compile", peer), keep_as=peer)
        return json.loads(printed)

    def _tune(self, peer, budget):
        database = self._database(peer)
        database.unlink(missing_ok=True)  # a job that was cut short would have a head start
        tune = ["-m", "tunesmith", "tune", "--json", "--db", database, "--budget", budget]
        printed, seconds = self._python([*tune, *self._command("step", "default")])
        result = json.loads(printed)
        choices = {site["choice"] for graph in result["graphs"] for site in graph["sites"]}
        outcome = {"ending": result["ending"], "choices": sorted(choices - {"stock"})}
        return {"seconds": seconds, "budget": budget, **outcome, "graphs": result["graphs"]}

    def _race(self, *peers):
        args = self._args
        model = {"path": args.path, "name": args.name, "peers": peers}
        os.environ["MODEL"] = json.dumps(model | {"databases": self._databases(peers)})
        bench = ["-m", "tunesmith", "bench", "--json", "--db", args.out.with_suffix(".db"), SUITE]
        cells = json.loads(self._python(bench, warm_from=peers)[0])["measurements"]
        if faults := [f"{c['provider']}: {c['reason']}" for c in cells if c["status"] != "ok"]:
            sys.exit(f"FAILED: {'; '.join(faults)}")
        floor = "null"
        if "default" in peers:
            floor, _ = self._python(self._command("floor", "default"), warm_from=["default"])
        return {"seconds": {c["provider"]: c["seconds"] for c in cells}, "floor": json.loads(floor)}

    def _database(self, peer):
        return self._args.out.with_name(f"{self._args.out.stem}-{self._args.name}-{peer}.db")

    def _databases(self, peers):
        return {peer: str(self._database(peer)) for peer in peers if peer not in COMPILES[:2]}

    def _command(self, action, peer):
        databases = json.dumps(self._databases([peer]))
        return [STAGES, self._args.path, self._args.name, action, databases, peer]

    def _python(self, command, keep_as=None, warm_from=()):
        """Its output and wall time. Caches hold paths, so every one is made at the same place."""
        cache, seed = self._scratch / "cache", self._scratch / "seed"
        if DEVICE == "cpu" and not seed.exists():
            _run([STAGES], _filled(cache, []))
            cache.rename(seed)
        _filled(cache, [seed, *(self._caches / peer for peer in warm_from)])
        started = time.monotonic()
        printed = _run(command, cache)
        seconds = time.monotonic() - started
        if keep_as:
            _filled(self._caches / keep_as, [cache])
        return printed, seconds


def _filled(folder, sources):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for source in filter(Path.exists, sources):
        shutil.copytree(source, folder, dirs_exist_ok=True)
    return folder


def _run(command, cache):
    caches = {"TORCHINDUCTOR_CACHE_DIR": str(cache), "TRITON_CACHE_DIR": str(cache / "triton")}
    process = subprocess.run(
        [sys.executable, *map(str, command)],
        env={**os.environ, **KEEP_FREED_MEMORY, **caches},
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=die_with_parent,
    )
    if process.returncode:
        sys.exit(f"FAILED: the stage ended with exit code {process.returncode}")
    return process.stdout


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("path")
    add("name", nargs="?", help="default: only summarise FILE")
    add("--out", type=lambda text: Path(text).resolve(), metavar="FILE", required=True)
    add("--budget", type=parse_budget, default="2m", help="default: 2m, so about 3m in all")
    add("--stop-after", type=parse_budget, default=parse_budget(None), help="start no stage later")
    args = parser.parse_args()
    if args.name:
        if args.name not in (names := load(args.path, DEVICE).NAMES):
            parser.error(f"no such model: {args.name}. There are {', '.join(names)}")
        args.out.parent.mkdir(parents=True, exist_ok=True)
        Run(args).all_stages()
    sys.exit(0 if summarise(stored(args.out), DEVICE) else 1)


if __name__ == "__main__":
    main()
