"""The patterns of a store that models learn from."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas
import xxhash

from prpd_batch.errors import some_of
from prpd_batch.learn.examples import Data, LazyExamples
from prpd_batch.learn.split import Split, split_recordings, whole_windows
from prpd_batch.model.pulse_trains import read_pulse_trains
from prpd_batch.pd.labels import NO_PD
from prpd_batch.store.patterns import PATTERNS, pattern_rows, read_inputs
from prpd_batch.store.recordings import read_recordings
from prpd_batch.store.snapshot import Snapshot

log = logging.getLogger(__name__)

# With a pattern's own columns these fix its images and its part in training.
_DEFINING = ["hash", "labels", "group", "inherited", "role", "unit", "phase_offset_deg"]
_LISTED_GROUPS = 5


@dataclass(frozen=True)
class TrainingSet:
    split: Split
    members: pandas.DataFrame  # by recording: hash, labels, group, role, origin, ...
    training: LazyExamples
    validation: LazyExamples
    digest: str  # the same for the same data, wherever it lies in whichever store

    @property
    def simulated(self) -> bool:
        return bool((self.members["origin"] == "simulated").any())

    @property
    def any_origin_share(self) -> float:
        """Of the recordings, those whose origin of phase is not known."""
        return float((self.members["phase_reference"] == "unknown").mean())

    def count(self, role: str) -> dict[str, int]:
        """Recordings of each class."""
        counts = self.members["labels"][self.members["role"] == role].value_counts()
        return {name: int(counts.get(name, 0)) for name in self.split.classes}

    def read(self) -> Data:
        return Data.read(self.training, self.validation)


def choose_training_set(snapshot: Snapshot, without: Sequence[str] = ()) -> TrainingSet:
    """Split the store's recordings, and say whatever is weak about the split. Reads no image.

    A fold of a cross-validation goes `without` some groups, and without warnings.
    """
    columns = ["path", "hash", "labels", "group", "split", "origin", "unit", "phase_offset_deg"]
    recordings = read_recordings(snapshot, [*columns, "pulses", "label_source", "phase_reference"])
    recordings = recordings[~recordings["group"].isin(without)]
    recordings["inherited"] = recordings["label_source"] == "family"
    # An empty file cannot show the defect that it is labelled with.
    silent = (recordings["pulses"] == 0) & (recordings["labels"] != NO_PD)
    split = split_recordings(recordings.assign(labels=recordings["labels"].mask(silent, "")))
    members = recordings.join(split.role.rename("role"), how="inner").sort_values(["path", "hash"])

    rows = pattern_rows(snapshot, members.index)
    patterns = PATTERNS.read(
        snapshot, ["recording", "duration_s", "charge_scale", "timed_pulses"], rows
    )
    patterns = patterns[whole_windows(patterns)].join(members[_DEFINING], on="recording")
    label = (
        pandas.Index(split.classes).get_indexer(pandas.Index(patterns["labels"])).astype(np.int64)
    )
    # A class's small groups are drawn more often, for their variety. But that is where a family's
    # strays lie, so inherited labels count as one group.
    group = pandas.factorize(patterns["group"].mask(patterns["inherited"]))[0].astype(np.int64)

    def examples(role: str) -> LazyExamples:
        chosen = (patterns["role"] == role).to_numpy()
        rows = patterns.index.to_numpy(np.int64)[chosen]
        images = partial(read_inputs, snapshot, images=["binary", "log_counts"])
        trains = partial(read_pulse_trains, snapshot)
        return LazyExamples(images, rows, label[chosen], group[chosen], trains)

    content = patterns.drop(columns="recording").to_csv(index=False, lineterminator="\n")
    digest = xxhash.xxh3_64_hexdigest(content.encode())
    chosen = TrainingSet(split, members, examples("train"), examples("validation"), digest)
    if not without:
        _warn(chosen)
    return chosen


def _warn(chosen: TrainingSet) -> None:
    if leaky := chosen.split.leaky_groups:
        log.warning(
            "WARNING: the split leaks. These groups hold test recordings as well as recordings "
            "that the models learn from: %s. Accuracy on them flatters a model, and is not "
            "counted as test. Set `group` in the manifest so that each lies on one side.",
            some_of(leaky, _LISTED_GROUPS),
        )
    if not len(chosen.validation):
        log.warning(
            "No group can be spared for validation, so training cannot stop early and "
            "probabilities are not calibrated. Label recordings from more assets, or name finer "
            "independent groups (such as days or specimens) in the manifest's `group` column."
        )
    if chosen.simulated and chosen.members["origin"].nunique() > 1:
        log.warning("Some of the training data is simulated, so the models count as simulated.")
