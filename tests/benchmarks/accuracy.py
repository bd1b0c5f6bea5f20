"""The figures of docs/accuracy.md, on a store of Omicron exports with labels and a test split.

usage: python -m tests.benchmarks.accuracy STORE {models,robustness,separation,starter,unseen}...

All but `starter` need a trained store. `unseen` trains on copies of it.
"""

import shutil
import sys
import tempfile
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas

import prpd_batch
from prpd_batch.model.accuracy import judged, measure_accuracy
from prpd_batch.model.loaded import load_model
from prpd_batch.pd.inputs import Inputs
from prpd_batch.pd.labels import NO_PD
from prpd_batch.pd.patterns import bin_recording
from prpd_batch.pd.pulses import Block
from prpd_batch.pd.shares import source_quantities
from prpd_batch.pd.verdict import HEALTHY_STATUSES
from prpd_batch.readers import omicron
from prpd_batch.readers.protocol import Entry, File
from prpd_batch.reporting.tables import accuracy_tables
from prpd_batch.store.models import STARTER, current_model, model_ids
from prpd_batch.store.patterns import read_inputs
from prpd_batch.store.recordings import RECORDINGS, read_recordings
from prpd_batch.store.repository import Store

DISTURBANCES = {
    "none": {},
    **{f"gain x{gain:.2g}": {"gain": gain} for gain in (0.1, 10)},
    **{f"phase {shift:+}": {"shift_deg": shift} for shift in (-30, -15, 15, 30, 120, 180)},
    **{f"length 1/{parts}": {"length": 1 / parts} for parts in (4, 16)},
    "origin unknown": {},
    "origin unknown, phase +120": {"shift_deg": 120},
}
UNSEEN_EFFORT = 0.05


def models(store):
    ids = [model_id for model_id in model_ids(Store(store).read()) if model_id != STARTER]
    for model_id in ids:
        prpd_batch.score(model_id, store=store)
    print(accuracy_tables([measure_accuracy(Store(store).read(), model_id) for model_id in ids]))


def starter(store):
    prpd_batch.score(STARTER, store=store)
    rows = judged(Store(store).read(), STARTER)
    kind = rows["labels"].mask(rows["labels"].str.contains("+", regex=False), "mixture")
    print(pandas.crosstab([rows["status"], rows["reason"]], kind).to_string())
    print((rows["named"] == rows["labels"]).groupby(kind).agg(["sum", "size"]).to_string())


def tested(snapshot, *columns):
    rows = read_recordings(snapshot, ["labels", "split", *columns])
    return rows[(rows["split"] == "test") & (rows["labels"] != "")]


def read_pulses(archive, path, unit):
    lead = Path(archive, path)
    present = [p for s in (lead.suffix, ".PH", ".TM", ".V") if (p := lead.with_suffix(s)).exists()]
    files = tuple(File(str(p), p.stat().st_size, 0, "") for p in present)
    return omicron.read(lambda file: Path(file.path).open("rb"), files, Entry(unit=unit))


def disturbed(pulses, gain=1.0, shift_deg=0.0, length=1.0):
    end_s = pulses.start_s + length * (pulses.end_s - pulses.start_s)

    def blocks():
        for records, phase in pulses.blocks():
            kept = records["seconds"] <= end_s
            records = records[kept]
            records["magnitude"] *= gain
            yield Block(records, (phase[kept] + shift_deg / 360) % 1)

    return bin_recording(replace(pulses, blocks=blocks, end_s=end_s))


def answer(model, binned, unit, phase_reference):
    patterns = [vars(pattern) | {"recording": 0} for pattern in binned.patterns]
    inputs = Inputs(*(np.array([one[f.name] for one in patterns]) for f in fields(Inputs)))
    about = vars(binned.quantities) | binned.timing | {"sync_fault": binned.sync_fault}
    about |= {"unit": unit, "medium": "", "phase_reference": phase_reference, "checked": True}
    verdicts, _ = model.diagnose(inputs, pandas.DataFrame([about]), {})
    return NO_PD if verdicts.status[0] in HEALTHY_STATUSES else verdicts.labels[0]


