"""The timed pulses of labelled patterns: from the store, or else from the archive."""

import logging

import numpy as np
from numpy.typing import NDArray

from prpd_batch.ingestion.decode import pulse_trains_again
from prpd_batch.pd.gaps import NO_TRAIN, PulseTrain
from prpd_batch.store.images import SHARD_ROWS
from prpd_batch.store.patterns import IMAGES, PATTERNS, pattern_rows
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot

log = logging.getLogger(__name__)

_MOST_PULSES = 2**25  # of all the patterns together: 0.3 GB


def read_pulse_trains(snapshot: Snapshot, patterns: NDArray[np.int64]) -> list[PulseTrain]:
    """For each pattern, that of its window. It is empty if there are no times to be had."""
    recordings = np.unique(PATTERNS.read(snapshot, ["recording"], patterns)["recording"])
    columns = ["recording", "window", "timed_pulses"]
    table = PATTERNS.read(snapshot, columns, pattern_rows(snapshot, recordings))
    table["first"] = table.index
    first = table.groupby(columns[:2])["first"].transform("min")[patterns]
    wanted = table.loc[np.unique(first)].query("timed_pulses > 0")
    lengths = wanted["timed_pulses"].clip(upper=_MOST_PULSES // max(len(wanted), 1)).to_dict()

    trains: dict[int, PulseTrain] = {}
    for _, shard in wanted.groupby(wanted.index // SHARD_ROWS):
        stored = IMAGES["pulse_train"].read(snapshot, shard.index.to_numpy())
        for row, train in zip(shard.index, stored, strict=True):
            if train.any():
                trains[row] = train[:, : lengths[row]].copy()

    # Ingest keeps no pulses of what is labelled only later.
    lacking, lost = wanted.drop(index=list(trains)), 0
    about = RECORDINGS.read(snapshot, ["archive", "reading", "hash"], lacking["recording"].unique())
    for recording, own in lacking.groupby("recording"):
        root, reading, content = about.loc[[recording]].iloc[0]
        found = pulse_trains_again(root, reading, content, set(own["window"]))
        lost += not found
        for row, window in zip(own.index, own["window"], strict=True) if found else ():
            trains[row] = found[window][:, : lengths[row]].copy()
    if lost:
        log.warning(
            "%s labelled recordings are not in the archive as they were ingested, so training "
            "does without their pulse times.",
            f"{lost:,}",
        )
    return [trains.get(row, NO_TRAIN) for row in first]
