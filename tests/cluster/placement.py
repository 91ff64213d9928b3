"""Where work goes on a bed whose first two nodes have a simulated GPU, and whose third has none."""

from tests.cluster.bed import wait_until
from tests.cluster.simulated import MODEL, SimulatedTarget
from tests.cluster.watch import Watched, require_no_worker_left

OTHER_MODEL, OLD_TORCH = "another simulated device", "1.0"


def observe(bed):
    _, second, plain = bed.nodes
    second.kill()
    second.environment[MODEL] = OTHER_MODEL
    second.start()
    outdated = bed.add_node(gpus=1, PYTHONPATH=str(bed.folder))
    for node in (second, outdated):
        node.wait()
    (metadata := outdated.disk / f"torch-{OLD_TORCH}.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Name: torch\nVersion: {OLD_TORCH}\n")

    holder = Watched(bed, "holder", SimulatedTarget("cuda"))
    holder.until(lambda: plain.name in holder.builders(), "a node with no GPU to build")
    rival = Watched(bed, "rival", SimulatedTarget("cuda"))
    other = Watched(bed, "other", SimulatedTarget("cuda", OTHER_MODEL))
    other.go_on()
    other.finish()
    rival.until(lambda: "Waiting" in rival.said(), "the wait to be mentioned")
    trials_while_held = len(rival.trials())
    holder.finish()
    rival.finish()
    hopeless = Watched(bed, "hopeless", SimulatedTarget("cuda", "unheard-of device"))
    wait_until(lambda: hopeless.process.exitcode, "a job with no device to end")
    require_no_worker_left(bed)
    for each in (holder, rival, other):
        each.audit()
    jobs = {
        each.job.name: {
            "timers": sorted(each.timers()),
            "builders": sorted(each.builders()),
            "said": each.said(),
        }
        for each in (holder, rival, other, hopeless)
    }
    return jobs | {"nodes": [node.name for node in bed.nodes], "shared": trials_while_held}
