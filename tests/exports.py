"""Small archives for tests, written without the product's own code."""

import hashlib
import subprocess
import sys

import numpy as np

import prpd_batch

COMMAND = [sys.executable, "-m", "prpd_batch"]


def pulses(seed, count=500, duration_s=10.0, typical=3e-11):
    """Magnitudes, seconds and phases of a source that fires around 270 degrees at 50 Hz."""
    rng = np.random.default_rng(seed)
    phase = rng.normal(0.75, 0.05, count) % 1
    seconds = (rng.integers(0, int(duration_s * 50), count) + phase) / 50
    order = seconds.argsort()
    signed = rng.lognormal(np.log(typical), 0.4, count) * rng.choice([-1, 1], count)
    return signed.astype("f4"), seconds[order], phase[order]


def write(path, magnitude, seconds, phase=None, **companions):
    """Write a pulse file, its .PH, and companions given as bytes or arrays by their suffix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    records = np.empty(len(seconds), [("magnitude", "<f4"), ("seconds", "<f8")])
    records["magnitude"], records["seconds"] = magnitude, seconds
    records.tofile(path)
    if phase is not None:
        companions["PH"] = np.asarray(phase, "<f8")
    for suffix, content in companions.items():
        path.with_suffix(f".{suffix}").write_bytes(bytes(content))
    return path


def write_list(path, magnitude, seconds, phase, digits="%.5g", unit="pC"):
    """The same pulses as a spreadsheet holds them. `seconds` may be None."""
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = [magnitude * 1e12, phase * 360, *([] if seconds is None else [seconds])]
    header = ",".join([f"q [{unit}]", "phase", "time"][: len(columns)])
    formats = [digits, digits, "%.7f"][: len(columns)]
    np.savetxt(path, np.column_stack(columns), formats, ",", header=header, comments="")


def detector_xml(times, sample, quantity, **others):
    fields = {"device_name": "UHF PD Detector", "sweep_rate": 50, "antenna": "TEV"}
    fields |= {"date": "2026-04-23", "time": "10:05:39", "synchronized": "Yes"} | others
    lists = {"times": times, "sample": sample, "quantity": quantity}
    fields |= {name: " ".join(map(str, values)) for name, values in lists.items()}
    children = "".join(f"<{name}>{text}</{name}>\n" for name, text in fields.items())
    return f'<?xml version="1.0"?>\n<time version="1">\n{children}</time>\n'


def write_fleet(root, files, first=0, **options):
    for n in range(first, first + files):
        stamp = f"2026{1 + n // 28 % 12:02d}{1 + n % 28:02d}_12h00m00s{n % 1000:03d}ms"
        write(root / f"bay{n % 3}" / f"MPD 800 1.1.1-{stamp}.PD", *pulses(n, **options))
    return root


def histogram(magnitude, phase, scale):
    size = np.abs(np.asarray(magnitude, "f4").astype("f8"))
    return np.histogram2d(size, np.asarray(phase) % 1, (400, 500), ((0, scale), (0, 1)))[0]


def recordings(store):
    table = prpd_batch.open_store(store)["recordings"].to_dataset().to_pandas()
    return table.set_index("path").sort_index(axis=1)


def content(store):
    """All that a store says of its recordings and patterns, but for when it was written."""
    tree = prpd_batch.open_store(store)
    found = {}
    for node in (tree["recordings"], tree["patterns"], *tree["diagnoses"].descendants):
        for name, variable in node.variables.items():
            if name not in ("ingested", "scored"):
                values = variable.values
                data = (
                    str(values.tolist()).encode() if values.dtype.kind in "OT" else values.tobytes()
                )
                found[node.path, name] = hashlib.sha1(data).hexdigest()
    return found


def run(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )
