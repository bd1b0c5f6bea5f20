"""Diagnose the recordings that a model has not diagnosed yet."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.engines.dask import open_pool, task
from prpd_batch.errors import UsageError
from prpd_batch.learn.kinds import IMAGE_READ
from prpd_batch.locations import Location
from prpd_batch.pd.inputs import Inputs
from prpd_batch.pd.prediction import Prediction
from prpd_batch.pd.verdict import RECORDING_COLUMNS, Verdicts, combine
from prpd_batch.progress import progress
from prpd_batch.store.diagnoses import diagnosis_tables, scored_rows, write_diagnoses
from prpd_batch.store.models import read_card, read_weights, resolve_model
from prpd_batch.store.patterns import pattern_rows, read_inputs, require_same_preprocessing
from prpd_batch.store.recordings import RECORDINGS, rows_in_state
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot

_BATCH_PATTERNS, _BATCHES_PER_WORKER = 1024, 4
_ROUND_S = 10.0  # how often diagnoses are committed

type Media = Mapping[str, list[str]]  # by class, the media that it can occur in


@dataclass(frozen=True)
class Scored:
    model: str
    model_simulated: bool
    recordings: int
    statuses: dict[str, int]
    withheld: int  # measured recordings that a simulated model was not named for

    @property
    def exit_code(self) -> int:
        return UsageError.exit_code if self.withheld else 0

    def summary(self) -> str:
        origin = " (fitted on simulated data)" if self.model_simulated else ""
        lines = [f"{self.model}{origin} diagnosed {self.recordings:,} recordings"]
        lines += [f"  {count:,} {status}" for status, count in self.statuses.items()]
        if self.withheld:
            lines.append(
                f"{self.withheld:,} measured recordings have NO diagnosis. Train on measured "
                f"labels and promote that model, or insist with --model {self.model}."
            )
        return "\n".join(lines)


class _Batch(NamedTuple):
    recordings: NDArray[np.int64]
    verdicts: Verdicts
    patterns: NDArray[np.int64]
    prediction: Prediction


def score(
    model: str | None = None,
    *,
    store: Location | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Scored:
    """Score with the model of this id or kind, or with the current one."""
    target = Store(store_location(store))
    model_id = resolve_model(target.read(), model)
    target.write("Apply the catalog's media", partial(_withdraw_if_media_changed, model_id))
    snapshot = target.read()
    simulated = read_card(snapshot, model_id)["simulated"]
    rows = rows_in_state(snapshot, "stored")
    withheld = 0
    if simulated and model is None:
        rows = _unscored(snapshot, model_id, rows)
        allowed = (RECORDINGS.read(snapshot, ["origin"], rows).origin == "simulated").to_numpy()
        rows, withheld = rows[allowed], int((~allowed).sum())
    with target.explained():
        statuses = score_rows(target, model_id, rows, workers=workers, scheduler=scheduler)
    return Scored(model_id, simulated, statuses.total(), dict(statuses.most_common()), withheld)


def score_rows(
    store: Store,
    model_id: str,
    recordings: ArrayLike,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Counter[str]:
    """Diagnose those of `recordings` that need it, and count the statuses given."""
    snapshot, statuses = store.read(), Counter[str]()
    require_same_preprocessing(snapshot, read_card(snapshot, model_id))
    rows = _unscored(snapshot, model_id, np.unique(np.asarray(recordings, np.int64)))
    if not len(rows):
        return statuses
    media = _media(snapshot, model_id)
    # By position in the store, so that a rerun has the same batches, and the same rounding.
    batch_of = RECORDINGS.array(snapshot, "first_pattern", rows) // _BATCH_PATTERNS
    batches = np.split(rows, np.flatnonzero(np.diff(batch_of)) + 1)
    # One thread here, since torch spreads each batch over the cores itself.
    with (
        open_pool(workers, scheduler, threads=1) as pool,
        progress("Scoring", len(rows)) as advance,
    ):
        while batches:
            done: list[_Batch] = []
            deadline = time.monotonic() + _ROUND_S
            diagnose = partial(_diagnose, store.location, store.read(), model_id, media)
            while batches and (not done or time.monotonic() < deadline):
                step = batches[: pool.width * _BATCHES_PER_WORKER]
                del batches[: len(step)]
                done += pool.run([task(partial(diagnose, batch)) for batch in step])
                advance(sum(map(len, step)))
            store.write(f"Score with {model_id}", partial(_write, model_id, media, done))
            statuses.update(status for batch in done for status in batch.verdicts.status)
    return statuses


def _unscored(snapshot: Snapshot, model_id: str, rows: NDArray[np.int64]) -> NDArray[np.int64]:
    return rows[~np.isin(rows, scored_rows(snapshot, model_id))]


def _media(snapshot: Snapshot, model_id: str) -> Media:
    media, classes = load_catalog().media, read_card(snapshot, model_id)["classes"]
    return {name: sorted(media[name]) for name in classes if name in media}


def _withdraw_if_media_changed(model_id: str, snapshot: Snapshot) -> None:
    """Have recordings with a medium scored again if the catalog now says otherwise of media."""
    path, media = f"diagnoses/{model_id}", _media(snapshot, model_id)
    if snapshot.attrs(path).get("media", media) != media:
        about = RECORDINGS.read(snapshot, ["medium"], scored_rows(snapshot, model_id))
        rows = about.index[about.medium != ""]
        table = diagnosis_tables(model_id, [])[0]
        table.write(snapshot, rows, {"status": [""] * len(rows)})
        snapshot.set_attrs(path, {"media": media})


_loaded = threading.local()


def _predictor(snapshot: Snapshot, model_id: str) -> Callable[[Inputs], Prediction]:
    """Each worker thread keeps the last model that it used."""
    from prpd_batch.learn.predict import load_predictor

    card = read_card(snapshot, model_id)
    if getattr(_loaded, "card", None) != card:
        _loaded.predictor = load_predictor(card, read_weights(snapshot, model_id))
        _loaded.card = card
    return _loaded.predictor  # type: ignore[no-any-return]


def _diagnose(
    location: str, snapshot: Snapshot, model_id: str, media: Media, recordings: NDArray[np.int64]
) -> _Batch:
    Store.require_shared(location, snapshot)
    card = read_card(snapshot, model_id)
    classes, patterns = card["classes"], pattern_rows(snapshot, recordings)
    # Whatever the model reads, the verdict looks for activity in the logarithmic image.
    inputs = read_inputs(snapshot, patterns, {IMAGE_READ[card["kind"]], "log_counts"})
    prediction = _predictor(snapshot, model_id)(inputs)
    about = RECORDINGS.read(snapshot, [*RECORDING_COLUMNS, "medium"], recordings)
    ruled_out = [
        [bool(medium) and medium not in media.get(name, [medium]) for name in classes[:-1]]
        for medium in about.medium
    ]
    columns = {name: about[name].to_numpy() for name in RECORDING_COLUMNS}
    verdicts = combine(prediction, inputs, classes, columns, np.array(ruled_out, bool))
    return _Batch(recordings, verdicts, patterns, prediction)


def _write(model_id: str, media: Media, batches: list[_Batch], snapshot: Snapshot) -> None:
    recordings = np.concatenate([batch.recordings for batch in batches])
    by_recording = {
        name: np.concatenate([getattr(batch.verdicts, name) for batch in batches])
        for name in ("probability", "labels", "status", "reason")
    } | {"scored": np.full(len(recordings), time.time_ns())}
    by_pattern = {
        "pattern_probability": np.concatenate([b.prediction.probability for b in batches]),
        "named": np.concatenate([batch.prediction.named for batch in batches]),
    }
    patterns = np.concatenate([batch.patterns for batch in batches])
    write_diagnoses(snapshot, model_id, (recordings, by_recording), (patterns, by_pattern))
    path = f"diagnoses/{model_id}"
    snapshot.set_attrs(path, {"media": snapshot.attrs(path).get("media", media)})
