"""The child process that drives Ray: orders come in on stdin, and events go out on stdout."""

import os
import pickle
import shutil
import socket
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import psutil

from prpd_batch.errors import PrpdError

# Ray puts Unix sockets 70 characters below its folder, and their paths are limited to about 100.
_LONGEST_TEMPORARY_PATH = 16


def main() -> None:
    # Ray and its children print to stdout, so the events get a descriptor that none inherits.
    events = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    workers, address = pickle.load(sys.stdin.buffer)
    short = len(tempfile.gettempdir()) <= _LONGEST_TEMPORARY_PATH or os.name != "posix"
    scratch = Path(tempfile.mkdtemp(prefix="prpd-", dir=None if short else "/tmp"))
    os.environ.update(environment(scratch, embedded=address is None))
    orders: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen_to_parent, args=[orders, scratch], daemon=True).start()

    def send(event: object) -> None:
        pickle.dump(event, events)
        events.flush()

    try:
        from prpd_batch.engines.ray.session import run

        run(workers, address, scratch, orders.get, send)
    except PrpdError as error:
        send(error)
    except BaseException:
        traceback.print_exc()
    finally:
        _exit(scratch)


def environment(scratch: Path, embedded: bool) -> dict[str, str]:
    """The settings under which Ray contacts no other host unasked, nor listens to one."""
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        # Or else, under `uv run`, Ray uploads the working directory and builds an environment.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_TRAIN_METRICS_ENABLED": "0",
        "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "120",
    }
    if not embedded:
        return settings
    # Unless it finds this file in its home, Ray asks the cloud-metadata addresses where it is.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    loopback = socket.if_indextoname(1)
    return settings | {
        "HOME": str(scratch),
        "USERPROFILE": str(scratch),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this means loopback only
        "RAY_AUTH_MODE": "token",  # made in that home, it keeps out the machine's other users
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }


def _listen_to_parent(orders: SimpleQueue[Any], scratch: Path) -> None:
    """Until it closes the pipe, or dies."""
    try:
        # Not through sys.stdin, whose lock a forked child would find held for ever.
        with open(0, "rb", closefd=False) as pipe:
            while True:
                orders.put(pickle.load(pipe))
    finally:
        _exit(scratch)


def _exit(scratch: Path) -> None:
    """End every process that Ray started here. A cluster ends this driver's workers by itself."""
    ended: list[psutil.Process] = []
    # A suspended process starts no other, so the list comes to an end.
    while found := [p for p in psutil.Process().children(recursive=True) if p not in ended]:
        for process in found:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        ended += found
    for process in ended:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(ended, timeout=2)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)
