"""A model's work on recordings of any length, with only a batch of their images in memory."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prpd_batch.model.loaded import About, LoadedModel, Separated
from prpd_batch.model.media import Media
from prpd_batch.pd.activity import lowered_by
from prpd_batch.pd.inputs import Inputs, Prediction
from prpd_batch.pd.shares import SourceQuantities, source_quantities
from prpd_batch.pd.verdict import Verdicts

_PREDICTED_AT_ONCE, _SEPARATED_AT_ONCE = 2048, 512
_ONE_AT_A_TIME = threading.Lock()  # the verdict on a week's windows takes a gigabyte

type Numbers = NDArray[np.int64]


class Patterns(NamedTuple):
    """Those of some recordings, by numbers that ascend within each recording."""

    numbers: Numbers
    owners: Numbers  # for each, the place of its recording in `About`
    starts_window: NDArray[np.bool_]
    read: Callable[[Numbers, Collection[str]], Inputs]  # with these of their images

    def windows(self) -> "Patterns":
        """The first of each window. Its others differ only in the linear images."""
        at = self.starts_window
        return Patterns(self.numbers[at], self.owners[at], at[at], self.read)

    def batches(self, size: int, images: Collection[str]) -> Iterator[tuple[Inputs, Numbers]]:
        for start in range(0, len(self.numbers), size):
            some = slice(start, start + size)
            yield self.read(self.numbers[some], images), self.owners[some]


class Piece(NamedTuple):
    """Some windows of one recording."""

    separated: Separated
    log_base: NDArray[np.int32]
    duration_s: NDArray[np.float64]


def diagnose_patterns(
    model: LoadedModel, patterns: Patterns, about: About, media: Media
) -> tuple[Verdicts, Prediction]:
    """With the model's answer for each of `patterns`."""
    images, windows = model.card.design.images, patterns.windows()
    read = patterns if "binary" in images else windows
    if len(read.numbers) <= _PREDICTED_AT_ONCE:
        # Whatever the model reads, the verdict looks for activity in the logarithmic image.
        inputs = read.read(read.numbers, {*images, "log_counts"})
        verdicts, answers = model.diagnose(inputs, about, media)
    else:
        any_origin = np.asarray(about["phase_reference"]) == "unknown"
        parts = [
            vars(model.predict(inputs, any_origin[owners])).values()
            for inputs, owners in read.batches(_PREDICTED_AT_ONCE // 2, images)
        ]
        answers = Prediction(*map(np.concatenate, zip(*parts, strict=True)))
        scales = np.diff(np.flatnonzero(read.starts_window), append=len(read.numbers))
        with _ONE_AT_A_TIME:
            verdicts, answers = model.judge(answers, _on_one_axis(windows), about, media, scales)
    if read is windows:
        which = patterns.starts_window.cumsum() - 1
        answers = Prediction(*(column[which] for column in vars(answers).values()))
    return verdicts, answers


def separate_windows(model: LoadedModel, windows: Patterns, about: About) -> Iterator[Piece]:
    """`about` holds `labels` and `phase_reference`."""
    columns = {name: np.asarray(about[name]) for name in ("labels", "phase_reference")}
    for inputs, owners in windows.batches(_SEPARATED_AT_ONCE, model.card.design.images):
        own = {name: column[np.unique(owners)] for name, column in columns.items()}
        for one in model.separate(inputs, own):
            at = inputs.recording == one.recording
            yield Piece(one, inputs.log_base[at], inputs.duration_s[at])


def quantities_of(pieces: Iterable[Piece]) -> list[SourceQuantities]:
    """Of all the pieces of one recording."""
    kept = ((one.sources, one.per_row, base, duration_s) for one, base, duration_s in pieces)
    sources, per_row, bases, durations_s = zip(*kept, strict=True)
    base, duration_s = np.concatenate(bases), float(np.concatenate(durations_s).sum())
    return [
        source_quantities(part.source, pulses, base, duration_s)
        for part, pulses in zip(sources[0], np.concatenate(per_row, axis=1), strict=True)
    ]


def _on_one_axis(windows: Patterns) -> Inputs:
    """Each recording's `log_counts` as its verdict weighs them, which spares that a copy of all."""
    inputs = windows.read(windows.numbers, ["log_counts"])
    first = np.flatnonzero(np.diff(windows.owners, prepend=-1))
    log_base = np.maximum.reduceat(inputs.log_base, first)[windows.owners]
    for image, rows in zip(inputs.log_counts, (log_base - inputs.log_base).tolist(), strict=True):
        image[:] = lowered_by(image, rows)
    return replace(inputs, log_base=log_base)
