"""One verdict for each recording, from what a model says of its windows and scales."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.activity import FAINT, Evidence, ImageContext, weigh_images
from prpd_batch.pd.inputs import Inputs, Prediction
from prpd_batch.pd.labels import join_labels

STATUSES = ("pd", "no_pd", "unknown", "interference", "phase_unreliable", "no_signal")
HEALTHY_STATUSES = ("no_pd", "interference")
# Diagnoses that were given under another version of these rules are given again.
RULES_VERSION = 2
# Why a recording has its status: the code that is stored and exported, and what it means.
REASONS = {
    "no_pulses": "It has no pulse at all, not even noise.",
    "sync_lost": "Its phases do not follow the test voltage.",
    "too_few_pulses": "It has too few pulses or cycles to tell PD from noise.",
    "ruled_out": "It shows activity, but the model names a source that its medium rules out.",
    "unfamiliar": "It shows activity that is unlike anything the model has learnt.",
    "source_named": "The model names its sources.",
    "unchecked_setup": (
        "It shows PD activity, but the model has not been checked on this set-up, "
        "so its type is not confirmed."
    ),
    "phase_locked": "Pulses keep to certain phases, but the model names no source.",
    "above_floor": "Pulses stand clear of the noise floor, but the model names no source.",
    "no_floor": "Its pulses are too scattered or clipped for noise, but the model names no source.",
    "converter": "It shows a converter's pulses and noise, and nothing else.",
    "bursts": "It shows noise and a few bursts that do not recur with the cycle.",
    "named_in_noise": "The model suggests a source, but every pulse is explained as noise.",
    "only_noise": "Every pulse is explained as noise.",
}
# These say nothing of the asset, either way.
INCONCLUSIVE_REASONS = ("no_pulses", "sync_lost", "too_few_pulses")
# The columns of `recordings` that a verdict rests on.
RECORDING_COLUMNS = (
    "sync_fault",
    "clipped_share",
    "supply_lock",
    "activity_by_cycle",
    "full_scale",
    "unit",
)

# Noise does not fill the instrument's range, and clipped pulses pile up as a carrier does.
_CLIPPED, _CLIPPED_BAND = 0.5, 0.02
# A window shorter than this share of its recording's longest has too few pulses to outvote it.
_FULL_WINDOW = 0.25
# A source is named when it is seen for this share of the time with any source ...
_QUORUM = 1 / 3
# ... or, since discharges come and go, with this probability in one full window.
_CERTAIN = 0.95
_RECURS = 0.25  # the activity of a cluster that comes in about four cycles running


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
    scales: int | NDArray[np.intp] = 1,
) -> Verdicts:
    """Combine the patterns of whole recordings. `classes` is K sources, then `none`.

    `recordings` holds RECORDING_COLUMNS and `checked` (the model is, on its set-up), each (r,).
    `ruled_out` (r, K) says that a source cannot occur in the asset's medium.
    Each of `inputs` stands for so many `scales`, or rows, of the prediction.
    """
    if not len(inputs):
        return Verdicts(np.empty((0, len(classes)), np.float32), [], [], [])
    windows = _windows_of(inputs)
    live = inputs.log_counts.any(axis=(1, 2))[windows.first_pattern, None]
    first = np.append(0, np.broadcast_to(scales, len(inputs)).cumsum())[windows.first_pattern]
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

    evidence = _weigh(inputs, windows, recordings)
    # An image counts each pulse of a burst. Where there were times, ingest counted cycles.
    in_image = np.maximum(evidence.locking, evidence.excess)
    activity = np.fmin(in_image, recordings["activity_by_cycle"])
    locked = (activity >= 1) & (evidence.locking >= 1)
    clipped = recordings["clipped_share"] > np.where(evidence.carrier, _CLIPPED_BAND, _CLIPPED)
    scattered = (evidence.no_floor >= 1) | clipped
    # Models take stripes, bursts and odd floors for sources, so a name needs something to rest on.
    strange = windows.mean(unfamiliar, live)[:, 0] >= _QUORUM
    ambiguous = np.maximum(evidence.no_floor, evidence.stripe_doubt) >= FAINT
    ambiguous |= evidence.carrier & np.isnan(recordings["supply_lock"])
    ambiguous |= evidence.imitable & recordings["checked"] & ~(in_image > activity)
    borne_out = found & ((activity >= FAINT) | (ambiguous & ~strange))
    # A few cycles cannot prove that pulses keep to a phase, but they can bear out a name.
    brief = evidence.too_little & found & (evidence.locking >= 1) & (activity >= _RECURS)
    suspect = brief | (activity >= 1) | scattered | borne_out
    first_that_holds = [
        ("no_signal", "no_pulses", ~windows.any(live)[:, 0]),
        ("phase_unreliable", "sync_lost", recordings["sync_fault"] != ""),
        ("unknown", "too_few_pulses", evidence.too_little & ~locked & ~brief),
        ("unknown", "ruled_out", suspect & (named & ruled_out).any(axis=1)),
        ("unknown", "unfamiliar", suspect & strange),
        ("pd", "source_named", suspect & found),
        ("unknown", "phase_locked", locked),
        ("unknown", "above_floor", activity >= 1),
        ("unknown", "no_floor", scattered),
        ("interference", "converter", evidence.converter),
        ("no_pd", "bursts", in_image >= 1),
        ("no_pd", "named_in_noise", found),
        ("no_pd", "only_noise", np.ones_like(found)),
    ]
    statuses, reasons, holds = zip(*first_that_holds, strict=True)
    rules = np.argmax(holds, axis=0)
    sources = np.array(classes[:-1], dtype=object)
    return Verdicts(
        probability.astype(np.float32),
        [join_labels(sources[row]) for row in named],
        [statuses[rule] for rule in rules],
        [reasons[rule] for rule in rules],
    )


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


def _weigh(
    inputs: Inputs, windows: _Windows, recordings: Mapping[str, NDArray[Any]]
) -> Evidence[NDArray[Any], NDArray[np.bool_]]:
    """What the images show without a model, as an array for each field."""
    each = [
        weigh_images(
            [inputs.log_counts[row] for row in rows],
            inputs.log_base[rows].tolist(),
            inputs.duration_s[rows].tolist(),
            ImageContext(
                int(inputs.log_base[rows].max()), unit, not np.isnan(supply_lock), full_scale
            ),
        )
        for rows, supply_lock, full_scale, unit in zip(
            np.split(windows.first_pattern, windows.first_of_recording[1:]),
            recordings["supply_lock"],
            recordings["full_scale"],
            recordings["unit"],
            strict=True,
        )
    ]
    return Evidence(*map(np.array, zip(*each, strict=True)))
