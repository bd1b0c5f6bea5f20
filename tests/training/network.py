"""A network namespace with nothing but loopback, in which Ray can be watched."""

import ipaddress
import json
import os
import shlex
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from prpd_batch.engines.ray.driver import environment

_SLURM = Path(__file__).parents[2] / "cluster/slurm"
_UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]
# Brings loopback up with SIOCSIFFLAGS, then keeps the namespace until its stdin closes.
_HOLD = """
import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sh22x", b"lo", 0x41))
print("up", flush=True)
input()
"""
_TRAIN = """
from prpd_batch import cli
from prpd_batch.model import training
training.CHECKPOINT_EVERY_S = 0
{prelude}
cli.main()
"""
_NODES = """
import json, os, sys
from ray.cluster_utils import Cluster
cluster = Cluster()
for cpus, gpus, env in map(json.loads, sys.stdin):
    os.environ.update(env)
    cluster.add_node(num_cpus=cpus, num_gpus=gpus, include_dashboard=False)
    print("up", cluster.address, flush=True)
"""


@dataclass(frozen=True)
class Network:
    """Where namespaces are not to be had, `pid` is None and commands run as they are."""

    pid: int | None

    def start(self, command, **options):
        enter = ["nsenter", f"--target={self.pid}", "--user", "--net", "--preserve-credentials"]
        return psutil.Popen([*(enter if self.pid else []), *map(str, command)], **options)

    def train(self, store, *arguments, prelude="", **options):
        """The command, with a checkpoint after every epoch."""
        script = _TRAIN.format(prelude=prelude)
        command = [sys.executable, "-c", script, "train", "--store", store, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return self.start(command, **pipes, **options)

    def sbatch(self, name, site, env, prelude="", arguments=()):
        """A script of cluster/slurm on one node, with the package installed as a tool is."""
        if self.pid is None:
            pytest.skip("a cluster is started only inside a network namespace")
        tool, path, python = site / "tool", site / "bin", shlex.quote(sys.executable)
        main = shlex.quote(_TRAIN.format(prelude=prelude))
        for file, text in {
            path / "srun": 'exec "$@"',
            tool / "prpd-batch": f'exec {python} -c {main} "$@" {shlex.join(arguments)}',
            tool / "dask": f'exec {python} -m dask "$@"',
            # `ray stop` is for every Ray of the machine.
            tool / "ray": f'[ "$1" = stop ] || exec {Path(python).with_name("ray")} "$@"',
        }.items():
            file.parent.mkdir(exist_ok=True)
            file.write_text(f"#!/bin/sh\n{text}\n")
            file.chmod(0o755)
        (path / "prpd-batch").symlink_to(tool / "prpd-batch")
        env = env | {"PATH": f"{path}:/usr/bin:/bin"}
        env |= {"SLURMD_NODENAME": "127.0.0.1", "SLURM_JOB_NUM_NODES": "1"}
        # As under Slurm, whatever the script leaves running ends with it.
        job = ["unshare", "--pid", "--mount-proc", "--kill-child", "bash", _SLURM / name]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return self.start(job, cwd=site, env=env, **pipes)

    def listening(self):
        """The addresses on which anything in the namespace accepts connections."""
        found = set()
        for table in Path(f"/proc/{self.pid}/net").glob("tcp*"):
            for _, local, _, state, *_ in map(str.split, table.read_text().splitlines()[1:]):
                words = bytes.fromhex(local.partition(":")[0])
                if state == "0A":
                    packed = b"".join(words[i : i + 4][::-1] for i in range(0, len(words), 4))
                    address = ipaddress.ip_address(packed)
                    found.add(getattr(address, "ipv4_mapped", None) or address)
        return found

    def attempts_to_leave(self):
        """The kernel's count of connections and packets for which it had no route."""
        names, counts = Path(f"/proc/{self.pid}/net/snmp").read_text().splitlines()[:2]
        return int(counts.split()[names.split().index("OutNoRoutes")])


@contextmanager
def private_network():
    try:
        subprocess.run([*_UNSHARE, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        yield Network(None)
        return
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*_UNSHARE, sys.executable, "-c", _HOLD], **pipes) as holder:
        assert holder.stdout.readline() == b"up\n"
        yield Network(holder.pid)


def cluster_environment(home):
    env = os.environ | environment(home, embedded=True) | {"RAY_TMPDIR": str(home)}
    # A cluster's head reports that reporting is off, unless it has nowhere to report to.
    env |= {"RAY_USAGE_STATS_REPORT_URL": "nowhere", "RAY_AUTH_TOKEN": "a" * 64}
    # Across nodes torch looks up its peers' names; this keeps the resolver from asking DNS.
    return env | {"RES_OPTIONS": "attempts:0"}


class Cluster:
    """Ray nodes as separate processes. Clients must run in `env`, which holds the token."""

    def __init__(self, network, home):
        if network.pid is None:
            pytest.skip("a Ray cluster is started only inside a network namespace")
        self.network = network
        self.env = cluster_environment(home)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.host = network.start([sys.executable, "-c", _NODES], env=self.env, **pipes)

    def add_node(self, cpus, gpus=0, **env):
        print(json.dumps([cpus, gpus, env]), file=self.host.stdin, flush=True)
        self.address = next(line for line in self.host.stdout if line.startswith("up ")).split()[1]

    def train(self, store, *arguments, address=None, prelude="", **env):
        arguments = (*arguments, "--address", address or self.address)
        return self.network.train(store, *arguments, prelude=prelude, env=self.env | env)

    def stop(self):
        for process in [self.host, *self.host.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def alive(processes):
    def runs(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if runs(process)]


def named(root, name):
    """The descendants of `root` whose process name starts with `name`, oldest first."""
    found = []
    for process in sorted(root.children(recursive=True), key=lambda p: p.pid):
        try:
            found += [process] if process.name().startswith(name) else []
        except psutil.NoSuchProcess:
            continue
    return found
