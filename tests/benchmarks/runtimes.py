"""Whether the graphs and torch give the same diagnoses.

usage: python -m tests.benchmarks.runtimes STORE [MODEL_FILE]     (by default the starter)
"""

import sys
from pathlib import Path

import numpy as np

from prpd_batch.learn.kinds import STARTER_FILE, build_model
from prpd_batch.learn.superposed.graphs import runs_as_graphs
from prpd_batch.model.files import read_model_file
from prpd_batch.model.loaded import LoadedModel
from prpd_batch.pd.verdict import HEALTHY_STATUSES, RECORDING_COLUMNS, combine
from prpd_batch.store.patterns import pattern_rows, read_inputs
from prpd_batch.store.recordings import read_recordings
from prpd_batch.store.repository import Store


def main(store, file=STARTER_FILE):
    card, weights, _ = read_model_file(Path(file))
    assert runs_as_graphs(card.design)
    snapshot = Store(store).read()
    about = read_recordings(snapshot, RECORDING_COLUMNS).assign(checked=True)
    inputs = read_inputs(snapshot, pattern_rows(snapshot, about.index), card.design.images)
    columns = {name: about[name].to_numpy() for name in about}
    possible = np.zeros((len(about), len(card.sources)), bool)
    in_torch = build_model(card.kind, card.classes, card.design).load(weights).inference()
    ours, theirs = (
        combine(model.predict(inputs), inputs, card.classes, columns, possible)
        for model in (LoadedModel(card, weights), in_torch)
    )
    same = np.equal(ours.labels, theirs.labels) & np.equal(ours.reason, theirs.reason)
    healed = np.isin(ours.status, HEALTHY_STATUSES) & ~np.isin(theirs.status, HEALTHY_STATUSES)
    print(
        f"{same.sum()} of {len(same)} agree, and {healed.sum()} turn healthy. Probabilities differ "
        f"by up to {abs(ours.probability - theirs.probability).max():.1e}."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
