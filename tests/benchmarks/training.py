"""Training on several workers, beside the same job on one core.

usage: python -m tests.benchmarks.training STORE [--workers N] [--effort F] [--whole]

STORE needs labels, and is not changed. With `--whole` the two commands are timed, which needs a
quiet machine. Without, the parts are measured in CPU time, and the speed-up is what they add up to.
"""

import argparse
import os
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import psutil
import torch
import torch.distributed as dist

from prpd_batch.engines.ray import ray_workers
from prpd_batch.learn.fit import count_networks, recipe_for
from prpd_batch.learn.hardware import best_device
from prpd_batch.learn.kinds import KINDS, build_model
from prpd_batch.learn.plan import Plan, Task
from prpd_batch.learn.sharing import WorkerContext, share_out, shared_recipe
from prpd_batch.learn.step import Stepper
from prpd_batch.model.training_set import choose_training_set
from prpd_batch.store.repository import Store
from tests.benchmarks.timing import CLI, measure

STEPS, IDLE_S = 40, 10


def whole(store, workers, effort, scratch):
    def seconds(name, *before, options=()):
        copy = shutil.copytree(store, scratch / name)
        # A seed of its own, so that no model in the store is reused.
        job = ["train", "--store", copy, "--effort", effort, "--seed", 1234, *options]
        cost = measure(*before, *CLI, *job)
        print(f"{name}: {cost.seconds:.0f} s\n{cost.output}\n", flush=True)
        return cost.seconds

    os.environ.pop("OMP_NUM_THREADS", None)
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))]
    one = seconds("one core", "taskset", "-c", cores[0])
    pinned = ("taskset", "-c", ",".join(cores[:workers]))
    many = seconds(f"{workers} workers", *pinned, options=("--workers", workers))
    print(f"{one / many:.2f} times as fast")


def seconds_each(call, device, times=STEPS):
    """CPU time; on a GPU, which the host waits for, time by the clock."""
    clock = time.perf_counter if device.type == "cuda" else time.process_time
    for turn in range(-4, times):
        if turn == 0:
            torch.get_device_module(device).synchronize()
            started = clock()
        call()
    torch.get_device_module(device).synchronize()
    return (clock() - started) / times


def step_costs(plan, data, meeting=None, rank=0, workers=1):
    """Of a step, and of the exchange of gradients within it."""
    torch.set_num_threads(1)
    if torch.cuda.is_available():
        torch.cuda.set_device(rank)
    device = best_device()
    if workers > 1:
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, meeting, rank=rank, world_size=workers)
    network = build_model(plan.kind, plan.classes).networks()[0].to(device)
    context = WorkerContext(device, rank, workers)
    recipe = shared_recipe(recipe_for(plan, len(data.training)), workers)
    stepper, pool = Stepper(network, recipe, context), network.pool(data.training.sample(8192))
    stepper.use(pool if network.draws_on_host else {k: v.to(device) for k, v in pool.items()})
    gradients = torch.zeros(sum(p.numel() for p in network.parameters()), device=device)
    step_s = seconds_each(lambda: stepper.step(0.1), device, STEPS if workers > 1 else STEPS // 2)
    return step_s, seconds_each(lambda: context.add_up(gradients), device)


def ray_costs(plan, data, workers):
    """CPU seconds until the workers have each fitted next to nothing, and Ray's own CPU after."""

    def spent():
        found = {}
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                own = "RayTrainWorker" not in process.cmdline()[0]
                found[process.pid] = own, sum(process.cpu_times()[:2])
        return found

    def listen(_):
        if not costs:
            first = spent()
            time.sleep(IDLE_S)
            then = spent()
            idle = [then[pid][1] - s for pid, (own, s) in first.items() if own and pid in then]
            costs.extend([sum(s for _, s in first.values()), sum(idle) / IDLE_S])
            raise StopIteration

    costs, task = [], Task("first", replace(plan, effort=1e-4))
    # The second keeps one worker busy, and so Ray as it is in mid-run.
    with suppress(StopIteration), ray_workers(workers, None) as ray:
        ray.fit([task, Task("second", replace(plan, effort=100))], [data], listen)
    return costs


def parts(store, workers, effort, scratch):
    chosen = choose_training_set(Store(store).read())
    data = chosen.read()
    plans = [Plan(kind, chosen.split.classes, effort=effort) for kind in KINDS]
    serial_s = time.process_time()  # imports and reading, which workers do not share
    alone_s, loads = 0, [0.0] * workers
    for plan in plans:
        recipe, networks = recipe_for(plan, len(data.training)), count_networks(plan)
        steps, step_s = recipe.epochs * recipe.steps_per_epoch, step_costs(plan, data)[0]
        print(f"{plan.kind}: {networks} x {steps:,} steps at most, of {step_s * 1e3:.1f} ms")
        alone_s += networks * steps * step_s
        if team := share_out({plan.kind: recipe}, workers).get(plan.kind):
            arguments = plan, data, (scratch / plan.kind).as_uri()
            with ProcessPoolExecutor(len(team), get_context("spawn")) as pool:
                runs = [pool.submit(step_costs, *arguments, rank, len(team)) for rank in team]
                shared_s, exchange_s = max(run.result() for run in runs)
            print(f"  shared: {shared_s * 1e3:.1f} ms, of which {exchange_s * 1e3:.1f} to exchange")
            for rank in team:
                loads[rank] += steps / len(team) * shared_s
            continue
        for _ in range(networks):
            loads[loads.index(min(loads))] += steps * step_s
    start_s, idle = ray_costs(plans[0], data, workers)
    print(f"Ray: {start_s:.0f} CPU seconds to start, then {idle:.1%} of a core")
    print(f"One worker: {alone_s:.0f} s. Each of {workers}: {', '.join(f'{s:.0f}' for s in loads)}")
    # At worst Ray starts on one core, and whatever it does later holds up every worker.
    together_s = serial_s + start_s + max(loads) * (1 + idle)
    print(f"Expected: {(serial_s + alone_s) / together_s:.2f} times as fast")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--whole", action="store_true")
    arguments = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as scratch:
        run = whole if arguments.whole else parts
        run(arguments.store, arguments.workers, arguments.effort, Path(scratch))


if __name__ == "__main__":
    main()
