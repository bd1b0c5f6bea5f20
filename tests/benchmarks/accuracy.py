"""The figures of docs/accuracy.md, on a store of Omicron exports with labels and a test split.

usage: python -m tests.benchmarks.accuracy STORE PART...

The parts are models, brief, robustness, separation, specimens, starter and unseen. All but
`starter` need a trained store, and `specimens` a simulated one. `unseen` trains on copies of it.
"""

import shutil
import sys
import tempfile
from dataclasses import fields, replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas

import prpd_batch
from prpd_batch.catalog import DEFAULT_MEDIA
from prpd_batch.model.accuracy import judged, measure_accuracy
from prpd_batch.model.loaded import load_model
from prpd_batch.pd.inputs import Inputs
from prpd_batch.pd.labels import NO_PD, join_labels, sources_in
from prpd_batch.pd.patterns import bin_recording
from prpd_batch.pd.pulses import Block
from prpd_batch.pd.shares import source_quantities
from prpd_batch.pd.verdict import HEALTHY_STATUSES
from prpd_batch.readers import omicron
from prpd_batch.readers.protocol import Entry, File
from prpd_batch.reporting.tables import accuracy_tables
from prpd_batch.simulator.campaign import PAPER_MIXTURES
from prpd_batch.simulator.exports import write_export
from prpd_batch.simulator.instrument import record_in_laboratory
from prpd_batch.simulator.specimens import SOURCES, draw_specimen
from prpd_batch.store.models import STARTER, current_model, model_ids
from prpd_batch.store.patterns import read_inputs
from prpd_batch.store.recordings import RECORDINGS, read_recordings
from prpd_batch.store.repository import Store

DISTURBANCES = {
    "none": {},
    "no times": {},
    "dead time 100 us": {"dead_s": 1e-4},
    "slots of 1/64 cycle": {"slots": 64},
    "gain x10": {"gain": 10},
    **{f"phase {shift:+}": {"shift_deg": shift} for shift in (-30, 30, 120)},
    "length 1/4": {"length": 0.25},
    "one second in 4": {"every_s": 4},
    "origin unknown": {},
    "origin unknown, phase +120": {"shift_deg": 120},
}
UNSEEN_EFFORT = 0.07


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


def disturbed(pulses, gain=1.0, shift_deg=0.0, length=1.0, dead_s=0.0, slots=0, every_s=1):
    end_s = pulses.start_s + length * (pulses.end_s - pulses.start_s)

    def blocks():
        for records, phase in pulses.blocks():
            kept = (records["seconds"] <= end_s) & (records["seconds"] % every_s < 1)
            if dead_s:
                kept &= np.diff(records["seconds"], prepend=-1) > dead_s
            if slots:
                slot = (records["seconds"] * pulses.frequency_hz * slots).astype(int)
                size = pandas.Series(abs(records["magnitude"]))
                kept &= (size == size.groupby(slot).transform("max")).to_numpy()
            records = records[kept]
            records["magnitude"] *= gain
            records["seconds"] -= records["seconds"] // every_s * (every_s - 1)
            yield Block(records, (phase[kept] + shift_deg / 360) % 1)

    return bin_recording(replace(pulses, blocks=blocks, end_s=end_s / every_s))


def inputs_of(binned):
    patterns = [vars(pattern) | {"recording": 0} for pattern in binned.patterns]
    return Inputs(*(np.array([one[f.name] for one in patterns]) for f in fields(Inputs)))


def answer(model, binned, unit, phase_reference="known", *, timed=True, medium=""):
    inputs = inputs_of(binned) if timed else replace(inputs_of(binned), gaps=None)
    about = vars(binned.quantities) | binned.timing | {"sync_fault": binned.sync_fault}
    about |= {"unit": unit, "medium": medium, "phase_reference": phase_reference, "checked": True}
    verdicts, _ = model.diagnose(inputs, pandas.DataFrame([about]), DEFAULT_MEDIA)
    return NO_PD if verdicts.status[0] in HEALTHY_STATUSES else verdicts.labels[0]


