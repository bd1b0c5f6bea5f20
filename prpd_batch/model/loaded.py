"""A model ready for use: it diagnoses recordings and separates their sources, stored or not."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prpd_batch.learn.kinds import SuperposedDesign, build_model
from prpd_batch.learn.origin import centred
from prpd_batch.learn.superposed.graphs import GraphRuntime, runs_as_graphs
from prpd_batch.learn.superposed.inference import Inference
from prpd_batch.model.card import Card, load_card
from prpd_batch.model.media import Media, ruled_out, with_stand_ins
from prpd_batch.model.unchecked import without_type
from prpd_batch.pd.inputs import Inputs, Prediction
from prpd_batch.pd.labels import sources_in
from prpd_batch.pd.shares import (
    SourceQuantities,
    source_quantities,
    without_converter,
    without_traces,
)
from prpd_batch.pd.verdict import RECORDING_COLUMNS, Verdicts, combine, window_starts

if TYPE_CHECKING:
    from prpd_batch.learn.protocol import Predictor
    from prpd_batch.learn.superposed.model import Superposed
    from prpd_batch.store.snapshot import Snapshot

# The columns of `recordings` that a diagnosis rests on.
DIAGNOSIS_COLUMNS = (*RECORDING_COLUMNS, "medium", "phase_reference")


class About(Protocol):
    """A data frame or a dict of columns, with a row for each recording of some inputs, in order."""

    def __getitem__(self, column: str, /) -> Any: ...


class Separated(NamedTuple):
    recording: int
    sources: list[SourceQuantities]
    shares: list[NDArray[np.float32]]  # for each window, (sources + 1, 160, 64)
    per_row: NDArray[np.float64]  # (sources, windows, 160): their pulses


class LoadedModel:
    """On the GPU, if there is one."""

    def __init__(self, card: Card, weights: Mapping[str, NDArray[Any]]) -> None:
        self.card, self._inference = card, None
        if isinstance(card.design, SuperposedDesign) and runs_as_graphs(card.design):
            runtime = GraphRuntime(len(card.sources), card.design, weights)
            self._inference = Inference(runtime, len(card.classes))
            predict = self._inference.predict
            self._predictors: list[Predictor] = [predict, partial(predict, any_origin=True)]
            return
        from prpd_batch.learn.hardware import best_device

        device = best_device()
        model = build_model(card.kind, card.classes, card.design).load(weights).to(device)
        self._predictors = [model.predictor(device, flag) for flag in (False, True)]
        if card.separates:
            self._inference = cast("Superposed", model).inference()

    def predict(self, inputs: Inputs, any_origin: ArrayLike = False) -> Prediction:
        """`any_origin` marks the patterns whose origin of phase is not known."""
        marked = np.broadcast_to(np.asarray(any_origin, np.bool_), len(inputs))
        if not marked.any():
            return self._predictors[False](inputs)
        parts = [self._predictors[flag](inputs.take(marked == flag)) for flag in (False, True)]
        back = marked.argsort(kind="stable").argsort()
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Prediction(*(np.concatenate(column)[back] for column in columns))

    def diagnose(self, inputs: Inputs, about: About, media: Media) -> tuple[Verdicts, Prediction]:
        """`about` holds DIAGNOSIS_COLUMNS and `checked`."""
        return self.judge(self.predict(inputs, _any_origin(inputs, about)), inputs, about, media)

    def judge(
        self,
        prediction: Prediction,
        inputs: Inputs,
        about: About,
        media: Media,
        scales: int | NDArray[np.intp] = 1,
    ) -> tuple[Verdicts, Prediction]:
        """Each of `inputs` stands for so many `scales` of the prediction."""
        if not np.isfinite(prediction.probability).all():
            raise ValueError("the model's answer is not a number")
        columns = {name: np.asarray(about[name]) for name in (*RECORDING_COLUMNS, "checked")}
        impossible = np.array([ruled_out(self.card, media, m) for m in about["medium"]], np.bool_)
        if self.card.separates and impossible.any():
            bound = np.isin(self.card.sources, list(media))
            prediction = with_stand_ins(
                prediction, impossible[_owners(inputs).repeat(scales)], bound
            )
        verdicts = combine(prediction, inputs, self.card.classes, columns, impossible, scales)
        return without_type(verdicts, ~columns["checked"]), prediction

    def separate(self, inputs: Inputs, about: About) -> Iterator[Separated]:
        """Divide each recording's pulses among its `labels`, given its `phase_reference`."""
        model, classes = cast(Inference, self._inference), np.array(self.card.sources)
        least_share = cast(SuperposedDesign, self.card.design).least_share
        windows = inputs.take(window_starts(inputs))
        # Few models have met a converter, so its pulses go to the background unasked.
        counts = np.array(list(map(without_converter, windows.log_counts)))
        cleared = replace(windows, log_counts=counts)
        if windows.gaps is not None:  # they cannot be taken out of the gaps
            untouched = (counts == windows.log_counts).all(axis=(1, 2), keepdims=True)
            cleared = replace(cleared, gaps=windows.gaps * untouched)
        named = np.array([[c in sources_in(text) for c in classes] for text in about["labels"]])
        owner, marked = _owners(windows), _any_origin(windows, about)
        shares: dict[int, NDArray[np.float32]] = {}
        for flag in set(marked.tolist()):
            some = np.flatnonzero(marked == flag)
            shares |= zip(some, model.shares(cleared, some, named[owner[some]], flag), strict=True)
        for number in range(len(named)):
            at = np.flatnonzero(owner == number)
            own = np.array([without_traces(shares[w], least_share) for w in at.tolist()])
            per_row = np.einsum("wsrc,wrc->swr", own[:, :-1], counts[at])
            whole = windows.log_counts[at, None]
            own[:, :-1] *= np.where(whole, counts[at, None] / np.maximum(whole, 1), 1)
            own[:, -1] = (1 - own[:, :-1].sum(axis=1)).clip(0)
            base, duration_s = windows.log_base[at], float(windows.duration_s[at].sum())
            sources = [
                source_quantities(str(name), pulses, base, duration_s)
                for name, pulses in zip(classes[named[number]], per_row, strict=True)
            ]
            yield Separated(int(windows.recording[at[0]]), sources, list(own), per_row)

    def embed(self, inputs: Inputs, any_origin: NDArray[np.bool_]) -> NDArray[np.float32]:
        if any_origin.any():
            images = inputs.log_counts.copy()
            images[any_origin] = centred(images[any_origin])
            inputs = replace(inputs, log_counts=images)
        return cast(Inference, self._inference).embed(inputs)


def _owners(inputs: Inputs) -> NDArray[np.intp]:
    """Each pattern's row in `About`."""
    return np.cumsum(np.diff(inputs.recording, prepend=inputs.recording[:1]) != 0)


def _any_origin(inputs: Inputs, about: About) -> NDArray[np.bool_]:
    return np.asarray(np.asarray(about["phase_reference"])[_owners(inputs)] == "unknown")


_last = threading.local()


def load_model(snapshot: "Snapshot", model_id: str) -> LoadedModel:
    """Each thread keeps the last model that it used."""
    from prpd_batch.store.models import read_weights  # `diagnose` may have no store to pay for
    from prpd_batch.store.patterns import require_same_preprocessing

    card = load_card(snapshot, model_id)
    require_same_preprocessing(snapshot, card.preprocessing, card.id)
    model: LoadedModel | None = getattr(_last, "model", None)
    if model is None or model.card != card:
        model = _last.model = LoadedModel(card, read_weights(snapshot, model_id))
    return model
