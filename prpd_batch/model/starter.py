"""The model in the package, which learnt from simulation alone and serves until a site has its own.

`python -m prpd_batch.model.starter` fits it again.
"""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from prpd_batch.learn.kinds import STARTER_FILE
from prpd_batch.model.files import ModelFile, load_starter, read_model_file
from prpd_batch.store.models import (
    STARTER,
    current_model,
    model_ids,
    resolve_model,
    set_current_model,
)
from prpd_batch.store.patterns import (
    PATTERNS,
    pattern_rows,
    read_inputs,
    require_same_preprocessing,
)
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot

_SPECIMENS, _SEED, _EFFORT = 6000, 0, 2.0
_BATCH_RECORDINGS, _EMBEDDED_WINDOWS = 1024, 4


def resolve_or_start(store: Store, name: str | None) -> str:
    """As `resolve_model`, but the starter is first copied into the store if it is needed.

    So a store goes on giving the same answers, whatever a later package holds.
    """

    def add(snapshot: Snapshot) -> None:
        read_model_file(STARTER_FILE).add_to(snapshot)
        if current_model(snapshot) is None:
            set_current_model(snapshot, STARTER)

    snapshot = store.read()
    wanted = name or current_model(snapshot) or STARTER
    if wanted == STARTER and STARTER not in model_ids(snapshot):
        store.write("Add the starter", add)
    return resolve_model(store.read(), name)


def embed_recordings(
    snapshot: Snapshot, recordings: ArrayLike
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float32]]]:
    """Batches of these rows, in their order, with the starter's (n, 192) embedding of each.

    It is the mean over up to four windows, and zero without pulses. Standardise its columns
    before measuring distances.
    """
    rows, model = np.asarray(recordings, np.int64), load_starter()
    require_same_preprocessing(snapshot, model.card.preprocessing, STARTER)
    for start in range(0, len(rows), _BATCH_RECORDINGS):
        batch = rows[start : start + _BATCH_RECORDINGS]
        about = RECORDINGS.read(snapshot, ["pattern_count", "phase_reference"], batch)
        windows = PATTERNS.read(snapshot, ["window"], pattern_rows(snapshot, batch))
        windows["owner"] = np.repeat(np.arange(len(batch)), about["pattern_count"])
        stride = windows.groupby("owner")["window"].transform("max") // _EMBEDDED_WINDOWS + 1
        windows = windows[windows["window"] % stride == 0].drop_duplicates()
        inputs, owner = read_inputs(snapshot, windows.index, ["log_counts"]), windows["owner"]
        each = model.embed(inputs, (about["phase_reference"] == "unknown").to_numpy()[owner])
        weight = np.fmax(inputs.duration_s, 1e-3)[:, None] * each.any(axis=1, keepdims=True)
        first = np.flatnonzero(np.diff(owner, prepend=-1))
        sums, total = (np.add.reduceat(values, first) for values in (each * weight, weight))
        yield batch, (sums / np.maximum(total, 1e-9)).astype(np.float32)


def fit_starter(specimens: int = _SPECIMENS, effort: float = _EFFORT) -> ModelFile:
    from prpd_batch.learn.examples import Data, Examples, LazyExamples
    from prpd_batch.learn.fit import fit
    from prpd_batch.learn.kinds import SuperposedDesign
    from prpd_batch.learn.plan import Plan
    from prpd_batch.model.training import fitted_card, planned_card
    from prpd_batch.pd.inputs import BINARY_SIZE, WINDOW_S, Inputs
    from prpd_batch.simulator.wide import CLASSES, wide_window

    rows, zeros = np.arange(specimens), np.zeros(specimens, np.int32)
    label = rows % len(CLASSES)
    drawn = (
        wide_window(CLASSES[k], np.random.default_rng([_SEED, n])) for n, k in enumerate(label)
    )
    images, trains = zip(*drawn, strict=True)
    unread = np.broadcast_to(np.uint8(0), (specimens, BINARY_SIZE, BINARY_SIZE))
    inputs = Inputs(unread, np.array(images), zeros, rows, zeros, np.full(specimens, WINDOW_S))
    examples = Examples(inputs, label, group=rows, pulse_trains=trains)
    # Real defects are unlike simulated ones, so it is slower to see two sources, or one in noise.
    design = SuperposedDesign(
        reads_magnitude=False, reads_gaps=True, extra_source_cost=2.0, none_above=0.25
    )
    plan = Plan("superposed", CLASSES, _SEED, effort, design=design)
    # No validation: to calibrate on simulation would say nothing of a site.
    fitted = fit(plan, Data(LazyExamples.of(examples), examples.take(slice(0))))
    card = replace(
        planned_card(plan, specimens, data="", simulated=True),
        id=STARTER,
        unvalidated=CLASSES,
        training_recordings=dict(zip(CLASSES, np.bincount(label).tolist(), strict=True)),
    )
    return ModelFile(fitted_card(card, fitted), fitted.weights, {})


if __name__ == "__main__":
    fit_starter().write(STARTER_FILE)
