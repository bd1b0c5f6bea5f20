"""Fit a model on an archive's training split and measure it on the test split.

usage: python tests/benchmarks/accuracy.py DATA.npz RESULTS.jsonl [--model NAME] [--seed N]
           [--effort X] [--without INGREDIENT | --leave-out CLASS]

DATA.npz comes from accuracy_data.py. Each run appends a line, and accuracy_tables.py prints them.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
from accuracy_data import DISTURBANCES, load_inputs, load_table
from prpd_batch.learn.predict import load_model

from prpd_batch.learn import kinds
from prpd_batch.learn.examples import Data, Examples
from prpd_batch.learn.fit import fit
from prpd_batch.learn.hardware import best_device
from prpd_batch.learn.plan import Plan
from prpd_batch.learn.split import split_recordings, whole_windows
from prpd_batch.learn.superposed.model import Superposed
from prpd_batch.learn.superposed.network import UNVARIED
from prpd_batch.pd import metrics
from prpd_batch.pd.labels import NO_PD
from prpd_batch.pd.shares import source_quantities, without_traces
from prpd_batch.pd.verdict import HEALTHY_STATUSES, combine, window_starts
from prpd_batch.simulator.campaign import WIDE_MIXTURES


def varied(**changes):
    return type("Ablated", (Superposed,), {"variation": replace(Superposed.variation, **changes)})


class Without:
    """The model with one ingredient taken out."""

    overlay = varied(sizes=(0.1, 0.9))
    variation = varied(**vars(UNVARIED) | {"sizes": Superposed.variation.sizes})
    warping = varied(stretch=0, tilt=0, squeeze_rad=0, imbalance=0)
    thinning = varied(shortest=1, thinnest=1)
    threshold = varied(sinking=0, p_lifted=0)
    dead_time = varied(p_dead_time=0)
    ownership = type("Ablated", (Superposed,), {"ownership_weight": 0.0})


INGREDIENTS = [name for name in vars(Without) if not name.startswith("_")]
kinds._HOMES |= {f"without {name}": f"{__name__}:Without.{name}" for name in INGREDIENTS}


def train(table, inputs, kind, seed, effort):
    split = split_recordings(table)
    patterns = pandas.DataFrame({"recording": inputs.recording, "duration_s": inputs.duration_s})
    about = table.assign(role=split.role).loc[inputs.recording]
    label = pandas.Index(split.classes).get_indexer(about["labels"])
    group = pandas.factorize(about["group"])[0]

    def examples(role):
        rows = (about["role"] == role).to_numpy() & whole_windows(patterns).to_numpy()
        return Examples(inputs.take(rows), label[rows], group[rows])

    data = Data.of(examples("train"), examples("validation"))
    fitted = fit(Plan(kind, split.classes, seed, effort), data)
    return load_model({"kind": kind, "classes": split.classes}, fitted.weights).to(best_device())


def diagnose(model, table, inputs):
    """The test recordings with their verdicts, and their probabilities."""
    inputs = inputs.take((table["split"] == "test").to_numpy()[inputs.recording])
    rows = table.loc[np.unique(inputs.recording)]
    possible = np.zeros((len(rows), len(model.classes) - 1), bool)
    prediction = model.predictor(best_device())(inputs)
    found = combine(
        prediction,
        inputs,
        model.classes,
        {"sync_fault": rows["sync_lost"].map({True: "lost", False: ""}).to_numpy()},
        possible,
    )
    return rows.assign(named=found.labels, status=found.status), found.probability


def accuracy(rows, probability, classes):
    truth, named = (metrics.as_sets(rows[name].tolist(), classes) for name in ("labels", "named"))
    named[:, -1] = rows["status"].isin(HEALTHY_STATUSES)
    wide = rows["labels"].isin(WIDE_MIXTURES).to_numpy()
    found = metrics.evaluate(truth[~wide], named[~wide], classes)
    right, defect = metrics.is_exact(truth, named), ~truth[:, -1]
    figures = {
        "single": found.single.exact.value,
        "mixtures": found.mixtures.exact.value,
        "nC with pC": metrics.share(right[wide]).value,
        "single, Eq. 5": found.single.classification_accuracy,
        "mixtures, Eq. 5": found.mixtures.classification_accuracy,
        "single, Eq. 6": found.single.false_negative_rate,
        "mixtures, Eq. 6": found.mixtures.false_negative_rate,
        "PCR": found.pcr,
        "PCP": found.pcp,
        "calibration error": metrics.calibration(truth, probability).expected_error,
        "defects no_pd": (rows["status"][defect] == "no_pd").mean(),
        "single unknown": (rows["status"][defect & ~metrics.is_mixture(truth)] == "unknown").mean(),
        "mixtures unknown": (rows["status"][metrics.is_mixture(truth)] == "unknown").mean(),
    }
    return figures | {f"exact {row.labels}": row.exact.value for row in found.sets}


def novelty(rows, left_out):
    single = rows[~rows["labels"].str.contains("+", regex=False) & (rows["labels"] != NO_PD)]
    new, unknown = single["labels"] == left_out, single["status"] == "unknown"
    return {
        "left out, unknown": unknown[new].mean(),
        "left out, no_pd": (single["status"][new] == "no_pd").mean(),
        "known, unknown": unknown[~new].mean(),
    }


def separation(model, table, inputs, pairs=300):
    """Add pairs of test recordings, so that each pulse's source is known, and part them again."""
    first = window_starts(inputs)
    about = table.loc[inputs.recording[first]].set_index(first)
    about = about[(about["split"] == "test") & about["labels"].isin(model.classes[:-1])]
    by_class = about[inputs.window[about.index] == 0].groupby("labels").groups
    rng, found = np.random.default_rng(0), []
    for _ in range(pairs):
        names = sorted(rng.choice(sorted(by_class), 2, replace=False))
        pair = inputs.take(np.array([rng.choice(by_class[name]) for name in names]))
        base = pair.log_base.max(keepdims=True)
        tall = np.pad(pair.log_counts, ((0, 0), (0, 320), (0, 0)))
        own = np.stack([t[d : d + 160] for t, d in zip(tall, base - pair.log_base, strict=True)])
        mixed = replace(pair.take(slice(1)), log_counts=own.sum(0, np.uint32)[None], log_base=base)
        [shares] = model.shares(mixed, np.arange(1), np.isin(model.classes[:-1], names)[None])
        # A recording's own noise is in its truth, so cells given to the background are set aside.
        shares = without_traces(shares)
        own, shares = own * (1 - shares[-1]), shares[:-1] / np.maximum(1 - shares[-1], 1e-9)
        right, total = (own * shares).sum(axis=(1, 2)), own.sum(axis=(1, 2))
        true, said = (
            [source_quantities("", part.sum(axis=1)[None], base, 1.0) for part in parts]
            for parts in (own, shares * own.sum(axis=0))
        )
        for i in range(2):
            found.append(
                {
                    "pulses right": right.sum() / total.sum(),
                    "pulses right if all go to the denser": total.max() / total.sum(),
                    "pulses right, each source alike": right[i] / max(total[i], 1),
                    "pulses set aside": 1 - total.sum() / mixed.log_counts.sum(),
                    "rate within 25%": abs(said[i].pulses - true[i].pulses) < true[i].pulses / 4,
                    "magnitude within 25%": abs(said[i].magnitude / true[i].magnitude - 1) < 0.25,
                }
            )
    return pandas.DataFrame(found).mean().to_dict()


