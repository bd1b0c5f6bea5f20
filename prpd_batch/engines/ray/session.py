"""One Ray Train run: a TorchTrainer whose workers fit networks until none is left."""

import pickle
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer

from prpd_batch.engines.ray import cluster
from prpd_batch.engines.ray.mailbox import Mailbox
from prpd_batch.errors import PrpdError
from prpd_batch.learn.examples import Data
from prpd_batch.learn.fit import fit_network
from prpd_batch.learn.plan import Event
from prpd_batch.learn.sharing import WorkerContext

# By default Ray would wait for ever for workers that cannot be placed.
_RETRIES: dict[str, Any] = {"max_failures": 3, "controller_failure_limit": 1}
_POLL_S = 0.5


def run(
    workers: int | None,
    address: str | None,
    scratch: Path,
    receive: Callable[[], Any],
    send: Callable[[object], None],
) -> None:
    """The other end of `Workers`."""
    if address is None:
        cluster.start(scratch)
    else:
        cluster.join(address, give_up=send)
    placement = cluster.place_workers(workers)
    send(placement.workers)
    data = []
    while isinstance(message := receive(), bytes):
        data.append(ray.put(message))
    here = cluster.on_node(ray.get_runtime_context().get_node_id())
    mailbox: Any = ray.remote(Mailbox).options(**here).remote(message)
    trainer = TorchTrainer(
        _work,
        train_loop_config={
            "teams": [task.ranks for task in message if task.ranks],
            "data": data,
            "mailbox": mailbox,
            "threads": placement.threads,
        },
        torch_config=TorchConfig() if address else _LocalConfig(folder=scratch),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers,
            use_gpu="GPU" in placement.resources,
            resources_per_worker=placement.resources,
            placement_strategy="PACK" if "GPU" in placement.resources else "SPREAD",
        ),
        run_config=ray.train.RunConfig(
            storage_path=str(scratch / "runs"),
            failure_config=ray.train.FailureConfig(**_RETRIES),
        ),
    )
    training = ThreadPoolExecutor(1).submit(trainer.fit)
    ended = False
    while not ended:
        time.sleep(_POLL_S)
        ended = training.done()
        for event in ray.get(mailbox.collect.remote()):
            send(event)
    if error := training.exception():
        raise PrpdError(f"Training under Ray failed. Run again to carry on. {error}")


def _work(config: dict[str, Any]) -> None:
    """Fit whatever is not finished. Ray calls this again on every worker after it loses one."""
    torch.set_num_threads(config["threads"])
    mailbox, rank = config["mailbox"], ray.train.get_context().get_world_rank()
    device = ray.train.torch.get_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)  # where graphs are captured
    # Every worker must take part in making each group, even those that it is not in.
    groups: dict[tuple[int, ...], Any] = {t: dist.new_group(list(t)) for t in config["teams"]}
    fetch, done = lru_cache(1)(_fetch), set[str]()

    def post(event: Event | PrpdError) -> None:
        ray.get(mailbox.post.remote(event))

    try:
        while task := ray.get(mailbox.take.remote(rank, done)):
            team = task.ranks
            context = WorkerContext(device, team.index(rank), len(team), groups.get(team))
            fitted = fit_network(task, fetch(config["data"][task.data]), post, context)
            if context.rank == 0:
                post(fitted)
            done.add(task.name)
    except PrpdError as error:  # a restart would only repeat it
        post(error)


def _fetch(reference: "ray.ObjectRef[bytes]") -> Data:
    try:
        data: Data = pickle.loads(ray.get(reference))
        data.training.sample(1)
    except Exception as error:
        raise PrpdError(
            f"The Ray worker at {ray.util.get_node_ip_address()} cannot read the training data: "
            f"{error}. Data that outgrows memory is read from the store, so every node must "
            "reach the store at the same path."
        ) from error
    return data


@dataclass
class _LocalConfig(TorchConfig):
    """Workers on one machine meet through a file: torch's TCP store listens on every interface."""

    folder: Path = Path()

    @property
    def backend_cls(self) -> type[Backend]:
        return _LocalBackend


class _LocalBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        meeting = (backend_config.folder / uuid.uuid4().hex).as_uri()
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        size = len(worker_group)
        joined = [
            worker_group.execute_single_async(rank, _meet, backend, meeting, rank, size)
            for rank in range(size)
        ]
        ray.get(joined)


def _meet(backend: str, meeting: str, rank: int, size: int) -> None:
    dist.init_process_group(backend, meeting, rank=rank, world_size=size)
