"""Large stores, made cheaply by repeating the recordings of a small one."""

import math
import time
from functools import partial
from unittest import mock

import numpy as np

from prpd_batch.alarms.history import DAY_NS
from prpd_batch.reporting.pages import asset as asset_pages
from prpd_batch.store import models
from prpd_batch.store.diagnoses import diagnosis_tables
from prpd_batch.store.images import SHARD_ROWS
from prpd_batch.store.packing import compress
from prpd_batch.store.patterns import IMAGES, PATTERNS
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.repository import Store

SEEDS = 64
SHOWN_ASSET = 7  # its last 200 recordings always have images


def adopt_model(source, store, suffix="", model_id=None):
    """Copy a model of another store. Its types are suggestions here, at the same cost."""
    origin = Store(source).read()
    model_id = model_id or models.current_model(origin)
    card = models.read_card(origin, model_id)
    weights, split = models.read_weights(origin, model_id), models.read_split(origin, model_id)

    def change(snapshot):
        models.save_model(snapshot, model_id + suffix, card, weights, split)
        models.set_current_model(snapshot, model_id + suffix)

    Store(store).write("Adopt a model", change)


def fill(store, size, per_asset=200, *, all_images=False):
    """Grow a scored store of SEEDS one-pattern recordings into a fleet's 200 days up to yesterday.

    One asset in 16 has a defect.
    """
    assets = _assets(size, per_asset)
    shown = np.arange(size) if all_images else np.arange(SHOWN_ASSET, size, assets)[-200:]
    Store(store).write("Fill", partial(_fill, size, assets, np.unique(shown // SHARD_ROWS)))


def only_drawing(numbers, size, per_asset):
    """Meanwhile the pages of a filled store's other assets get no channels."""
    assets, choose = _assets(size, per_asset), asset_pages._drawn

    def drawn(channels, settings):
        return choose(channels, settings) * (channels[0].last_recording % assets in numbers)

    return mock.patch.object(asset_pages, "_drawn", drawn)


def _assets(size, per_asset):
    return SEEDS * math.ceil(size / per_asset / SEEDS)


def _fill(size, assets, shards, snapshot):
    assert RECORDINGS.length(snapshot) == PATTERNS.length(snapshot) == SEEDS
    model_id = models.current_model(snapshot)
    diagnoses = diagnosis_tables(model_id, models.read_card(snapshot, model_id)["classes"])
    healthy = np.flatnonzero(np.arange(SEEDS) % 16 != SHOWN_ASSET)
    diagnoses[0].write(snapshot, healthy, {"status": ["no_pd"], "labels": [""], "reason": [""]})
    rng, end_ns = np.random.default_rng(0), time.time_ns() - DAY_NS
    names = np.array([f"asset{n}" for n in range(assets)], object)
    for table in (RECORDINGS, PATTERNS, *diagnoses):
        _repeat(snapshot, table, size)
    for chunk in RECORDINGS.chunks(snapshot):
        rows = np.arange(chunk.start, chunk.stop)
        own = {
            key: rng.integers(1, 2**64, len(rows), np.uint64)
            for key in ("path_key", "hash_key", "file_key")
        }
        own["asset"] = own["group"] = names[rows % assets]
        own["path"] = [f"asset{n % assets}/MPD 800 1.1.1-{n}.PD" for n in chunk]
        own["hash"] = [f"{key:016x}" * 2 for key in own["hash_key"].tolist()]
        own["time"] = end_ns - (size - rows) * (200 * DAY_NS // size)
        RECORDINGS.write(snapshot, rows, own | {"first_pattern": rows})
        PATTERNS.write(snapshot, rows, {"recording": rows})
    for stack in IMAGES.values():
        images = [compress(image) for image in stack.read(snapshot, np.arange(SEEDS))]
        stack.resize(snapshot, size)
        for first in (shards * SHARD_ROWS).tolist():
            stack.write(snapshot, first, (images * (SHARD_ROWS // SEEDS))[: size - first])
    # Or ingest would find that the filler's recordings repeat each other.
    snapshot.set_attrs(RECORDINGS.path, {"rows_settled": size})


def _repeat(snapshot, table, size):
    seeds = {name: table.array(snapshot, name) for name in table.columns}
    table.grow(snapshot, size)
    for name, column in table.columns.items():
        packed = {}
        for number, rows in enumerate(table.chunks(snapshot)):
            if len(rows) not in packed:
                chunk = column.blanks(table.chunk_rows)
                chunk[: len(rows)] = seeds[name][np.arange(len(rows)) % SEEDS]
                packed[len(rows)] = column.pack(chunk)
            snapshot.write_chunks({table._key(name, number): packed[len(rows)]})
