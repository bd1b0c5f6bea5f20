"""The files in cluster/, by their own validators, by the real parsers, and by running them."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import metadata
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml
from packaging.specifiers import SpecifierSet

import prpd_batch
from prpd_batch import __version__
from prpd_batch.cli import app
from prpd_batch.jobs.workflow import find_workflow
from tests.exports import write_fleet
from tests.training.network import private_network

ROOT = Path(__file__).parents[1]
CLUSTER = ROOT / "cluster"
SCRIPTS = sorted(CLUSTER.glob("slurm/*.sbatch"))
CRONJOB, RAYJOB = (
    yaml.safe_load((CLUSTER / "kubernetes" / name).read_text())
    for name in ("nightly-cronjob.yaml", "train-rayjob.yaml")
)
RAY = RAYJOB["spec"]["rayClusterSpec"]
PODS = [
    CRONJOB["spec"]["jobTemplate"]["spec"]["template"]["spec"],
    *(group["template"]["spec"] for group in (RAY["headGroupSpec"], *RAY["workerGroupSpecs"])),
]


def text_of(name):
    return (CLUSTER / name).read_text()


def calls(program, text):
    """The arguments of each call of `program` in a script or a unit."""
    code = re.sub(r"#.*", "", text).replace("\\\n", "")
    return [shlex.split(rest) for rest in re.findall(rf"(?:^|[\s']){program} ([^&\n]*)", code)]


def validate(manifest):
    kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_units():
    command = ["systemd-analyze", "verify", "--recursive-errors=yes", *CLUSTER.glob("systemd/*")]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr


def test_shellcheck_accepts_the_scripts():
    shellcheck = shutil.which("shellcheck", path=Path(sys.executable).parent)
    checked = subprocess.run(
        [shellcheck, *SCRIPTS, *ROOT.glob(".ci/*")], capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize(("starts", "trains", "code"), [(1, 1, 0), (0, 1, 1), (1, 0, 1)])
def test_the_training_job_fails_unless_it_trained(tmp_path, starts, trains, code):
    """With stand-ins, installed as a tool is: only prpd-batch is on the path."""
    (tool := tmp_path / "tool").mkdir()
    for file, text in {
        tmp_path / "srun": 'exec "$@"',
        tool / "ray": 'shift 6; "$@"; exit 0' if starts else "exit 0",
        tool / "prpd-batch": f"exit {1 - trains}",
    }.items():
        file.write_text(f"#!/bin/sh\n{text}\n")
        file.chmod(0o755)
    (tmp_path / "prpd-batch").symlink_to(tool / "prpd-batch")
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "SLURMD_NODENAME": "a", "SLURM_JOB_NUM_NODES": "2"}
    assert subprocess.run(["bash", CLUSTER / "slurm/train.sbatch"], env=env).returncode == code


def test_kubernetes_accepts_the_cronjob_and_the_pods_of_the_rayjob():
    validate(CRONJOB)
    for spec in PODS:
        validate({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec})
    with pytest.raises(kubernetes_validate.ValidationError):
        validate(CRONJOB | {"spec": CRONJOB["spec"] | {"shedule": ""}})


def test_each_file_calls_one_command_that_the_cli_accepts():
    docker = json.loads(re.search(r"^CMD (.*)", text_of("Dockerfile"), re.MULTILINE)[1])
    texts = [
        text_of("systemd/prpd-batch.service"),
        *(script.read_text() for script in SCRIPTS),
        shlex.join(PODS[0]["containers"][0]["command"]),
        RAYJOB["spec"]["entrypoint"],
        shlex.join(docker),
    ]
    for text in texts:
        [(name, *arguments)] = calls("prpd-batch", text)
        parsed = typer.main.get_command(app).commands[name].make_context(name, arguments)
        if name == "run":
            assert find_workflow(parsed.params["workflow"])[0].is_file()


def test_the_ingest_job_fills_a_store_over_tls_set_up_as_the_manual_says(tmp_path):
    prpd_batch.init(tmp_path)
    write_fleet(tmp_path / "archive", 3)
    manual = (ROOT / "docs/operation.md").read_text()
    setup = "".join(re.findall(r"^(?:openssl|export DASK).*\n", manual, re.MULTILINE))
    shown = subprocess.run(["sh", "-ec", f"{setup}env"], capture_output=True, text=True).stdout
    tls = dict(re.findall(r"^(DASK\w+)=(.*)", shown, re.MULTILINE))
    with private_network() as network:
        job = network.sbatch("ingest.sbatch", tmp_path, os.environ | tls)
        log = job.communicate(timeout=300)[0]
        assert network.attempts_to_leave() == 0

    assert job.returncode == 0, log
    assert "Register worker addr: tls://" in log
    assert prpd_batch.open_store()["recordings"].sizes["recording"] == 3


def test_the_ingest_job_fails_at_once_without_a_scheduler(tmp_path):
    for name in ("dask", "prpd-batch"):
        (tmp_path / name).write_text(f"#!/bin/sh\n[ {name} != dask ]\n")
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "SLURMD_NODENAME": "a"}
    command = ["bash", CLUSTER / "slurm/ingest.sbatch"]
    assert subprocess.run(command, env=env, timeout=30).returncode == 1


def test_containers_find_the_gpu_driver_and_keep_to_their_cpu_limit():
    assert "\nENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64\n" in text_of("Dockerfile")
    [threads] = PODS[0]["containers"][0]["env"]
    assert threads["name"] == "OMP_NUM_THREADS"
    assert threads["valueFrom"]["resourceFieldRef"]["resource"] == "limits.cpu"


def test_every_python_that_the_package_allows_is_one_that_ray_supports():
    allowed = SpecifierSet(metadata("prpd-batch")["Requires-Python"])
    supported = metadata("ray").get_all("Classifier")
    for version in allowed.filter(f"3.{minor}" for minor in range(30)):
        assert f"Programming Language :: Python :: {version}" in supported


def test_nothing_runs_as_root_or_overlaps_itself():
    assert "\nUser=prpd\n" in text_of("systemd/prpd-batch.service")
    assert "\nUSER 1000\n" in text_of("Dockerfile")
    assert all(pod["securityContext"]["runAsNonRoot"] for pod in PODS)
    assert CRONJOB["spec"]["concurrencyPolicy"] == "Forbid"
    assert all("--dependency=singleton" in script.read_text() for script in SCRIPTS)


def test_versions_follow_the_package():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["uv"]
    assert f"ray=={RAY['rayVersion']}" in dependencies["constraint-dependencies"]
    assert all(f":{__version__}" in pod["containers"][0]["image"] for pod in PODS)
