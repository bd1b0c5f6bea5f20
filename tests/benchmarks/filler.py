"""Large stores, made cheaply by repeating the recordings of a small one."""

import numpy as np

from prpd_batch.store import models
from prpd_batch.store.diagnoses import diagnosis_tables
from prpd_batch.store.images import SHARD_ROWS
from prpd_batch.store.patterns import IMAGES, PATTERNS
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.repository import Store

PER_ASSET = 200


def adopt_model(source, store, suffix=""):
    """Copy another store's current model. Its types are suggestions here, at the same cost."""
    origin = Store(source).read()
    model_id = models.current_model(origin)
    card = models.read_card(origin, model_id)
    weights, split = models.read_weights(origin, model_id), models.read_split(origin, model_id)

    def change(snapshot):
        models.save_model(snapshot, model_id + suffix, card, weights, split)
        models.set_current_model(snapshot, model_id + suffix)

    Store(store).write("Adopt a model", change)


def fill(store, size):
    """Grow a scored store of one-pattern recordings: 200 days of a fleet, in order of time."""

    def change(snapshot):
        seeds = RECORDINGS.length(snapshot)
        assert seeds == PATTERNS.length(snapshot) < SHARD_ROWS
        rows, rng = np.arange(seeds, size), np.random.default_rng(0)
        assets = size // PER_ASSET
        like = rows % assets % seeds
        frame = RECORDINGS.read(snapshot).iloc[like].reset_index(drop=True)
        frame["asset"] = frame["group"] = [f"asset{n}" for n in rows % assets]
        frame["path"] = frame.asset + [f"/MPD 800 1.1.1-{n}.PD" for n in rows]
        frame["time"] -= (PER_ASSET - rows // assets) * np.timedelta64(1, "D")
        frame["first_pattern"] = rows
        for key in ("path_key", "hash_key", "file_key"):
            frame[key] = rng.integers(0, 2**64, len(rows), np.uint64)
        frame["hash"] = [f"{key:016x}" * 2 for key in frame.hash_key]
        RECORDINGS.append(snapshot, frame)
        PATTERNS.append(snapshot, PATTERNS.read(snapshot).iloc[like].assign(recording=rows))
        model_id = models.current_model(snapshot)
        for table in diagnosis_tables(model_id, models.read_card(snapshot, model_id)["classes"]):
            known = table.read(snapshot)
            columns = {
                name: np.asarray(known[name]) if name in known else table.array(snapshot, name)
                for name in table.columns
            }
            table.append(snapshot, {name: values[like] for name, values in columns.items()})
        for stack in IMAGES.values():
            chunks = [stack.compress(image) for image in stack.read(snapshot, np.arange(seeds))]
            every = chunks + [chunks[n] for n in like]
            stack.resize(snapshot, size)
            for first in range(0, size, SHARD_ROWS):
                stack.write(snapshot, first, every[first : first + SHARD_ROWS])

    Store(store).write("Fill", change)
