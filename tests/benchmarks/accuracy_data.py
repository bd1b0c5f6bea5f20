"""Bin a labelled archive of Omicron exports for accuracy.py, with disturbed copies of its tests.

usage: python tests/benchmarks/accuracy_data.py ARCHIVE DATA.npz
"""

import csv
import sys
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas

from prpd_batch.pd.inputs import Inputs
from prpd_batch.pd.patterns import bin_recording
from prpd_batch.pd.pulses import Block
from prpd_batch.pd.units import parse_scale
from prpd_batch.readers import omicron
from prpd_batch.readers.protocol import Entry, File

DISTURBANCES = {
    **{f"gain x{gain:.2g}": {"gain": gain} for gain in (0.1, 1 / 3, 3, 10)},
    **{f"phase {shift:+}": {"shift_deg": shift} for shift in (-30, -15, 15, 30, 180)},
    **{f"length 1/{parts}": {"length": 1 / parts} for parts in (4, 16)},
}
COLUMNS = ("labels", "group", "split")


def read(root, row):
    lead = Path(row["path"])
    paths = [lead.with_suffix(suffix) for suffix in (lead.suffix, ".PH", ".TM", ".V")]
    present = [path for path in paths if (root / path).exists()]
    files = tuple(File(str(path), (root / path).stat().st_size, 0, "") for path in present)
    entry = Entry("", "", 0, "", "", "", unit=row.get("unit", "C"))
    return omicron.read(lambda file: (root / file.path).open("rb"), files, entry)


def disturbed(pulses, gain=1.0, shift_deg=0.0, length=1.0):
    end_s = pulses.start_s + length * (pulses.end_s - pulses.start_s)

    def blocks():
        for records, phase in pulses.blocks():
            kept = records["seconds"] <= end_s
            records = records[kept]
            records["magnitude"] *= gain
            yield Block(records, (phase[kept] + shift_deg / 360) % 1)

    patterns = bin_recording(replace(pulses, blocks=blocks, end_s=end_s), keep=small).patterns
    return list({pattern["window"]: pattern for pattern in patterns}.values())


def small(pattern):
    return {name: value for name, value in vars(pattern).items() if name != "counts"}


def prepare(root, target):
    rows = list(csv.DictReader((root / "manifest.csv").read_text().splitlines()))
    found, sync_lost = {name: [] for name in ("as recorded", *DISTURBANCES)}, []
    for number, row in enumerate(rows):
        pulses = read(root, row)
        scales = [parse_scale(s).value for s in row.get("charge_scale", "").split("+") if s]
        binned = bin_recording(pulses, scales=scales, keep=small)
        sync_lost.append(bool(binned.sync_fault))
        found["as recorded"] += [p | {"recording": number} for p in binned.patterns]
        for name, change in DISTURBANCES.items() if row["split"] == "test" else ():
            extra = {"recording": number, "binary": np.uint8(0)}  # only superposed is disturbed
            found[name] += [p | extra for p in disturbed(pulses, **change)]
    arrays = {
        f"{name}:{field.name}": np.array([pattern[field.name] for pattern in patterns])
        for name, patterns in found.items()
        for field in fields(Inputs)
    }
    table = {name: [row[name] for row in rows] for name in COLUMNS}
    np.savez_compressed(target, sync_lost=sync_lost, **table, **arrays)


def load_table(data):
    return pandas.DataFrame({name: data[name] for name in (*COLUMNS, "sync_lost")})


def load_inputs(data, name="as recorded"):
    return Inputs(*(data[f"{name}:{field.name}"] for field in fields(Inputs)))


if __name__ == "__main__":
    prepare(Path(sys.argv[1]), sys.argv[2])
