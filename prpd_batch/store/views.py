"""The patterns by which a recording is shown, or compared with another."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas
from numpy.typing import ArrayLike, NDArray

from prpd_batch.pd.likeness import Image
from prpd_batch.store.diagnoses import read_pattern_diagnoses, scored_rows
from prpd_batch.store.patterns import IMAGES, PATTERNS, pattern_rows
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot


class Counts(NamedTuple):
    counts: NDArray[np.uint32]
    charge_scale: float
    unit: str
    above_scale: int


def read_log_images(snapshot: Snapshot, recordings: ArrayLike) -> dict[int, Image]:
    """Each recording's first window."""
    about = RECORDINGS.read(snapshot, ["first_pattern", "noise_floor"], recordings)
    rows = about["first_pattern"].to_numpy()
    bases = PATTERNS.read(snapshot, ["log_base"], rows)["log_base"]
    images = map(Image, IMAGES["log_counts"].read(snapshot, rows), bases, about["noise_floor"])
    return dict(zip(about.index.tolist(), images, strict=True))


def read_counts(snapshot: Snapshot, pattern: int) -> Counts:
    about = PATTERNS.read(snapshot, ["recording", "charge_scale", "above_scale"], [pattern])
    [(recording, scale, above)] = about.itertuples(index=False)
    [unit] = RECORDINGS.read(snapshot, ["unit"], [recording])["unit"]
    return Counts(IMAGES["counts"].read(snapshot, np.array([pattern]))[0], scale, unit, above)


def telling_patterns(
    snapshot: Snapshot, recordings: Sequence[int], model_id: str
) -> pandas.DataFrame:
    """The patterns of one window of each recording: where the model saw most, else the first."""
    patterns = PATTERNS.read(snapshot, rows=pattern_rows(snapshot, recordings))
    patterns["windows"] = patterns.groupby("recording")["window"].transform("max") + 1
    judged = patterns["windows"] > 1
    evidence = pandas.Series(0.0, patterns.index)
    if model_id and judged.any():
        judged &= patterns["recording"].isin(scored_rows(snapshot, model_id, recordings))
        probability, _ = read_pattern_diagnoses(snapshot, model_id, patterns.index[judged])
        evidence[judged] = np.nansum(probability[:, :-1], axis=1)
    best = evidence.groupby(patterns["recording"]).transform("idxmax")
    return patterns[patterns["window"] == patterns["window"][best].to_numpy()]
