"""The files in docker/, read with no container engine or scheduler."""

import os
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
import typer
import yaml

from tunesmith.cli import app

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"
DOCKERFILE = (DOCKER / "Dockerfile").read_text()
SERVICES = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]
RAY_JOB = yaml.safe_load((DOCKER / "rayjob.yaml").read_text())["spec"]
CLUSTER = RAY_JOB["rayClusterSpec"]
PODS = [
    RAY_JOB["submitterPodTemplate"]["spec"],
    CLUSTER["headGroupSpec"]["template"]["spec"],
    *(group["template"]["spec"] for group in CLUSTER["workerGroupSpecs"]),
]


def parsed(arguments):
    name, *rest = arguments
    return typer.main.get_command(app).commands[name].make_context(name, rest).params


@pytest.fixture
def handed_over(tmp_path):
    """Runs a shell that must become tunesmith, or SIGTERM would miss it. Returns the arguments."""
    for name, body in {"ray": "", "tunesmith": 'printf "%s\\n" $$ "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def run(command, **environment):
        environment["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as shell:
            pid, *arguments = shell.stdout.read().splitlines()
        assert int(pid) == shell.pid
        return arguments

    return run


def test_the_compose_job_becomes_tunesmith(handed_over):
    service = SERVICES["tune"]
    assert service["entrypoint"][:2] == ["tini", "--"]
    shell = [word.replace("$$", "$") for word in service["entrypoint"][2:]]
    default = parsed(handed_over([*shell, *service["command"].split()]))
    assert default["ray"] == "auto" and default["pending"] and default["watch"]
    assert parsed(handed_over([*shell, "--budget", "1m", "a b.py"]))["script"] == "a b.py"


def test_the_ray_job_becomes_tunesmith(handed_over):
    given = parsed(handed_over(["sh", "-c", RAY_JOB["entrypoint"]]))
    assert given["ray"] == "auto"
    copied_to = re.search(r"^COPY \. (.*)", DOCKERFILE, re.MULTILINE)[1]
    assert (ROOT / Path(given["script"]).relative_to(copied_to)).is_file()


def test_the_slurm_script_becomes_tunesmith(handed_over):
    command = ["bash", DOCKER / "tune.sbatch", "--budget", "1m", "a b.py"]
    given = parsed(handed_over(command, TUNESMITH_DB="postgresql://tuner@db/tunesmith"))
    assert (given["script"], given["ray"]) == ("a b.py", None)


@pytest.mark.parametrize("environment", [{}, {"TUNESMITH_DB": "postgres-plans.db"}])
def test_the_slurm_script_refuses_sqlite(environment):
    command = ["/bin/bash", DOCKER / "tune.sbatch", "train.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 2 and "PostgreSQL URL" in done.stderr


def test_the_dashboard_only_reads_and_serves_the_published_port():
    service = SERVICES["dashboard"]
    program, *arguments = shlex.split(service["command"])
    assert program == "tunesmith"
    assert service["ports"][0].endswith(f":{parsed(arguments)['port']}")
    assert service["environment"]["TUNESMITH_DB"].startswith("postgresql://reader@")


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_has_no_default_secret_open_port_or_privilege(name):
    service = SERVICES[name]
    for variable, value in service["environment"].items():
        if re.search("PASSWORD|TOKEN", variable):
            assert re.fullmatch(r"\$\{\w+:\?.*\}", value)
        assert not re.search(r"://\w+:.*@", value)
    for port in service.get("ports", []):
        assert re.fullmatch(r"\$\{\w+:-127\.0\.0\.1\}:\d+:\d+", port)
    assert service["cap_drop"] == ["ALL"]
    assert not {"privileged", "network_mode"} & service.keys()
    assert service.get("user") == (None if service["image"] == "tunesmith" else "postgres")


def test_ray_demands_a_token():
    assert re.search(r"^ENV .*RAY_AUTH_MODE=token", DOCKERFILE, re.MULTILINE)
    assert CLUSTER["authOptions"] == {"mode": "token"}
    nodes = [service for service in SERVICES.values() if "ray start" in str(service)]
    assert nodes
    for node in nodes:
        assert "RAY_AUTH_TOKEN" in node["environment"] and "ports" not in node


def test_neither_the_image_nor_a_pod_runs_as_root():
    # Kubernetes can tell only from a number.
    assert re.fullmatch(r"[1-9]\d*:\d+", re.findall(r"^USER (.*)", DOCKERFILE, re.MULTILINE)[-1])
    for pod in PODS:
        assert pod["securityContext"]["runAsNonRoot"]
        for container in pod["containers"]:
            assert container["securityContext"]["allowPrivilegeEscalation"] is False


def test_kuberay_is_told_the_images_version_of_ray():
    assert f'"ray[default]=={CLUSTER["rayVersion"]}"' in DOCKERFILE


def test_the_image_gets_every_source_folder_and_no_secrets():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {"pyproject.toml", project["project"]["readme"], "examples"}
    needed |= set(project["tool"]["setuptools"]["package-dir"].values())
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in rules
    assert {rule[1:] for rule in rules if rule.startswith("!")} == needed
