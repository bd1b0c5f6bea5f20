"""A model ready for use: it diagnoses recordings and separates their sources, stored or not."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import pandas
from numpy.typing import NDArray

from prpd_batch.learn.kinds import build_model
from prpd_batch.model.card import Card, load_card
from prpd_batch.model.setups import without_type
from prpd_batch.pd.inputs import Inputs
from prpd_batch.pd.labels import sources_in
from prpd_batch.pd.prediction import Prediction
from prpd_batch.pd.shares import SourceQuantities, source_quantities, without_traces
from prpd_batch.pd.verdict import RECORDING_COLUMNS, Verdicts, combine, window_starts
from prpd_batch.store.models import read_weights
from prpd_batch.store.patterns import require_same_preprocessing
from prpd_batch.store.snapshot import Snapshot

if TYPE_CHECKING:
    from prpd_batch.learn.superposed.model import Superposed

# The columns of `recordings` that a diagnosis rests on.
DIAGNOSIS_COLUMNS = (*RECORDING_COLUMNS, "medium", "phase_reference")

type Media = Mapping[str, Sequence[str]]  # by class, the media that it can occur in


class Separated(NamedTuple):
    recording: int
    sources: list[SourceQuantities]
    shares: list[NDArray[np.float32]]  # for each window, (sources + 1, 160, 64)


class LoadedModel:
    """On the GPU, if there is one."""

    def __init__(self, card: Card, weights: Mapping[str, NDArray[Any]]) -> None:
        from prpd_batch.learn.hardware import best_device

        self.card, device = card, best_device()
        self._model = build_model(card.kind, card.classes, card.design).load(weights).to(device)
        self.predict = self._model.predictor(device)

    def diagnose(
        self, inputs: Inputs, about: pandas.DataFrame, media: Media
    ) -> tuple[Verdicts, Prediction]:
        """`about` has a row for each recording in `inputs`: DIAGNOSIS_COLUMNS and `checked`."""
        prediction = self.predict(inputs)
        if not np.isfinite(prediction.probability).all():
            raise ValueError("the model's answer is not a number")
        columns = {name: about[name].to_numpy() for name in RECORDING_COLUMNS}
        impossible = np.array([ruled_out(self.card, media, m) for m in about["medium"]], np.bool_)
        verdicts = combine(prediction, inputs, self.card.classes, columns, impossible)
        return without_type(verdicts, ~about["checked"].to_numpy()), prediction

    def separate(self, inputs: Inputs, labels: "pandas.Series[str]") -> Iterator[Separated]:
        """Divide each recording's pulses among the sources that `labels` gives for its row."""
        model, classes = cast("Superposed", self._model), np.array(self.card.sources)
        first = window_starts(inputs)
        named = np.array([[name in sources_in(text) for name in classes] for text in labels])
        position = labels.index.get_indexer(pandas.Index(inputs.recording[first]))
        shares = model.shares(inputs, first, named[position])
        for number, recording in enumerate(labels.index):
            windows = np.flatnonzero(position == number)
            own = [without_traces(shares[window], model.design.least_share) for window in windows]
            patterns = first[windows]
            per_row = np.stack(
                [
                    (s * inputs.log_counts[p]).sum(axis=2)
                    for s, p in zip(own, patterns, strict=True)
                ],
                axis=1,
            )
            base, duration_s = inputs.log_base[patterns], inputs.duration_s[patterns].sum()
            sources = [
                source_quantities(str(name), pulses, base, float(duration_s))
                for name, pulses in zip(classes[named[number]], per_row[:-1], strict=True)
            ]
            yield Separated(int(recording), sources, own)


def ruled_out(card: Card, media: Media, medium: str) -> list[bool]:
    """For each of the model's sources, whether it cannot occur in this medium."""
    return [bool(medium) and medium not in media.get(name, [medium]) for name in card.sources]


_last = threading.local()


def load_model(snapshot: Snapshot, model_id: str) -> LoadedModel:
    """Each thread keeps the last model that it used."""
    card = load_card(snapshot, model_id)
    require_same_preprocessing(snapshot, card.preprocessing, card.id)
    model: LoadedModel | None = getattr(_last, "model", None)
    if model is None or model.card != card:
        model = _last.model = LoadedModel(card, read_weights(snapshot, model_id))
    return model
