"""The whole-model figures, each beside its target. The targets are for an H100 with 16 cores."""

import statistics

LEAST_MEAN_GAIN = 1.10
MOST_SLOWDOWN = 1.01
MOST_TUNING_SECONDS = 180
MOST_COMPILE_RATIO = 1.1
CLEAR_LEAD = 1.05  # of max-autotune over default


def max_autotune_leads(race):
    return race["seconds"]["default"] / race["seconds"]["max-autotune"] > CLEAR_LEAD


def gain(race):
    """Over the better of the two stock modes."""
    seconds = race["seconds"]
    return min(seconds["default"], seconds["max-autotune"]) / seconds["tuned"]


def _overview(stages):
    race = stages["race"]
    yield f"  {'':14}{'cold compile':>14}{'benchmarks':>12}{'step':>13}{'/ roofline':>12}"
    for peer, step in race["seconds"].items():
        compiling = f"{stages[peer]['seconds']:12.1f} s{stages[peer]['benchmarks']:12}"
        distance = f"{step / race['floor']:11.2f}x" if race["floor"] else f"{'-':>12}"
        yield f"  {peer:14}{compiling}{step * 1e6:10,.0f} us{distance}"
    rules = dict.fromkeys(choice.split()[0] for choice in stages["tuning"]["choices"])
    plans = stages["tuned"]["plans"]
    yield f"  graphs with a plan: {plans}; choices: {', '.join(rules) or 'stock'}"


def _verdicts(stages):
    """Each is what was measured, its figure, its target, and whether that is met."""
    race, tuning, lookup = stages["race"], stages["tuning"], stages["tuned"]
    slowest = 1 / MOST_SLOWDOWN
    yield (
        "step, over the better mode",
        f"{gain(race):.3f}x",
        f">= {slowest:.2f}x",
        gain(race) >= slowest,
    )
    spent = f"{tuning['seconds']:.0f} s, {tuning['ending']}"
    in_time = tuning["seconds"] <= MOST_TUNING_SECONDS
    yield "tuning, with start-up", spent, f"<= {MOST_TUNING_SECONDS} s", in_time
    ratio = lookup["seconds"] / stages["default"]["seconds"]
    yield (
        "cold compile, over default's",
        f"{ratio:.2f}x",
        f"<= {MOST_COMPILE_RATIO}x",
        ratio <= MOST_COMPILE_RATIO,
    )
    yield "calls of the benchmarker", lookup["benchmarks"], 0, not lookup["benchmarks"]
    if race["device"] == "cuda":
        ours, stock = (stages[peer]["cudagraph_skips"] for peer in ("tuned", "default"))
        yield "CUDA graphs skipped", ours, f"<= {stock}", ours <= stock
    if brief := stages.get("brief race"):
        spent, half = stages["brief tuning"]["seconds"], stages["max-autotune"]["seconds"] / 2
        lead = brief["seconds"]["max-autotune"] / brief["seconds"]["brief"]
        yield "brief tuning, with start-up", f"{spent:.0f} s", f"<= {half:.0f} s", spent <= half
        yield "its step, over max-autotune", f"{lead:.3f}x", f">= {slowest:.2f}x", lead >= slowest
    elif max_autotune_leads(race):
        yield "brief tuning", "not run yet", "a result", False


def _met(what, figure, target, is_met):
    print(f"  {what:32}{figure!s:20}{target!s:12}{'met' if is_met else 'MISSED'}")
    return is_met


def summarise(models, device):
    """False if, on a GPU, a target is missed. A model with a wrong result has no race."""
    raced = {name: stages for name, stages in models.items() if "race" in stages}
    met = []
    for name, stages in raced.items():
        first = stages["default"]
        print(f"\n{name}: {device}, {first['cores']} cores, torch {first['torch']}")
        print(*_overview(stages), sep="\n")
        met += [_met(*verdict) for verdict in _verdicts(stages)]
    if raced:
        mean = statistics.geometric_mean(gain(stages["race"]) for stages in raced.values())
        print(f"\nOver the better mode, for {', '.join(raced)}")
        target = f">= {LEAST_MEAN_GAIN:.2f}x"
        met.append(_met("geometric mean", f"{mean:.3f}x", target, mean >= LEAST_MEAN_GAIN))
    if unfinished := [name for name in models if name not in raced]:
        print(f"Not timed yet: {', '.join(unfinished)}")
    if device != "cuda":
        print("The targets are for a GPU. These cold caches shared the C++ compiler's start-up.")
    return device != "cuda" or all(met)
