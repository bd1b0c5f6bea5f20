"""Write format-1.tar.xz: a small simulated site, its store, and what that store showed.

Run it with commit 5014d0d installed, in an empty folder: python write.py OUT.tar.xz
"""

import hashlib
import json
import shutil
import sys
import tarfile
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

import prpd_batch

SOURCES = ("corona_air", "floating_sf6", "particle_sf6")
FIRST_DAY = datetime(2026, 3, 2, 8)


def digests(store):
    """Of every array and set of attributes that `open_store` shows."""
    found = {}
    for node in prpd_batch.open_store(store).subtree:
        for name, variable in node.variables.items():
            values = variable.values
            data = str(values.tolist()).encode() if values.dtype.kind in "OT" else values.tobytes()
            found[f"{node.path}/{name}"] = hashlib.sha1(data).hexdigest()
        for name, value in node.attrs.items():
            found[f"{node.path}@{name}"] = hashlib.sha1(json.dumps(value).encode()).hexdigest()
    return found


def write_archives():
    from prpd_batch.simulator.exports import export_path, write_export, write_manifest
    from prpd_batch.simulator.instrument import draw_instrument, record
    from prpd_batch.simulator.specimens import draw_specimen

    rng, rows = np.random.default_rng(0), []
    instrument = replace(
        draw_instrument(rng), carrier_level=0, converter_pulses=0, noise_per_cycle=1
    )

    def write(root, asset, day, specimens):
        rate = sum(len(specimen.fire(rng, 50).cycles) for specimen in specimens) + 60
        path = export_path(asset, FIRST_DAY + timedelta(day))
        write_export(Path(root, path), record(specimens, instrument, rng, 500 / rate))

    for labels in (*SOURCES, "none"):
        for number in range(7):
            specimens = [draw_specimen(labels, rng)] if labels in SOURCES else []
            write("archive", asset := f"cell-{labels}-{number}", 0, specimens)
            rows.append({"path": asset, "labels": labels, "split": "test" * (number == 6)})
    for asset, source in zip(("bay-1", "bay-2", "bay-3"), SOURCES, strict=True):
        specimen = draw_specimen(source, rng)
        for day in range(5):
            write("archive" if day < 4 else "later", asset, day, [specimen] * (day > 0))
        rows.append({"path": asset, "labels": "", "split": ""})
    shutil.copytree("archive/bay-1/2026-03-02", "archive/bay-1/spare")
    Path("archive/bay-2/cut.PD").write_bytes(b"12345")
    write_manifest(Path("archive"), rows)


def train():
    """Only the largest of the paper's dense weights are kept, so that they compress."""
    from prpd_batch.jobs import train as job

    save = job.save_model

    def save_sparse(snapshot, model_id, card, weights, split):
        for name, values in weights.items():
            if name.endswith("dense1.weight"):
                weights[name] = np.where(abs(values) > np.quantile(abs(values), 0.997), values, 0)
        save(snapshot, model_id, card, weights, split)

    job.save_model = save_sparse
    return prpd_batch.train(effort=0.03).models.values()


def score_later(models):
    """What each model says of recordings that the store does not hold."""
    shutil.copytree("prpd-store", "copy")
    prpd_batch.ingest("later", store="copy")
    found = {}
    for model in models:
        prpd_batch.score(model, store="copy")
        scored = prpd_batch.open_store("copy")["diagnoses"][model]
        chances = scored["probability"].values[-3:].tolist()
        found[model] = dict(zip(scored["path"].values[-3:], chances, strict=True))
    return found


def main(out):
    write_archives()
    prpd_batch.ingest("archive")
    models = train()
    for model in models:
        prpd_batch.score(model)
    prpd_batch.label("bay-3/2026-03-05", "particle_sf6", by="inspection", note="found in the tank")
    prpd_batch.label("cell-none-6", "corona_air", by="inspection")
    alarm = next(
        a for a in prpd_batch.report().open_alarms if (a.asset, a.source) == ("bay-1", SOURCES[0])
    )
    prpd_batch.label(acknowledge=alarm.id, by="inspection", note="repair in May")
    prpd_batch.prune(keep_days=0)
    status = prpd_batch.status()
    expected = {
        "digests": digests("prpd-store"),
        "later": score_later(models),
        "open": [[a.id, a.asset, a.source] for a in status.open_alarms],
        "acknowledged": [[a.id, a.asset, a.source] for a in status.acknowledged_alarms],
    }
    Path("expected.json").write_text(json.dumps(expected))
    with tarfile.open(out, "w:xz") as bundle:
        for name in ("archive", "later", "prpd-store", "expected.json"):
            bundle.add(name)


if __name__ == "__main__":
    main(sys.argv[1])
