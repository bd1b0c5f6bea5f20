"""One Ray Train run: a TorchTrainer whose workers each call the one training loop."""

import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer

from prpd_batch.engines.ray import Order, cluster
from prpd_batch.engines.ray.mailbox import Mailbox
from prpd_batch.errors import PrpdError
from prpd_batch.learn.examples import Data
from prpd_batch.learn.fit import WorkerContext, fit
from prpd_batch.learn.plan import Event

# By default Ray would wait for ever for workers that cannot be placed.
_RETRIES: dict[str, Any] = {"max_failures": 3, "controller_failure_limit": 1}
_POLL_S = 0.2


def run(order: Order, scratch: Path, send: Callable[[object], None]) -> None:
    if order.address is None:
        cluster.start(scratch)
    else:
        cluster.join(order.address, give_up=send)
    team = cluster.choose_team(order.workers)
    here = cluster.on_node(ray.get_runtime_context().get_node_id())
    mailbox: Any = ray.remote(Mailbox).options(**here).remote(order.checkpoints)
    trainer = TorchTrainer(
        _work,
        train_loop_config={
            "plans": order.plans,
            "data": ray.put(order.data),
            "mailbox": mailbox,
            "threads": team.threads,
        },
        torch_config=TorchConfig() if order.address else _LocalConfig(folder=scratch),
        scaling_config=ray.train.ScalingConfig(
            num_workers=team.workers,
            use_gpu="GPU" in team.resources,
            resources_per_worker=team.resources,
            placement_strategy="PACK" if "GPU" in team.resources else "SPREAD",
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
    mailbox, run = config["mailbox"], ray.train.get_context()
    context = WorkerContext(
        ray.train.torch.get_device(), run.get_world_rank(), run.get_world_size()
    )

    def post(event: Event | PrpdError) -> None:
        ray.get(mailbox.post.remote(event))

    try:
        data = _fetch(config["data"])
        finished, checkpoints = ray.get(mailbox.progress.remote())
        for plan in config["plans"]:
            if plan.kind not in finished:
                fitted = fit(plan, data, post, checkpoints.pop(plan.kind, None), context)
                if context.rank == 0:
                    post(fitted)
    except PrpdError as error:  # a restart would only repeat it
        post(error)


def _fetch(reference: "ray.ObjectRef[Data]") -> Data:
    try:
        data: Data = ray.get(reference)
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
