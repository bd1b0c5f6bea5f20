"""Scoring with the default model, store to store, beside the paper's network in ONNX Runtime.

usage: python -m tests.benchmarks.score SCRATCH MODEL_STORE

MODEL_STORE holds a fitted default model. The peer does inference alone, on images in memory.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import torch

import prpd_batch
from prpd_batch.learn.superposed.graphs import onnx_runtime
from tests.benchmarks.filler import SEEDS, adopt_model, fill
from tests.benchmarks.networks import Eager
from tests.benchmarks.scale import new_recordings
from tests.benchmarks.timing import CLI, fresh, measure, timed

BATCH, BATCHES = 128, 24


def peer(scratch):
    onnxruntime = onnx_runtime()
    images = (np.random.default_rng(0).random((BATCH, 100, 100)) < 0.05).astype("f4")
    file = scratch / "joint.onnx"
    torch.onnx.export(Eager(7).eval(), (torch.from_numpy(images),), file, verbose=False)
    session = onnxruntime.InferenceSession(file)
    feed = {session.get_inputs()[0].name: images}
    return lambda: (
        BATCH * BATCHES / timed(lambda: [session.run(None, feed) for _ in range(BATCHES)])
    )


def main(scratch, model_store):
    seeds, peer_rate = new_recordings(fresh(scratch / "seeds"), SEEDS, 18_000), peer(scratch)
    for size in (2_000, 50_000):
        template, store = fresh(scratch / "unscored"), scratch / "store"
        prpd_batch.ingest(seeds, store=template, charge_scales=["2nC"])
        adopt_model(model_store, template)
        prpd_batch.score(store=template)
        fill(template, size, all_images=True)
        adopt_model(model_store, template, suffix="b")
        best = np.zeros(3)
        for _ in range(2 if size < 10_000 else 1):
            shutil.copytree(template, fresh(store))
            process = size / measure(*CLI, "score", "--store", store).seconds
            shutil.copytree(template, fresh(store))
            best = np.maximum(
                best, [peer_rate(), process, size / timed(prpd_batch.score, store=store)]
            )
        print(
            f"{size:,} patterns, a second: peer {best[0]:,.0f}; command {best[1]:,.0f} "
            f"({best[1] / best[0]:.2f} x); API {best[2]:,.0f} ({best[2] / best[0]:.2f} x)",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2])
