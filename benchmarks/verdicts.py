"""How often a duel declares a winner, through the real workers, for given true differences.

    python benchmarks/verdicts.py

The programs take the sine of a vector, and the faster one of fewer elements. At a difference of 0
they are identical, so every win is a false one. Differences are tried from the smallest up, until
one is found in over 95% of the tries; each is given up once it cannot be.
Run it on a quiet machine.
"""

import argparse
import asyncio
import json
import statistics
import sys
from dataclasses import dataclass

import torch

from tunesmith.target import Target
from tunesmith.workers.cluster import cluster
from tunesmith.workers.contest import contest
from tunesmith.workers.pool import Pool
from tunesmith.workers.protocol import Build, Programs, Reference
from tunesmith.workspace import workspace

ELEMENTS = {"cpu": 1 << 18, "cuda": 1 << 25}  # enough that the fixed cost of a call is small
DIFFERENCES = {"cpu": [0, 0.04, 0.05, 0.06, 0.08, 0.1, 0.15, 0.2], "cuda": [0, 0.02, 0.03, 0.05]}
MOST_MISSED = 0.05
CHECKED = 1024  # elements, which every candidate computes


@dataclass(frozen=True)
class Sines:
    key: str
    elements: int
    build_key = None

    def build(self):
        return Build()

    def load(self, artifact):
        def program(inputs):
            x, y = (tensor[: self.elements] for tensor in inputs)
            return [torch.sin(x, out=y)[:CHECKED]]

        return Programs(program, program)


@dataclass(frozen=True)
class Vector:
    device: str
    elements: int
    timing, epsilon, special_cases = "device", 2.0**-23, ()

    @property
    def baseline(self):
        return Sines("stock", self.elements)

    def activate(self):
        torch.set_num_threads(1)

    def inputs(self, seed, *, timed=False):
        generator = torch.Generator(self.device).manual_seed(seed)
        x = torch.randn(self.elements, device=self.device, generator=generator)
        return [x, torch.zeros_like(x)]

    def reference(self, inputs, *, exact):
        return Reference([inputs[0][:CHECKED].double().sin()])


async def rate(seated, problem, difference, tries):
    elements = round(problem.elements / (1 + difference) / 16) * 16  # whole vectors
    outcomes, missed = [], 0
    while len(outcomes) < tries and missed < MOST_MISSED * tries:
        challenger = Sines(f"{difference} {len(outcomes)}", elements)
        outcomes.append(outcome := await seated.duel(challenger, problem.baseline))
        if outcome.status != "ok":
            raise SystemExit(f"A duel failed: {outcome.reason}")
        missed += difference > 0 and not outcome.beats_incumbent
    return {
        "difference": difference,
        "tries": len(outcomes),
        "is_found": difference > 0 and missed < MOST_MISSED * tries,
        "measured": statistics.median(o.baseline_seconds / o.seconds for o in outcomes) - 1,
        "faster": statistics.mean(o.beats_incumbent for o in outcomes),
        "slower": statistics.mean(o.loses_to_incumbent for o in outcomes),
        "rounds": statistics.median(len(o.samples) for o in outcomes),
        "spread": statistics.median(o.spread for o in outcomes),
        "seconds": statistics.median(o.baseline_seconds for o in outcomes),
    }


async def rates(args):
    problem = Vector(args.device, args.elements or ELEMENTS[args.device])
    rows = []
    with Pool(Target.current(args.device)) as pool:
        async with contest(pool, problem) as seated:
            await seated.open()
            for difference in sorted(args.differences):
                print(f"timing a difference of {difference:.1%}", file=sys.stderr)
                rows.append(await rate(seated, problem, difference, args.tries))
                if rows[-1]["is_found"]:
                    break
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--device", choices=ELEMENTS, default="cuda" if torch.cuda.is_available() else "cpu")
    add("--differences", type=float, nargs="+", metavar="FRACTION")
    add("--tries", type=int, default=200)
    add("--elements", type=int, help="of the slower program's vector")
    add("--json", action="store_true")
    args = parser.parse_args()
    args.differences = args.differences or DIFFERENCES[args.device]
    if args.tries < 1 or not all(0 <= each <= 1 for each in args.differences):
        parser.error("--tries must be positive, and each difference from 0 to 1")
    if args.elements is not None and args.elements < 2 * CHECKED:
        parser.error(f"--elements must be at least {2 * CHECKED}")
    with workspace() as folder, cluster(None, folder):
        rows = asyncio.run(rates(args))
    if args.json:
        print(json.dumps(rows))
        return
    print(f"Duels on {args.device}, at {rows[0]['seconds'] * 1e6:.0f} us a call")
    print("difference  tries  measured  declared faster  declared slower  rounds  spread")
    for row in rows:
        print(
            f"{row['difference']:10.1%}{row['tries']:7}{row['measured']:10.1%}"
            f"{row['faster']:17.1%}{row['slower']:17.1%}{row['rounds']:8.0f}{row['spread']:8.1%}"
        )
    smallest = f"{rows[-1]['difference']:.1%}" if rows[-1]["is_found"] else "none of these"
    print(f"The smallest difference found in over {1 - MOST_MISSED:.0%} of tries: {smallest}")


if __name__ == "__main__":
    main()
