"""Starting or joining Ray, and finding out at once whatever would make a run wait for ever."""

import logging
import math
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from prpd_batch import __version__
from prpd_batch.errors import PrpdError, UsageError

_KNOCK_S, _JOIN_S, _PROBE_S = 5, 30, 60
_MOST_WORKERS_PER_CORE = 8  # each holds its own copy of torch and of the data
_MOST_THREADS = 8  # these networks gain little from more
_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.WARNING}


@dataclass(frozen=True)
class Placement:
    workers: int
    resources: dict[str, float]  # reserved for each
    threads: int


def start(scratch: Path) -> None:
    ray.init(
        address="local",
        num_cpus=torch.get_num_threads(),
        num_gpus=torch.cuda.device_count(),
        include_dashboard=False,
        _temp_dir=str(scratch),
        **_QUIET,
    )


def join(address: str, give_up: Callable[[PrpdError], None]) -> None:
    """Connect to a running cluster. `give_up` is called from another thread if that hangs."""
    if address != "auto":
        _knock(address)
    timer = threading.Timer(_JOIN_S, give_up, [_unreachable(address, f"no answer in {_JOIN_S} s")])
    timer.start()
    try:
        ray.init(address=address, **_QUIET)
    except Exception as error:
        raise _unreachable(address, str(error)) from error
    finally:
        timer.cancel()
    _check_versions()


def _unreachable(address: str, cause: str) -> PrpdError:
    return PrpdError(
        f"Cannot join the Ray cluster at {address}: {cause.rstrip('.')}. Check the address and "
        "any token, and run this command on one of the cluster's nodes."
    )


def _knock(address: str) -> None:
    try:
        url = urlsplit(f"//{address}")
        if url.hostname is None or url.port is None:
            raise ValueError(address)
    except ValueError:
        raise UsageError(
            f"--address takes the head's HOST:PORT, such as head:6379, or auto; not {address}."
        ) from None
    try:
        socket.create_connection((url.hostname, url.port), _KNOCK_S).close()
    except OSError as error:
        raise _unreachable(address, error.strerror or str(error)) from None


def on_node(node_id: str) -> dict[str, Any]:
    """Options that put a light task or actor on this node, however busy it is."""
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, False)}


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _check_versions() -> None:
    def installed() -> str:  # nested, so that it travels whole to a node that lacks the package
        try:
            return f"prpd-batch {__import__('prpd_batch').__version__}"
        except ImportError:
            return "no prpd-batch"

    probe = ray.remote(installed)
    answers = [(node, probe.options(**on_node(node["NodeID"])).remote()) for node in _nodes()]
    for node, answer in answers:
        name = f"The Ray node at {node['NodeManagerAddress']}"
        try:
            found = ray.get(answer, timeout=_PROBE_S)
        except ray.exceptions.RayError as error:
            raise PrpdError(f"{name} cannot run a task: {error}") from error
        if found != f"prpd-batch {__version__}":
            raise PrpdError(
                f"{name} has {found}, but this is prpd-batch {__version__}. "
                "Install the same version on every node."
            )


def place_workers(workers: int | None) -> Placement:
    """A GPU a worker if the cluster has GPUs, else an even share of its cores."""
    gpus = int(ray.cluster_resources().get("GPU", 0))
    if gpus:
        workers, free = workers or gpus, int(ray.available_resources().get("GPU", 0))
        if workers > gpus:
            raise UsageError(
                f"{workers} workers need a GPU each, but Ray has {gpus}. Use --workers {gpus}, "
                "or hide the GPUs from Ray with an empty CUDA_VISIBLE_DEVICES to train on CPUs."
            )
        if workers > free:
            raise PrpdError(
                f"{workers} workers need a GPU each, but only {free} of Ray's {gpus} are free. "
                "Ask for fewer, or run again when the cluster's other work is done."
            )
        # Batches may be drawn on the host.
        spare = (n["Resources"] for n in _nodes() if n["Resources"].get("GPU"))
        threads = int(min(has.get("CPU", 0) / has["GPU"] for has in spare))
        return Placement(workers, {"GPU": 1, "CPU": 0}, min(max(1, threads), _MOST_THREADS))
    cores = [count for node in _nodes() if (count := node["Resources"].get("CPU", 0))]
    if not cores:
        raise PrpdError("The Ray cluster offers no CPU and no GPU. Start a worker node.")
    workers = workers or len(cores)
    if workers > _MOST_WORKERS_PER_CORE * sum(cores):
        raise UsageError(
            f"{workers} workers are too many for Ray's {sum(cores):.0f} core(s). "
            f"One a core is fastest, and {_MOST_WORKERS_PER_CORE} is the limit."
        )
    # The largest share of a node that leaves room for every worker; it may be part of a core.
    share = sorted(count / parts for count in cores for parts in range(1, workers + 1))[-workers]
    reserved = min(1, math.floor(share * 1000) / 1000)
    return Placement(workers, {"CPU": reserved}, min(max(1, int(share)), _MOST_THREADS))