def robustness(store, changes=DISTURBANCES):
    """Exact sets, in percent, after the test recordings' pulses are changed."""
    snapshot = Store(store).read()
    model, rows = (
        load_model(snapshot, current_model(snapshot)),
        tested(snapshot, "archive", "path", "unit"),
    )
    said = pandas.DataFrame("", rows.index, list(changes))
    for row in rows.itertuples():
        pulses = read_pulses(row.archive, row.path, row.unit)
        for name, change in changes.items():
            reference = "unknown" if "unknown" in name else "known"
            said.loc[row.Index, name] = answer(
                model, disturbed(pulses, **change), row.unit, reference, timed=name != "no times"
            )
    mixed = rows["labels"].str.contains("+", regex=False).map({False: "single", True: "mixtures"})
    table = (100 * said.eq(rows["labels"], axis=0).groupby(mixed).mean().T).round(1)
    table["defects called healthy"] = (said[rows["labels"] != NO_PD] == NO_PD).sum()
    print(table.to_string())
    for before, after in (("none", "phase +120"), ("origin unknown", "origin unknown, phase +120")):
        if after in said:
            print(f"{after}: {(said[before] != said[after]).sum()} of {len(said)} answers change")


def brief(store):
    robustness(store, {name: DISTURBANCES[name] for name in ("none", "no times", "length 1/4")})


def specimens(store):
    """New simulated specimens, alone and in every two or three that one medium allows."""
    snapshot, rng, found = Store(store).read(), np.random.default_rng(1), []
    model = load_model(snapshot, current_model(snapshot))
    allowed = [[s for s in SOURCES if m in DEFAULT_MEDIA.get(s, [m])] for m in ("sf6", "oil")]
    sets = {join_labels(some) for all_ in allowed for n in (2, 3) for some in combinations(all_, n)}
    trials = {
        "single": [*SOURCES, NO_PD] * 24,
        "the paper's mixtures": PAPER_MIXTURES * 50,
        "any mixture": sorted(sets) * 6,
    }
    for kind, labels in [(name, one) for name, all_ in trials.items() for one in all_]:
        drawn = [draw_specimen(source, rng) for source in sorted(sources_in(labels))]
        with tempfile.TemporaryDirectory() as folder:
            write_export(Path(folder, "a.PD"), record_in_laboratory(drawn, rng))
            binned = bin_recording(read_pulses(folder, "a.PD", "C"))
        medium = "oil" if "oil" in labels else "sf6" if "sf6" in labels else ""
        said, untold = (answer(model, binned, "C", medium=told) for told in (medium, ""))
        healthy = said == NO_PD != labels
        found.append((kind, labels, said, said == labels, untold == labels, healthy))
    counted = ["right", "right with no medium", "called healthy"]
    table = pandas.DataFrame(found, columns=["kind", "labels", "said", *counted])
    print(table[~table["right"]].value_counts(["labels", "said"]).to_string())
    print(table.groupby("kind")[counted].agg(["sum", "size"]).to_string())


def added(one, other):
    """Two recordings' pulses as one recording."""
    blocks = [Block(*map(np.copy, block)) for pulses in (one, other) for block in pulses.blocks()]
    records, phase = map(np.concatenate, zip(*blocks, strict=True))
    order = records["seconds"].argsort()
    both = [Block(records[order], phase[order])]
    return replace(one, blocks=both.__iter__, end_s=max(one.end_s, other.end_s))


def separation(store, pairs=300):
    """Add pairs of one-window test recordings, so that each pulse's source is known. Part them."""
    snapshot = Store(store).read()
    model = load_model(snapshot, current_model(snapshot))
    rows = tested(snapshot, "archive", "path", "unit", "first_pattern")
    by_class = dict(iter(rows[rows["labels"].isin(model.card.sources)].groupby("labels")))
    rng, found = np.random.default_rng(0), []
    for _ in range(pairs):
        names = sorted(rng.choice(sorted(by_class), 2, replace=False))
        two = rows.loc[[rng.choice(by_class[name].index) for name in names]]
        both = added(*(read_pulses(row.archive, row.path, row.unit) for row in two.itertuples()))
        mixed = inputs_of(bin_recording(both)).take(slice(1))
        pair, base = read_inputs(snapshot, two["first_pattern"]), mixed.log_base
        tall = np.pad(pair.log_counts, ((0, 0), (0, 320), (0, 0)))
        own = np.stack([t[d : d + 160] for t, d in zip(tall, base - pair.log_base, strict=True)])
        about = {"labels": "+".join(names), "phase_reference": "known"}
        [(_, _, [shares], _)] = model.separate(mixed, pandas.DataFrame(about, mixed.recording))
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
    parts = {
        part.__name__: part
        for part in (models, brief, robustness, separation, specimens, starter, unseen)
    }
    for name in sys.argv[2:]:
        parts[name](sys.argv[1])
