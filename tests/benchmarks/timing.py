"""What the benchmarks share."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.exports import write

CLI = [sys.executable, "-m", "prpd_batch"]


@dataclass
class Cost:
    seconds: float
    peak_mb: float
    output: str
    cpu_s: float


def measure(*command, cwd=None):
    """Run a whole process, which must succeed."""
    # A child starts with its parent's peak memory, so a small process launches it.
    launcher = (
        "import resource, subprocess, sys, time; t = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True);"
        "use = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(time.perf_counter() - t, use.ru_maxrss, use.ru_utime + use.ru_stime)"
    )
    done = subprocess.run(
        [sys.executable, "-S", "-c", launcher, *map(str, command)],
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        cwd=cwd,
    )
    *lines, last = done.stdout.splitlines()
    seconds, peak_kb, cpu_s = map(float, last.split())
    return Cost(seconds, peak_kb / 1000, "\n".join(lines), cpu_s)


def timed(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def fresh(path):
    shutil.rmtree(path, ignore_errors=True)
    return path


def disk_use(folder):
    """Bytes and files."""
    sizes = [path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()]
    return sum(sizes), len(sizes)


def write_recording(path, seed, pulses, duration_s=60):
    """Two lobes a cycle, whose place, width and magnitudes differ from seed to seed."""
    rng = np.random.default_rng(seed)
    lobes = rng.uniform(0.05, 0.3) + 0.5 * (rng.random(pulses) < rng.uniform(0.3, 0.9))
    phase = rng.normal(lobes, rng.uniform(0.03, 0.08)) % 1
    seconds = np.sort((rng.integers(0, duration_s * 50, pulses) + phase) / 50)
    magnitude = rng.lognormal(np.log(10 ** rng.uniform(-11.5, -9)), rng.uniform(0.2, 0.7), pulses)
    triggers = np.arange(duration_s * 50 + 1) / 50
    return write(path, magnitude, seconds, seconds * 50 % 1, TM=triggers)


def settle():
    """So that writing the inputs back to disk does not slow what is timed."""
    os.sync()