def measure(data, kind, seed=0, effort=1.0, leave_out=None):
    """The figures of one run, and its model."""
    table, inputs = load_table(data), load_inputs(data)
    started = time.monotonic()
    model = train(table.replace({"labels": {leave_out: ""}}), inputs, kind, seed, effort)
    run = {"model": kind, "seed": seed, "effort": effort, "left out": leave_out or ""}
    run["training_s"] = time.monotonic() - started
    rows, probability = diagnose(model, table, inputs)
    if leave_out:
        return run | novelty(rows, leave_out), model
    run |= accuracy(rows, probability, model.classes)
    if kind == "superposed":
        run |= separation(model, table, inputs)
        for name in DISTURBANCES:
            found = accuracy(*diagnose(model, table, load_inputs(data, name)), model.classes)
            run |= {f"{name}: {part}": found[part] for part in ("single", "mixtures")}
    return run, model


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--model", choices=kinds.KINDS, default="superposed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--without", choices=INGREDIENTS)
    parser.add_argument("--leave-out", metavar="CLASS")
    args = parser.parse_args()
    kind = f"without {args.without}" if args.without else args.model
    run, _ = measure(np.load(args.data), kind, args.seed, args.effort, args.leave_out)
    with args.results.open("a") as file:
        print(json.dumps({"data": args.data.stem} | run, default=float), file=file)


if __name__ == "__main__":
    main()