def robustness(store):
    """Exact sets, in percent, after the test recordings' pulses are changed."""
    snapshot = Store(store).read()
    model, rows = (
        load_model(snapshot, current_model(snapshot)),
        tested(snapshot, "archive", "path", "unit"),
    )
    said = pandas.DataFrame("", rows.index, list(DISTURBANCES))
    for row in rows.itertuples():
        pulses = read_pulses(row.archive, row.path, row.unit)
        for name, change in DISTURBANCES.items():
            reference = "unknown" if "unknown" in name else "known"
            said.loc[row.Index, name] = answer(
                model, disturbed(pulses, **change), row.unit, reference
            )
    mixed = rows["labels"].str.contains("+", regex=False).map({False: "single", True: "mixtures"})
    table = (100 * said.eq(rows["labels"], axis=0).groupby(mixed).mean().T).round(1)
    table["defects called healthy"] = (said[rows["labels"] != NO_PD] == NO_PD).sum()
    print(table.to_string())
    for before, after in (("none", "phase +120"), ("origin unknown", "origin unknown, phase +120")):
        print(f"{after}: {(said[before] != said[after]).sum()} of {len(said)} answers change")


def separation(store, pairs=300):
    """Add pairs of test recordings, so that each pulse's source is known, and part them again."""
    snapshot = Store(store).read()
    model, rows = load_model(snapshot, current_model(snapshot)), tested(snapshot, "first_pattern")
    by_class = dict(iter(rows[rows["labels"].isin(model.card.sources)].groupby("labels")))
    rng, found = np.random.default_rng(0), []
    for _ in range(pairs):
        names = sorted(rng.choice(sorted(by_class), 2, replace=False))
        pair = read_inputs(snapshot, [rng.choice(by_class[n]["first_pattern"]) for n in names])
        base = pair.log_base.max(keepdims=True)
        tall = np.pad(pair.log_counts, ((0, 0), (0, 320), (0, 0)))
        own = np.stack([t[d : d + 160] for t, d in zip(tall, base - pair.log_base, strict=True)])
        mixed = replace(pair.take(slice(1)), log_counts=own.sum(0, np.uint32)[None], log_base=base)
        about = {"labels": "+".join(names), "phase_reference": "known"}
        [(_, _, [shares])] = model.separate(mixed, pandas.DataFrame(about, mixed.recording))
        # A recording's own noise is in its truth, so cells given to the background are set aside.
        own, shares = own * (1 - shares[-1]), shares[:-1] / np.maximum(1 - shares[-1], 1e-9)
        right, total = (own * shares).sum(axis=(1, 2)), own.sum(axis=(1, 2))
        true, said = (
            [source_quantities("", part.sum(axis=1)[None], base, 1.0) for part in parts]
            for parts in (own, shares * own.sum(axis=0))
        )
        found += [
            {
                "pulses right": right.sum() / total.sum(),
                "pulses right if all go to the denser": total.max() / total.sum(),
                "pulses right, each source alike": right[i] / max(total[i], 1),
                "pulses set aside": 1 - total.sum() / mixed.log_counts.sum(),
                "rate within 25%": abs(said[i].pulses - true[i].pulses) < true[i].pulses / 4,
                "magnitude within 25%": abs(said[i].magnitude / true[i].magnitude - 1) < 0.25,
            }
            for i in range(2)
        ]
    print((100 * pandas.DataFrame(found).mean()).round(1).to_string())


def unseen(store):
    """Leave each source out of training in turn. Statuses of single test defects, in percent."""
    snapshot = Store(store).read()
    labels = read_recordings(snapshot, ["labels"])["labels"]
    for source in load_model(snapshot, current_model(snapshot)).card.sources:
        with tempfile.TemporaryDirectory() as folder:
            copy, hidden = (
                shutil.copytree(store, Path(folder, "store")),
                labels.index[labels == source],
            )
            held = {"split": ["test"] * len(hidden)}
            Store(copy).write("Hold out", lambda s: RECORDINGS.write(s, hidden, held))  # noqa: B023
            [model_id] = prpd_batch.train(
                "superposed", effort=UNSEEN_EFFORT, store=copy
            ).models.values()
            rows = judged(Store(copy).read(), model_id).reindex(tested(snapshot).index)
        rows = rows[~rows["labels"].str.contains("+", regex=False) & (rows["labels"] != NO_PD)]
        side = (rows["labels"] == source).map({True: f"{source}, left out", False: "the others"})
        print((100 * pandas.crosstab(side, rows["status"], normalize="index")).round(1), flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (models, robustness, separation, starter, unseen)}
    for name in sys.argv[2:]:
        parts[name](sys.argv[1])
