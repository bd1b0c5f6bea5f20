"""A Dask scheduler and two workers, as separate processes on loopback."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from distributed import Client

from tests.faults import wait_until


@contextmanager
def dask_cluster(folder):
    file = folder / "scheduler.json"
    file.unlink(missing_ok=True)
    shared = ["--scheduler-file", file, "--host", "127.0.0.1", "--no-dashboard"]
    shared += ["--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", "--nthreads", "1", "--no-nanny"]
    with ExitStack() as stack:
        for arguments in (["scheduler", "--port", "0"], worker, worker):
            command = [sys.executable, "-m", "dask", *arguments, *shared]
            process = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        client = Client(json.loads(file.read_text())["address"], set_as_default=False)
        with client:
            client.wait_for_workers(2)
            yield client
