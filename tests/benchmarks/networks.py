"""Scoring and training of `joint` and `baseline`, beside the same networks in eager fp32 PyTorch.

usage: python -m tests.benchmarks.networks STORE [--device cpu] [--accuracy SEEDS]

STORE needs labels. Each speed is the best of three rounds, after one to warm up.
"""

import argparse
import copy
import time
from dataclasses import replace

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from prpd_batch.learn.fit import WorkerContext, fit, recipe_for
from prpd_batch.learn.fitting import Fitting
from prpd_batch.learn.hardware import best_device, device_name, has_bf16, repeatable
from prpd_batch.learn.kinds import build_model
from prpd_batch.learn.plan import Plan
from prpd_batch.model.training_set import choose_training_set
from prpd_batch.store.patterns import pattern_rows, read_inputs
from prpd_batch.store.recordings import read_recordings
from prpd_batch.store.repository import Store

KINDS = ("joint", "baseline")
NORM = {"eps": 1e-3, "momentum": 0.3}


class Eager(nn.Module):
    """Table 2 as anyone would write it."""

    def __init__(self, heads):
        super().__init__()
        self.stage = nn.Sequential(
            nn.BatchNorm2d(1, **NORM),
            nn.Conv2d(1, 36, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(36, **NORM), nn.ReLU(),
            nn.Conv2d(36, 36, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(36, **NORM), nn.ReLU(),
            nn.Flatten(),
        )  # fmt: skip
        self.heads = nn.ModuleList(
            nn.Sequential(
                nn.Linear(22500, 128), nn.BatchNorm1d(128, **NORM), nn.ReLU(),
                nn.Linear(128, 64), nn.BatchNorm1d(64, **NORM), nn.ReLU(),
                nn.Linear(64, 1),
            )
            for _ in range(heads)
        )  # fmt: skip

    def forward(self, images):
        features = self.stage(images[:, None].float())
        return torch.cat([head(features) for head in self.heads], dim=1)


def loaded(plan, weights):
    return build_model(plan.kind, plan.classes).load(weights)


def as_eager(network):
    """An eager copy of one of the product's fitted networks."""
    eager, stage, ours = Eager(len(network.columns)), network.stage, network.heads
    layers = {0: stage.norm0, 1: stage.conv1, 3: stage.norm1, 5: stage.conv2, 7: stage.norm2}
    for position, layer in layers.items():
        eager.stage[position].load_state_dict(layer.state_dict())
    for i, head in enumerate(eager.heads):
        for position, layer in {0: ours.dense1, 1: ours.norm3, 4: ours.norm4}.items():
            state = layer.state_dict()
            own = {k: v.chunk(len(eager.heads))[i] if v.ndim else v for k, v in state.items()}
            head[position].load_state_dict(own)
        head[0].weight.data = head[0].weight.data.view(128, 625, 36).transpose(1, 2).flatten(1)
        for position, layer in {3: ours.dense2, 6: ours.dense3}.items():
            own = {"weight": layer.weight[i].T, "bias": layer.bias.chunk(len(eager.heads))[i]}
            head[position].load_state_dict(own)
    return eager.eval()


@torch.inference_mode()
def eager_probability(networks, images, device):
    batches = torch.from_numpy(images).split(128 if device.type == "cpu" else 512)
    on_device = (batch.to(device) for batch in batches)
    logits = [torch.cat([network(batch) for network in networks], dim=1) for batch in on_device]
    return torch.cat(logits).sigmoid().cpu().numpy()


def pool_of(network, examples, device):
    fit_for_use = ~network.blank(examples.inputs) | (examples.label == examples.label.max())
    return {k: v.to(device) for k, v in network.pool(examples.take(fit_for_use)).items()}


def eager_steps(eager, optimiser, network, pool, recipe, epoch):
    """One epoch on the batches and at the learning rates that the product uses."""
    eager.train()
    steps = recipe.steps_per_epoch
    for step in range(epoch * steps, (epoch + 1) * steps):
        factor = network.rate_factor((step + 0.5) / (recipe.epochs * steps))
        optimiser.param_groups[0]["lr"] = recipe.learning_rate * factor
        images, targets = network.draw(pool, recipe.batch)
        optimiser.zero_grad()
        binary_cross_entropy_with_logits(eager(images), targets).backward()
        optimiser.step()


def eager_fit(plan, data, device):
    torch.manual_seed(plan.seed)
    recipe, examples = recipe_for(plan, len(data.training)), data.training.sample(10**4)
    for network in build_model(plan.kind, plan.classes).networks():
        pool, check = pool_of(network, examples, device), pool_of(network, data.validation, device)
        eager = Eager(len(network.columns)).to(device)
        optimiser, losses = torch.optim.Adam(eager.parameters()), []
        for epoch in range(recipe.epochs):
            eager_steps(eager, optimiser, network, pool, recipe, epoch)
            with torch.no_grad():
                logits = torch.cat([eager.eval()(batch) for batch in check["images"].split(128)])
            losses.append(binary_cross_entropy_with_logits(logits, check["targets"]).item())
            if np.argmin(losses) == epoch:
                best = copy.deepcopy(eager)
            if epoch - np.argmin(losses) >= recipe.patience:
                break
        yield best


def best_seconds(device, *calls):
    """Rounds alternate between the calls, so that a busy machine slows them alike."""
    seconds = np.zeros((4, len(calls)))
    for round_ in seconds:
        for i, call in enumerate(calls):
            start = time.perf_counter()
            call()
            if device.type == "cuda":
                torch.cuda.synchronize()
            round_[i] = time.perf_counter() - start
    return seconds[1:].min(axis=0)


def show(job, ours, theirs, note=""):
    print(f"{job:<16}{ours:>10,.0f}{theirs:>10,.0f}{ours / theirs:>7.1f}x  {note}", flush=True)


def compare_training(plan, data, device):
    """The networks of a baseline are alike, so one is timed and the rate divided."""
    networks = build_model(plan.kind, plan.classes).networks()
    network = networks[0].to(device)
    steps = 5 if device.type == "cpu" else 100
    recipe = replace(recipe_for(plan, len(data.training)), steps_per_epoch=steps)
    pool = pool_of(network, data.training.sample(10**4), device)
    fitting = Fitting(network, recipe, WorkerContext(device))
    fitting.stepper.use(pool)
    eager = Eager(len(network.columns)).to(device)
    optimiser = torch.optim.Adam(eager.parameters())

    def ours():
        with repeatable(device):
            fitting.train_epoch()

    seconds = best_seconds(
        device, ours, lambda: eager_steps(eager, optimiser, network, pool, recipe, 1)
    )
    show(f"train {plan.kind}", *(steps * recipe.batch / len(networks) / seconds))


def compare_scoring(plan, data, inputs, device):
    brief = replace(plan, effort=0.1) if device.type == "cpu" else plan
    weights = fit(brief, data, context=WorkerContext(device)).weights
    predict = loaded(plan, weights).to(device).predictor(device)
    eager = [as_eager(network).to(device) for network in loaded(plan, weights).networks()]
    count = 16_384 if device.type == "cuda" else 1024 // len(eager) // 128 * 128 or 128
    timed = inputs.take(np.random.default_rng(0).integers(len(inputs), size=count))
    seconds = best_seconds(
        device, lambda: predict(timed), lambda: eager_probability(eager, timed.binary, device)
    )
    checked = timed.take(slice(1024))
    found = predict(checked).probability
    gap = np.abs(found - eager_probability(eager, checked.binary, device)).max()
    note = f"probabilities within {gap:.1e}"
    if device.type == "cuda":
        on_cpu = loaded(plan, weights).predictor(torch.device("cpu"))(checked).probability
        note += f", and within {np.abs(found - on_cpu).max():.1e} of the CPU's"
    show(f"score {plan.kind}", *(count / seconds), note)


def compare_accuracy(plan, data, inputs, labels, device, seeds):
    """Whole default fits. Exact sets among single-source test patterns."""
    single = np.isin(labels, plan.classes)
    inputs, truth = inputs.take(single), labels[single, None] == np.array(plan.classes)
    for seed in range(seeds):
        plan, times = replace(plan, seed=seed), [time.perf_counter()]
        weights = fit(plan, data, context=WorkerContext(device)).weights
        times.append(time.perf_counter())
        eager = list(eager_fit(plan, data, device))
        ours_s, theirs_s = np.diff([*times, time.perf_counter()])
        predict = loaded(plan, weights).to(device).predictor(device)
        named = predict(inputs).named, eager_probability(eager, inputs.binary, device) > 0.5
        ours, theirs = ((answer == truth).all(axis=1).mean() for answer in named)
        print(
            f"{plan.kind}, seed {seed}, {len(truth)} test patterns: {ours:.1%} in {ours_s:.1f} s; "
            f"eager {theirs:.1%} in {theirs_s:.1f} s",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--device", type=torch.device, default=best_device())
    parser.add_argument("--accuracy", type=int, default=0, metavar="SEEDS", help="slow on a CPU")
    arguments = parser.parse_args()
    device, snapshot = arguments.device, Store(arguments.store).read()
    chosen = choose_training_set(snapshot)
    data, plans = chosen.read(), [Plan(kind, chosen.split.classes) for kind in KINDS]
    others = read_recordings(snapshot, ["labels"])["labels"].drop(chosen.members.index)[:4096]
    inputs = read_inputs(snapshot, pattern_rows(snapshot, others.index), ["binary"])

    threads, precision = torch.get_num_threads(), "bf16" if has_bf16(device) else "no bf16"
    print(f"{device_name(device)}, {threads} threads, {precision}, torch {torch.__version__}")
    if arguments.accuracy:
        labels = others[inputs.recording].to_numpy(str)
        for plan in plans:
            compare_accuracy(plan, data, inputs, labels, device, arguments.accuracy)
        return
    print(f"{'patterns/s':<16}{'product':>10}{'eager':>10}")
    for plan in plans:
        compare_training(plan, data, device)
        compare_scoring(plan, data, inputs, device)


if __name__ == "__main__":
    main()
