"""A Ray cluster and a PostgreSQL server, in namespaces that have no route out.

The head offers no cores, and shares this process's namespaces. Each other node has a network,
processes, a host name and a disk of its own. All of it goes when this process does.
"""

import itertools
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.storage.server import Server

HEAD = "10.0.0.1"
ADDRESS = f"{HEAD}:6379"
ACTOR, ZYGOTE = "ray::TunesmithWorker", "tunesmith.workers.zygote"  # in command lines
# Ray's metrics and event reports keep each idle worker busy for a hundredth of a core.
FRUGAL_RAY = {
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_worker_niceness": "0",  # at its usual 15, they starve on a busy machine
}
_FOLDER = "BED_FOLDER"
_APART = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
_RAY = [sys.executable, "-m", "ray.scripts.scripts", "start", "--object-store-memory=80000000"]


def can_be_made():
    trial = "ip link add one type veth peer name other && mount -t tmpfs disk /run"
    try:
        return not subprocess.run(
            [*_APART, "--net", "sh", "-c", trial], stderr=subprocess.DEVNULL
        ).returncode
    except FileNotFoundError:
        return False


def enter_namespaces(module):
    """Runs the module again inside them, and exits. There, it returns."""
    if _FOLDER in os.environ:
        return
    with tempfile.TemporaryDirectory(prefix="bed", dir="/tmp") as folder:
        environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("RAY_")},
            _FOLDER: folder,
            "TMPDIR": folder,
            "RAY_ADDRESS": ADDRESS,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            **FRUGAL_RAY,
        }
        # The shell stays, to reap orphans.
        script = f'mount -t tmpfs disk {folder} && mount -t tmpfs disk /run && "$@"; exit $?'
        again = [sys.executable, "-m", module, *sys.argv[1:]]
        command = ["setpriv", "--pdeathsig=KILL", *_APART, "--net", "bash", "-c", script, "-"]
        sys.exit(subprocess.run([*command, *again], env=environment).returncode)


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def wait_until(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.2)
    return answer


@contextmanager
def filled(disk):
    filler = disk / "filler"
    with filler.open("wb", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(1 << 20))
    try:
        yield
    finally:
        filler.unlink(missing_ok=True)


class Bed:
    def __init__(self, *head_options):
        self.folder = Path(os.environ[_FOLDER])
        self.database_disk = self.folder / "database"
        shell(f"""
            ip link set lo up
            ip link add switch type bridge
            ip address add {HEAD}/24 dev switch
            ip link set switch up
            mkdir {self.database_disk}
            mount -t tmpfs -o size=256m disk {self.database_disk}
        """)
        head = ["--head", f"--node-ip-address={HEAD}", "--num-cpus=0", "--num-gpus=0"]
        options = [f"--temp-dir={self.folder}/ray", *(head_options or ["--include-dashboard=no"])]
        starting = subprocess.Popen([*_RAY, *head, *options], stdout=subprocess.DEVNULL)
        self.server = Server(self.database_disk)
        self.server.start()
        assert starting.wait() == 0
        self.nodes = []

    def add_node(self, gpus=0, cores=1, **environment):
        node = Node(len(self.nodes) + 2, self.folder, gpus, cores, environment)
        self.nodes.append(node)
        return node


class Node:
    def __init__(self, number, folder, gpus, cores, environment):
        self.environment = environment
        self._folder, self._link = folder, f"node{number}"
        self._options = [f"--node-ip-address=10.0.0.{number}", f"--num-gpus={gpus}"]
        self._options += [f"--num-cpus={cores}", f"--address={ADDRESS}"]
        self._lives = itertools.count(1)
        shell(f"""
            ip netns add {self._link}
            ip link add {self._link} type veth peer name eth0 netns {self._link}
            ip link set {self._link} master switch up
            ip -n {self._link} address add 10.0.0.{number}/24 dev eth0
            ip -n {self._link} link set eth0 up
            ip -n {self._link} link set lo up
        """)
        self.start()

    def start(self):
        """Under a new name each time."""
        self.name = f"{self._link}-{next(self._lives)}"
        script = f"""
            hostname {self.name}
            mount -t tmpfs -o size=256m disk {self._folder}
            {shlex.join([*_RAY, *self._options])} >/dev/null
            touch {self._folder}/started
            sleep infinity & wait
        """
        command = ["ip", "netns", "exec", self._link, *_APART, "--uts", "bash", "-ec", script]
        with (self._folder / f"{self.name}.log").open("w") as log:
            self._outer = psutil.Popen(
                command, env=os.environ | self.environment, stderr=log, start_new_session=True
            )

    def wait(self):
        def has_started():
            assert self._outer.poll() is None, (self._folder / f"{self.name}.log").read_text()
            return self._outer.children() and (self.disk / "started").exists()

        wait_until(has_started, f"{self.name} to start")

    def kill(self):
        self._outer.children()[0].kill()  # the kernel ends all others of its namespace
        self._outer.wait()

    @property
    def disk(self):
        return Path(f"/proc/{self._outer.children()[0].pid}/root{self._folder}")

    def processes(self, marker=""):
        """Those whose command line holds `marker`."""
        found = []
        for process in self._outer.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if marker in " ".join(process.cmdline()):
                    found.append(process)
        return found

    @contextmanager
    def cut_off(self):
        """Its packets vanish, with no error to either side."""
        shell(f"ip link set {self._link} nomaster")
        try:
            yield
        finally:
            shell(f"ip link set {self._link} master switch")
