"""One verdict for each recording, from what a model says of its windows and scales."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.activity import find_activity
from prpd_batch.pd.inputs import Inputs
from prpd_batch.pd.labels import join_labels
from prpd_batch.pd.prediction import Prediction

STATUSES = ("pd", "no_pd", "unknown", "interference", "phase_unreliable", "no_signal")
HEALTHY_STATUSES = ("no_pd", "interference")
# Diagnoses that were given under another version of these rules are given again.
RULES_VERSION = 1
# Why a recording has its status: the code that is stored and exported, and what it means.
REASONS = {
    "no_pulses": "It has no pulse at all, not even noise.",
    "sync_lost": "Its phases do not follow the test voltage.",
    "converter": "It shows a converter's pulses and noise, and nothing else.",
    "unexplained_activity": "It shows activity that the model does not name.",
    "source_named": "The model names its sources.",
    "only_noise": "Every pulse is explained as noise.",
}
# The columns of `recordings` that a verdict rests on.
RECORDING_COLUMNS = ("sync_fault",)

# A window shorter than this share of its recording's longest has too few pulses to outvote it.
_FULL_WINDOW = 0.25
# A source is named when it is seen for this share of the time with any source ...
_QUORUM = 1 / 3
# ... or, since discharges come and go, with this probability in one full window.
_CERTAIN = 0.95


@dataclass(frozen=True)
class Verdicts:
    """For r recordings, in order of appearance."""

    probability: NDArray[np.float32]  # (r, K + 1)
    labels: list[str]  # the sources recognised, whatever the status; empty for none
    status: list[str]
    reason: list[str]  # keys of REASONS


@dataclass(frozen=True)
class _Windows:
    """The w windows of r recordings."""

    first_pattern: NDArray[np.intp]  # (w,)
    first_of_recording: NDArray[np.intp]  # (r,)
    weight: NDArray[np.float64]  # (w, 1): duration, as a share of the recording's longest window

    def any(self, holds: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.logical_or.reduceat(holds, self.first_of_recording)

    def mean(self, values: NDArray[Any], among: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Each recording's mean over time of (w, k) values, in the windows `among`; else 0."""
        weight = self.weight * among
        total = np.add.reduceat(weight * values, self.first_of_recording)
        return total / np.maximum(np.add.reduceat(weight, self.first_of_recording), 1e-12)


def combine(
    prediction: Prediction,
    inputs: Inputs,
    classes: Sequence[str],
    recordings: Mapping[str, NDArray[Any]],
    ruled_out: NDArray[np.bool_],
) -> Verdicts:
    """Combine the patterns of whole recordings. `classes` is K sources, then `none`.

    `recordings` holds RECORDING_COLUMNS, each (r,). `ruled_out` (r, K) says that a
    source cannot occur in the asset's medium.
    """
    if not len(inputs):
        return Verdicts(np.empty((0, len(classes)), np.float32), [], [], [])
    windows = _windows_of(inputs)
    first = windows.first_pattern
    activity = find_activity(inputs.log_counts[first], inputs.duration_s[first])
    live = ~activity.silent[:, None]
    full = windows.weight >= _FULL_WINDOW

    # Each scale shows other magnitudes, so a window holds whatever any of its scales shows.
    chance = np.maximum.reduceat(prediction.probability[:, :-1], first) * live
    seen = np.logical_or.reduceat(prediction.named[:, :-1], first) & live
    healthy = np.minimum.reduceat(prediction.probability[:, -1:], first)
    unfamiliar = np.logical_or.reduceat(prediction.unfamiliar, first)[:, None]

    certain = seen & (chance >= _CERTAIN)
    voting = full & seen.any(axis=1, keepdims=True)
    named = (windows.mean(seen, voting) >= _QUORUM) | windows.any(certain & full)
    found = named.any(axis=1)
    probability = np.hstack(
        [
            np.where(named, windows.mean(chance, seen), windows.mean(chance, live)),
            np.where(found[:, None], windows.mean(healthy, voting), windows.mean(healthy, live)),
        ]
    )

    # A model that never met a converter takes its stripes for a source.
    claimed = (voting | certain).any(axis=1) & ~activity.only_striped
    suspect = windows.any(activity.discharging | claimed)
    first_that_holds = {
        "no_signal": ~windows.any(live)[:, 0],
        "phase_unreliable": recordings["sync_fault"] != "",
        "interference": windows.any(activity.striped) & ~suspect,
        "unknown": (named & ruled_out).any(axis=1)
        | (windows.mean(unfamiliar, live)[:, 0] >= _QUORUM)
        | (~found & suspect),
        "pd": found,
    }
    status = np.select(list(first_that_holds.values()), list(first_that_holds), "no_pd")
    sources = np.array(classes[:-1], dtype=object)
    labels = [join_labels(sources[row]) for row in named]
    reason = np.select(list(first_that_holds.values()), list(REASONS)[:-1], "only_noise")
    return Verdicts(probability.astype(np.float32), labels, status.tolist(), reason.tolist())


def window_starts(inputs: Inputs) -> NDArray[np.intp]:
    """The first pattern of each window. Its others have the same `log_counts`."""
    return np.flatnonzero(
        np.diff(inputs.recording, prepend=-1) | np.diff(inputs.window, prepend=-1)
    )


def _windows_of(inputs: Inputs) -> _Windows:
    first_pattern = window_starts(inputs)
    starts = np.diff(inputs.recording[first_pattern], prepend=-1) != 0
    first_of_recording = np.flatnonzero(starts)
    duration_s = inputs.duration_s[first_pattern]
    duration_s = np.maximum(np.nan_to_num(duration_s, nan=1.0), 1e-6)
    longest_s = np.maximum.reduceat(duration_s, first_of_recording)[np.cumsum(starts) - 1]
    return _Windows(first_pattern, first_of_recording, (duration_s / longest_s)[:, None])
